// Chooses the stored values, and grows a group from each anchor.
#include "compiler/plan/fusion.h"

#include <algorithm>
#include <set>

#include "compiler/plan/widen_rows.h"

namespace kgen {
namespace {

/// A value that is computed where it is read is computed again for each reader, so its expression is kept this small.
constexpr int kLargestExpression = 64;
/// Each product needs its own accumulators and staging memory.
constexpr size_t kMostProducts = 4;
/// Each reduction is one more pass over the row, with its own code.
constexpr size_t kMostReductions = 6;
/// How many steps a group may move up, which keeps fusion linear in the size of the kernel.
constexpr int kLookBack = 16;

bool is_anchor(const Node& node) {
  return node.is(Access::kReduction) || node.is(Access::kRow) || node.is(Access::kContraction) ||
         node.is(Access::kAttention) || node.is(Access::kRecurrence);
}

class Fuser {
 public:
  explicit Fuser(const OpKernel& kernel)
      : kernel_(kernel),
        count_(static_cast<NodeId>(kernel.nodes.size())),
        users_(count_),
        deadline_(count_, count_),
        claimed_(count_) {
    fusion_.stored.resize(count_);
  }

  Fusion run() {
    for (NodeId id = 0; id < count_; id++)
      for (const NodeId operand : kernel_[id].operands)
        if (operand != kAbsent) users_[operand].push_back(id);
    for (const NodeId id : kernel_.bindings) fusion_.stored[id] = true;
    find_deadlines();
    choose_stored();
    const std::vector<bool> must_be_stored = fusion_.stored;
    for (NodeId id = count_; id-- > 0;)
      if (is_anchor(kernel_[id])) grow_epilogue(id);
    for (const auto& [root, anchors] : anchors_)
      if (!must_be_stored[root] && kernel_[anchors[0]].is(Access::kReduction)) hand_to_products({root, anchors});
    for (NodeId id = 0; id < count_; id++)
      if (fusion_.stored[id] && !kernel_[id].is(ops::kParameter)) place({id, anchors_[id]});
    return std::move(fusion_);
  }

 private:
  /// An op that reads a cache must run before the next write to it, and a recurrence before the next use of its state.
  void find_deadlines() {
    std::map<NodeId, NodeId> next_write;
    std::map<NodeId, NodeId> next_use;
    for (NodeId id = count_; id-- > 0;) {
      const Node& node = kernel_[id];
      if (node.is(Access::kView)) continue;
      if (node.is(Access::kRecurrence))
        if (const auto use = next_use.find(kernel_.viewed(node.written())); use != next_use.end())
          deadline_[id] = use->second - 1;
      for (const NodeId operand : node.operands) {
        if (operand == kAbsent) continue;
        if (const auto write = next_write.find(kernel_.viewed(operand)); write != next_write.end())
          deadline_[id] = std::min(deadline_[id], write->second);
        next_use[kernel_.viewed(operand)] = id;
      }
      if (node.written() != kAbsent) next_write[kernel_.viewed(node.written())] = id;
    }
  }

  /// Whether an op that reads each input many times would compute this value.
  bool is_read_often(NodeId id, int depth = 0) const {
    return std::ranges::any_of(users_[id], [&](NodeId user) {
      const Node& node = kernel_[user];
      if (node.is(Access::kContraction) || node.is(Access::kAttention)) return true;
      return !is_anchor(node) && !fusion_.stored[user] && depth < 4 && is_read_often(user, depth + 1);
    });
  }

  /// The scores of attention are too many to store, so a bias or a mask is computed in place however long it is.
  bool only_shapes_scores(NodeId id) const {
    return std::ranges::all_of(users_[id], [&](NodeId user) {
      const Node& node = kernel_[user];
      return node.is(Access::kAttention) &&
             (node.operands[AttentionOperand::kBias] == id || node.operands[AttentionOperand::kMask] == id);
    });
  }

  void choose_stored() {
    std::vector<int> size(count_, 1);
    for (NodeId id = 0; id < count_; id++) {
      const Node& node = kernel_[id];
      if (is_anchor(node) || node.is(Access::kLeaf)) continue;
      for (const NodeId operand : std::set(node.operands.begin(), node.operands.end()))
        if (operand != kAbsent && !fusion_.stored[operand] && !kernel_[operand].is_literal())
          size[id] += size[operand] * (node.is(ops::kRope) ? 2 : 1);
      if (node.is(Access::kView)) continue;
      if (node.is(Access::kEffect) || is_block(node.type) || deadline_[id] < count_ ||
          (size[id] > kLargestExpression && !only_shapes_scores(id)) || (node.is(ops::kRope) && is_read_often(id)))
        fusion_.stored[id] = true;
    }
  }

  /// Whether one launch can take both products: they have the same input, and choose their matrices alike.
  bool share_input(NodeId a, NodeId b) const {
    const Node& x = kernel_[a];
    const Node& y = kernel_[b];
    if (!x.is(Access::kContraction) || x.op != y.op || x.type != y.type) return false;
    std::vector<NodeId> operands = y.operands;
    operands[ProductOperand::kWeights] = x.operands[ProductOperand::kWeights];
    return operands == x.operands && leading(kernel_.operand(a, 1).shape, 2) == leading(kernel_.operand(b, 1).shape, 2);
  }

