#include "compiler/plan/common_statistics.h"

#include <algorithm>
#include <set>

namespace kgen {
namespace {

/// Each of them repeats the reductions.
constexpr size_t kMostInputs = 4;

using Users = std::vector<std::vector<NodeId>>;

/// The inputs of products that pointwise ops lead to from `root`. It is empty if they lead anywhere else too.
std::vector<NodeId> inputs_from(const OpKernel& kernel, const Fusion& fusion, const Users& users, NodeId root) {
  const auto is_product = [&](NodeId id) { return kernel[id].is(Access::kContraction); };
  std::vector<NodeId> inputs;
  for (std::set<NodeId> pending = {root}; !pending.empty();) {
    const NodeId id = pending.extract(pending.begin()).value();
    if (id != root && (fusion.stored[id] || fusion.carried.contains(id) || !kernel[id].is(Access::kPointwise)))
      return {};
    if (std::ranges::all_of(users[id], is_product)) {
      inputs.push_back(id);
    } else {
      pending.insert(users[id].begin(), users[id].end());
    }
  }
  return inputs;
}

/// Whether an effect or a recurrence changes what the group reads, so that it cannot be computed later.
bool reads_what_changes(const OpKernel& kernel, const Fusion& fusion, const Group& group) {
  const std::vector<Read> reads = reads_of(kernel, fusion, group);
  return std::ranges::any_of(kernel.nodes, [&](const Node& node) {
    return node.written() != kAbsent && std::ranges::count(reads, kernel.viewed(node.written()), &Read::node) > 0;
  });
}

/// Returns whether the products have taken over the group's work.
bool hand_over(const OpKernel& kernel, Fusion& fusion, const Users& users, const Group& rows) {
  if (rows.anchors.empty() || !kernel[rows.anchors[0]].is(Access::kReduction) ||
      std::ranges::count(kernel.bindings, rows.root) > 0)
    return false;
  const std::vector<NodeId> inputs = inputs_from(kernel, fusion, users, rows.root);
  if (inputs.size() < 2 || inputs.size() > kMostInputs || reads_what_changes(kernel, fusion, rows)) return false;
  fusion.stored[rows.root] = false;
  std::map<NodeId, Carried> all;
  for (const NodeId input : inputs) {
    const auto carried = carry_statistics(kernel, fusion, {.root = input, .anchors = rows.anchors}, users[input]);
    if (!carried || carried->scale == kAbsent) {
      fusion.stored[rows.root] = true;
      return false;
    }
    all[input] = *carried;
  }
  fusion.carried.merge(all);
  return true;
}

}  // namespace

void carry_common_statistics(const OpKernel& kernel, Fusion& fusion) {
  Users users(kernel.nodes.size());
  for (NodeId id = 0; id < std::ssize(kernel.nodes); id++)
    for (const NodeId operand : kernel[id].operands)
      if (operand != kAbsent) users[operand].push_back(id);
  for (auto step = fusion.steps.begin(); step != fusion.steps.end();)
    step = step->size() == 1 && hand_over(kernel, fusion, users, step->front()) ? fusion.steps.erase(step) : step + 1;
}

}  // namespace kgen
