// The definitions of the ops, by family.
#pragma once

#include "ir/op/builder.h"
#include "ir/op/typing.h"

namespace kgen {

std::vector<OpDef> elementwise_ops();
std::vector<OpDef> index_map_ops();
std::vector<OpDef> row_ops();
std::vector<OpDef> product_ops();
std::vector<OpDef> attention_ops();
std::vector<OpDef> recurrence_ops();
std::vector<OpDef> state_ops();

/// Refuses an operand that is not an inout parameter, or a view of one that can be written.
void expect_state(const Typing& t, size_t operand);

/// `precision = exact | fast`, which may be left open.
AttributeDef precision_attribute();

}  // namespace kgen
