#include "ir/op/definition.h"

#include <algorithm>

#include "ir/op/defs/defs.h"

namespace kgen {

std::span<const OpDef> all_ops() {
  static const std::vector<OpDef> kAll = [] {
    std::vector<OpDef> all = {
        {.name = ops::kParameter, .access = Access::kLeaf},
        {.name = ops::kNumber, .access = Access::kLeaf},
        {.name = ops::kExtent, .access = Access::kLeaf, .attributes = {{"dim", AttributeDef::kDim}}},
    };
    for (const auto family :
         {elementwise_ops, index_map_ops, row_ops, product_ops, attention_ops, recurrence_ops, state_ops})
      std::ranges::move(family(), std::back_inserter(all));
    return all;
  }();
  return kAll;
}

const OpDef* find_op(std::string_view name) {
  const auto found = std::ranges::find(all_ops(), name, &OpDef::name);
  return found == all_ops().end() ? nullptr : &*found;
}

}  // namespace kgen
