#include "compiler/plan/widen_rows.h"

#include <algorithm>
#include <set>

namespace kgen {
namespace {

/// How many steps a group may move, which keeps fusion linear in the size of the kernel.
constexpr size_t kFarthest = 16;

/// Cuts `node` and its operand into `rows` equal runs. Says whether each run needs only the operand's matching one.
bool stays_in_runs(const Node& node, size_t index, const Node& operand, const Dim& rows) {
  const auto runs_hold = [&](const Shape& shape, size_t axis) {
    const std::optional<Dim> run = divide(product(shape), rows);
    return run && run->is_fixed() && run->number > 1 && divide(*run, product(std::span(shape).subspan(axis)));
  };
  if (node.is(ops::kRope)) return index == 0 && runs_hold(node.shape, node.shape.size() - 1);
  if (node.is(ops::kStore)) return index == 1;
  if (node.is(ops::kSlice) || node.is("concat") || node.is("pad")) {
    const auto axis = static_cast<size_t>(node.setting("axis"));
    return runs_hold(node.shape, axis) && runs_hold(operand.shape, axis);
  }
  return is_pointwise(node, operand);
}

/// Whether the team of each row can write its share of the root: for a store, whole blocks of one token.
bool can_write_by_rows(const OpKernel& kernel, NodeId id, const Dim& rows) {
  const Node& root = kernel[id];
  const std::optional<Dim> run = divide(product(root.shape), rows);
  if (!run || !run->is_fixed() || run->number <= 1) return false;
  if (!root.is(ops::kStore)) return !root.is(Access::kEffect) && !is_block(root.type);
  const std::optional<Dim> rows_each = divide(rows, product(kernel.operand(id, 2).shape));
  return rows_each && rows_each->is_fixed() && run->number % info(root.type).block == 0;
}

/// Whether `sequel` can be the end of the epilogue of `reductions`, whose root it reads.
bool can_follow(const OpKernel& kernel, const Fusion& fusion, const Group& reductions, const Group& sequel) {
  const Dim rows = rows_of(kernel.operand(reductions.anchors[0], 0).shape);
  if (!sequel.anchors.empty() || !can_write_by_rows(kernel, sequel.root, rows)) return false;
  std::set<NodeId> dependent = {reductions.root};
  for (const NodeId id : members_of(kernel, fusion, sequel)) {
    const Node& node = kernel[id];
    for (size_t i = 0; i < node.operands.size(); i++) {
      if (!dependent.contains(node.operands[i])) continue;
      if (!stays_in_runs(node, i, kernel.operand(id, i), rows)) return false;
      dependent.insert(id);
    }
  }
  return true;
}

/// The groups that read what step `from` writes, if all of them can follow it. Each then repeats the reductions.
std::vector<Group*> find_sequels(const OpKernel& kernel, Fusion& fusion, size_t from, size_t last_reader) {
  const Group& reductions = fusion.steps[from][0];
  const std::vector<Read> inputs = reads_of(kernel, fusion, reductions);
  const auto is_input = [&](NodeId id) { return std::ranges::count(inputs, id, &Read::node) > 0; };
  std::vector<Group*> sequels;
  for (size_t i = from + 1; i <= last_reader; i++) {
    for (Group& group : fusion.steps[i]) {
      if (is_input(written_by(kernel, group)) || is_input(state_of(kernel, group))) return {};
      if (std::ranges::count(reads_of(kernel, fusion, group), reductions.root, &Read::node) == 0) continue;
      if (!can_follow(kernel, fusion, reductions, group)) return {};
      sequels.push_back(&group);
    }
  }
  return sequels;
}

}  // namespace

bool reduces_short_rows(const OpKernel& kernel, const Group& group) {
  constexpr int64_t kLongestRow = 1024;
  if (group.anchors.empty() || !kernel[group.anchors[0]].is(Access::kReduction)) return false;
  const Node& reduced = kernel.operand(group.anchors[0], 0);
  const Dim& columns = reduced.shape.back();
  return !reduced.is(ops::kTranspose) && columns.is_fixed() && columns.number > 1 && columns.number <= kLongestRow &&
         rows_of(reduced.shape) != Dim(0);
}

void widen_rows(const OpKernel& kernel, Fusion& fusion) {
  std::vector<Step>& steps = fusion.steps;
  std::map<NodeId, size_t> last_reader;
  for (size_t i = 0; i < steps.size(); i++)
    for (const Group& group : steps[i])
      for (const Read& read : reads_of(kernel, fusion, group)) last_reader[read.node] = i;
  for (const NodeId id : kernel.bindings) last_reader.erase(id);

  // From the last step on, so that reductions only move into groups that stay where they are.
  for (size_t i = steps.size(); i-- > 0;) {
    if (steps[i].size() > 1 || !reduces_short_rows(kernel, steps[i][0])) continue;
    const Group reductions = steps[i][0];
    const auto last = last_reader.find(reductions.root);
    if (last == last_reader.end() || last->second - i > kFarthest ||
        product(kernel[reductions.root].shape) != product(kernel.operand(reductions.anchors[0], 0).shape))
      continue;
    const std::vector<Group*> sequels = find_sequels(kernel, fusion, i, last->second);
    if (sequels.empty()) continue;
    for (const Read& read : reads_of(kernel, fusion, reductions))
      if (last_reader.contains(read.node)) last_reader[read.node] = std::max(last_reader[read.node], last->second);
    for (Group* sequel : sequels) sequel->anchors = reductions.anchors;
    fusion.stored[reductions.root] = false;
    steps[i].clear();
  }
  std::erase_if(steps, [](const Step& step) { return step.empty(); });
}

}  // namespace kgen
