// What a group computes, reads and writes.
#include <algorithm>
#include <set>

#include "compiler/plan/fusion.h"

namespace kgen {
namespace {

/// Every node that the group's root reaches, up to and with the stored ones.
std::set<Read> reached_by(const OpKernel& kernel, const Fusion& fusion, const Group& group) {
  const bool over_rows = !group.anchors.empty() && kernel[group.anchors[0]].is(Access::kReduction);
  std::set<Read> reached;
  for (std::vector<Read> pending = {{group.root, true}}; !pending.empty();) {
    const Read user = pending.back();
    pending.pop_back();
    const Node& node = kernel[user.node];
    for (const NodeId operand : node.operands) {
      if (operand == kAbsent) continue;
      const bool aligned =
          over_rows ? keeps_rows(kernel, group.anchors[0], node, kernel[operand]) : is_pointwise(node, kernel[operand]);
      const Read read{.node = operand, .in_place = user.in_place && aligned};
      if (reached.insert(read).second && !fusion.stored[operand]) pending.push_back(read);
    }
  }
  return reached;
}

bool touches(const OpKernel& kernel, const Fusion& fusion, const Group& group, NodeId value) {
  return written_by(kernel, group) == value ||
         std::ranges::count(reads_of(kernel, fusion, group), value, &Read::node) > 0;
}

/// A transpose that moves only axes of size 1 leaves the elements in their order.
bool is_reshape(const Node& node) {
  if (!node.is(ops::kTranspose)) return node.is(ops::kReshape);
  std::vector<int64_t> sources;
  for (size_t axis = 0; axis < node.shape.size(); axis++)
    if (node.shape[axis] != Dim(1)) sources.push_back(node.list("axes")[axis].number);
  return std::ranges::is_sorted(sources);
}

}  // namespace

bool is_pointwise(const Node& node, const Node& operand) {
  return is_reshape(node) || (node.is(Access::kPointwise) && product(node.shape) == product(operand.shape));
}

bool keeps_rows(const OpKernel& kernel, NodeId reduction, const Node& node, const Node& operand) {
  const Shape& reduced = kernel.operand(reduction, 0).shape;
  const auto has_rows = [&](const Shape& shape, const Dim& columns) {
    return columns_of(shape) == columns && rows_of(shape) == rows_of(reduced);
  };
  if (node.is(Access::kReduction)) return has_rows(operand.shape, reduced.back());
  const bool spreads =
      node.is(Access::kPointwise) && has_rows(operand.shape, 1) && has_rows(node.shape, reduced.back());
  return spreads || is_pointwise(node, operand);
}

std::vector<Read> reads_of(const OpKernel& kernel, const Fusion& fusion, const Group& group) {
  std::vector<Read> reads;
  std::ranges::copy_if(reached_by(kernel, fusion, group), std::back_inserter(reads),
                       [&](const Read& read) { return fusion.stored[read.node]; });
  return reads;
}

std::vector<NodeId> members_of(const OpKernel& kernel, const Fusion& fusion, const Group& group) {
  std::set<NodeId> members = {group.root};
  for (const Read& read : reached_by(kernel, fusion, group))
    if (!fusion.stored[read.node] && !kernel[read.node].is_literal()) members.insert(read.node);
  return {members.begin(), members.end()};
}

NodeId written_by(const OpKernel& kernel, const Group& group) {
  return kernel[group.root].is(Access::kEffect) ? kernel.viewed(kernel[group.root].operands[0]) : group.root;
}

NodeId state_of(const OpKernel& kernel, const Group& group) {
  if (group.anchors.empty() || !kernel[group.anchors[0]].is(Access::kRecurrence)) return kAbsent;
  return kernel.viewed(kernel[group.anchors[0]].written());
}

bool conflict(const OpKernel& kernel, const Fusion& fusion, const Group& a, const Group& b) {
  const auto disturbs = [&](const Group& writer, const Group& other) {
    const NodeId state = state_of(kernel, writer);
    return touches(kernel, fusion, other, written_by(kernel, writer)) ||
           (state != kAbsent && touches(kernel, fusion, other, state));
  };
  return disturbs(a, b) || disturbs(b, a);
}

std::string print(const OpKernel& kernel, const Fusion& fusion) {
  const std::vector<std::string> names = value_names(kernel);
  const auto list = [&](const auto& ids) { return join(ids, ", ", [&](NodeId id) { return names[id]; }); };
  std::string text;
  for (size_t i = 0; i < fusion.steps.size(); i++) {
    text += strf("// step {}\n", i + 1);
    for (const Group& group : fusion.steps[i]) {
      std::vector<NodeId> members = members_of(kernel, fusion, group);
      std::erase_if(members, [&](NodeId id) { return kernel[id].is(Access::kEffect); });
      std::set<NodeId> reads;
      for (const Read& read : reads_of(kernel, fusion, group)) reads.insert(read.node);
      text += strf("//   writes {}\n//     reads {}\n", names[written_by(kernel, group)], list(reads));
      if (const NodeId state = state_of(kernel, group); state != kAbsent)
        text += strf("//     advances {}\n", names[state]);
      if (!members.empty()) text += strf("//     computes {}\n", list(members));
      if (!group.anchors.empty()) text += strf("//     around {}\n", list(group.anchors));
      for (const NodeId id : members)
        if (fusion.carried.contains(id)) text += strf("//     carries {}\n", list(fusion.carried.at(id).statistics));
    }
  }
  return text;
}

}  // namespace kgen
