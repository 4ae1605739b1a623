// The typing rules of the ops, shared by the builder and the verifier.
#pragma once

#include "ir/op/op.h"

namespace kgen {

/// Checks `node` against its operands in `nodes`, and sets its type, shape and default choice. What can only be known
/// at launch is added to `signature` as a condition. Throws RuleError.
void infer(Node& node, const std::vector<Node>& nodes, Signature& signature);

/// Refuses a tensor that cannot exist: too large, or not made of whole blocks.
void check_tensor(DType type, const Shape& shape, Signature& signature);

}  // namespace kgen
