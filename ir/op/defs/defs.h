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
std::vector<OpDef> state_ops();

/// `precision = exact | fast`, which may be left open.
AttributeDef precision_attribute();

}  // namespace kgen
