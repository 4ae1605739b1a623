// Finds out whether products can take the reductions that their input needs, such as a norm's.
#include <algorithm>

#include "compiler/plan/fusion.h"
#include "ir/op/passes/passes.h"

namespace kgen {
namespace {

/// Follows the factors of the input down to the one value for each row that holds the sum, if it is linear in that.
std::optional<Carried> as_scale(const OpKernel& kernel, const Fusion& fusion, const Group& rows) {
  const NodeId sum = rows.anchors[0];
  if (rows.anchors.size() > 1 || !kernel[sum].is(ops::kSum) || is_integer(kernel[sum].type)) return std::nullopt;
  std::vector<NodeId> dependent = {sum};
  const auto depends = [&](NodeId id) { return std::ranges::count(dependent, id) > 0; };
  for (const NodeId id : members_of(kernel, fusion, rows))
    if (std::ranges::any_of(kernel[id].operands, depends)) dependent.push_back(id);

  for (NodeId id = rows.root;;) {
    const Node& node = kernel[id];
    if (!node.is(ops::kMultiply) && !node.is(ops::kDivide)) return std::nullopt;
    const bool second = depends(node.operands[1]);
    if (node.type != kernel[sum].type || second == depends(node.operands[0])) return std::nullopt;
    id = node.operands[second ? 1 : 0];
    const bool divides = second && node.is(ops::kDivide);
    if (columns_of(kernel[id].shape) == Dim(1)) return Carried{.statistics = {sum}, .scale = id, .divides = divides};
    if (divides) return std::nullopt;
  }
}

}  // namespace

std::optional<Carried> carry_statistics(const OpKernel& kernel, const Fusion& fusion, const Group& rows,
                                        const std::vector<NodeId>& users) {
  const Shape& input = kernel[rows.root].shape;
  const Shape& reduced = kernel.operand(rows.anchors[0], 0).shape;
  if (columns_of(input) != reduced.back() || rows_of(input) != rows_of(reduced) ||
      kernel[rows.root].is(Access::kReduction))
    return std::nullopt;
  bool same_type = true;
  bool one_token = true;
  for (const NodeId user : users) {
    const Node& node = kernel[user];
    if (!node.is(Access::kContraction) || node.operands[0] != rows.root ||
        std::ranges::count(node.operands, rows.root) > 1)
      return std::nullopt;
    same_type &= node.type == kernel[rows.root].type;
    one_token &= tokens_of(kernel, node) == Dim(1);
  }
  if (std::optional<Carried> scaled = same_type ? as_scale(kernel, fusion, rows) : std::nullopt) return scaled;
  // Every block of a product takes the other statistics again, which is cheaper than a launch only for one row.
  return one_token ? std::optional(Carried{.statistics = rows.anchors}) : std::nullopt;
}

}  // namespace kgen