  /// Whether the same schedules suit both. Otherwise sharing a launch would push one of them off its tuned schedule.
  bool are_alike(NodeId a, NodeId b) const {
    const DType x = kernel_.operand(a, ProductOperand::kWeights).type;
    const DType y = kernel_.operand(b, ProductOperand::kWeights).type;
    return (x == y || (is_block(x) && is_block(y))) && is_fast(kernel_, kernel_[a]) == is_fast(kernel_, kernel_[b]);
  }

  bool can_join(NodeId anchor, NodeId root) const {
    const auto group = anchors_.find(root);
    if (group == anchors_.end()) return false;
    const NodeId other = group->second[0];
    if (kernel_[anchor].is(Access::kReduction))
      return kernel_[other].is(Access::kReduction) && group->second.size() < kMostReductions &&
             keeps_rows(kernel_, anchor, kernel_[other], kernel_.operand(other, 0));
    return group->second.size() < kMostProducts && share_input(anchor, other) && are_alike(anchor, other) &&
           kernel_[anchor].shape == kernel_[other].shape;
  }

  /// Follows the anchor's users in program order for as long as they are pointwise, or for a reduction stay within its
  /// rows. The root is the last of them through which all the others pass.
  void grow_epilogue(NodeId anchor) {
    NodeId root = anchor;
    std::set<NodeId> inside = {anchor};
    std::set<NodeId> pending(users_[anchor].begin(), users_[anchor].end());
    bool crossed = false;
    for (NodeId last = anchor; !pending.empty() && !fusion_.stored[last];) {
      last = pending.extract(pending.begin()).value();
      const Node& node = kernel_[last];
      const auto fits = [&](NodeId operand) {
        if (!inside.contains(operand)) return true;
        return kernel_[anchor].is(Access::kReduction) ? keeps_rows(kernel_, anchor, node, kernel_[operand])
                                                      : is_pointwise(node, kernel_[operand]);
      };
      if (last > deadline_[anchor] || is_block(node.type) || !std::ranges::all_of(node.operands, fits)) break;
      crossed |= claimed_[last];
      if (pending.empty() && !node.is(Access::kView) && (!crossed || can_join(anchor, last))) root = last;
      inside.insert(last);
      pending.insert(users_[last].begin(), users_[last].end());
    }
    for (const NodeId id : inside)
      if (id <= root) claimed_[id] = true;
    fusion_.stored[root] = true;
    anchors_[root].insert(anchors_[root].begin(), anchor);
  }

  void hand_to_products(const Group& rows) {
    if (std::ranges::any_of(rows.anchors, [&](NodeId id) { return deadline_[id] < count_; })) return;
    const std::optional<Carried> carried = carry_statistics(kernel_, fusion_, rows, users_[rows.root]);
    if (!carried) return;
    fusion_.carried[rows.root] = *carried;
    fusion_.stored[rows.root] = false;
  }

  /// Moves a group of products up into the step of its siblings, unless it needs something written since.
  void place(const Group& group) {
    std::vector<Step>& steps = fusion_.steps;
    const bool is_product = !group.anchors.empty() && kernel_[group.anchors[0]].is(Access::kContraction);
    const auto blocks = [&](const Group& other) { return conflict(kernel_, fusion_, group, other); };
    for (auto step = steps.rbegin(); is_product && step != steps.rend() && step - steps.rbegin() < kLookBack; ++step) {
      if (std::ranges::any_of(*step, blocks)) break;
      size_t products = group.anchors.size();
      for (const Group& other : *step) products += other.anchors.size();
      const std::vector<NodeId>& siblings = step->front().anchors;
      if (products <= kMostProducts && !siblings.empty() && share_input(group.anchors[0], siblings[0]) &&
          are_alike(group.anchors[0], siblings[0])) {
        step->push_back(group);
        return;
      }
    }
    steps.push_back({group});
  }

  const OpKernel& kernel_;
  NodeId count_;
  Fusion fusion_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<NodeId> deadline_;
  std::vector<bool> claimed_;
  std::map<NodeId, std::vector<NodeId>> anchors_;  ///< By root.
};

}  // namespace

Fusion fuse(const OpKernel& kernel) { return Fuser(kernel).run(); }

/// A launch costs more than a small group's work.
void join_small_steps(const OpKernel& kernel, Fusion& fusion) {
  constexpr size_t kMostGroups = 8;
  const auto is_small = [&](const Group& group) { return group.anchors.empty() || reduces_short_rows(kernel, group); };
  std::vector<Step> joined;
  for (const Step& step : fusion.steps) {
    const Group& group = step[0];
    const auto conflicts = [&](const Group& other) { return conflict(kernel, fusion, group, other); };
    if (step.size() > 1 || !is_small(group) || joined.empty() || !is_small(joined.back()[0]) ||
        joined.back().size() == kMostGroups || std::ranges::any_of(joined.back(), conflicts)) {
      joined.push_back(step);
      continue;
    }
    // The first group of a step decides its schedule, so reductions come before the others.
    Step& last = joined.back();
    const auto has_no_anchor = [](const Group& other) { return other.anchors.empty(); };
    last.insert(group.anchors.empty() ? last.end() : std::ranges::find_if(last, has_no_anchor), group);
  }
  fusion.steps = std::move(joined);
}

}  // namespace kgen
