#include "compiler/plan/fusion.h"

#include <algorithm>
#include <map>
#include <set>

namespace kgen {
namespace {

/// A value that is computed where it is read is computed again for each reader, so its expression is kept this small.
constexpr int kLargestExpression = 64;
/// Each product needs its own accumulators and staging memory.
constexpr size_t kMostProducts = 4;

bool is_anchor(const Node& node) { return info(node.op).kind >= OpInfo::kProduct; }
bool is_product(const Node& node) { return info(node.op).kind == OpInfo::kProduct; }

/// Whether element i of `node` comes from element i of `operand`.
bool is_pointwise(const Node& node, const Node& operand) {
  return (info(node.op).kind == OpInfo::kElementwise || node.op == Op::kReshape) &&
         product(node.shape) == product(operand.shape);
}

class Fuser {
 public:
  explicit Fuser(const OpKernel& kernel)
      : kernel_(kernel),
        count_(static_cast<NodeId>(kernel.nodes.size())),
        users_(count_),
        deadline_(count_, count_),
        folded_(count_),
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
    for (NodeId id = count_; id-- > 0;)
      if (is_anchor(kernel_[id]) && !folded_[id]) grow_epilogue(id);
    for (NodeId id = 0; id < count_; id++)
      if (fusion_.stored[id] && kernel_[id].op != Op::kParameter) place({id, anchors_[id]});
    join_small_steps();
    return std::move(fusion_);
  }

 private:
  /// An op that reads a cache must run before the next store to it.
  void find_deadlines() {
    std::map<NodeId, NodeId> next_store;
    for (NodeId id = count_; id-- > 0;) {
      if (info(kernel_[id].op).kind == OpInfo::kView) continue;
      for (const NodeId operand : kernel_[id].operands)
        if (const auto store = next_store.find(operand == kAbsent ? kAbsent : kernel_.viewed(operand));
            store != next_store.end())
          deadline_[id] = std::min(deadline_[id], store->second);
      if (kernel_[id].op == Op::kStore) next_store[kernel_.viewed(kernel_[id].operands[0])] = id;
    }
  }

  /// A norm's factor is one number for each row, so a product can apply it to its result.
  bool can_fold_norm(NodeId id) const {
    const auto takes_as_input = [&](NodeId user) {
      return is_product(kernel_[user]) && kernel_[user].type == kernel_[id].type && kernel_[user].operands[1] != id;
    };
    return kernel_[id].op == Op::kRmsnorm && !fusion_.stored[id] && deadline_[id] == count_ &&
           std::ranges::all_of(users_[id], takes_as_input);
  }

  /// Whether an op that reads each input many times would compute this value.
  bool is_read_often(NodeId id, int depth = 0) const {
    return std::ranges::any_of(users_[id], [&](NodeId user) {
      const OpInfo::Kind kind = info(kernel_[user].op).kind;
      if (kind == OpInfo::kProduct || kind == OpInfo::kAttention || can_fold_norm(user)) return true;
      return kind <= OpInfo::kGather && !fusion_.stored[user] && depth < 4 && is_read_often(user, depth + 1);
    });
  }

  void choose_stored() {
    std::vector<int> size(count_, 1);
    for (NodeId id = 0; id < count_; id++) {
      const Node& node = kernel_[id];
      folded_[id] = can_fold_norm(id);
      if (is_anchor(node) || info(node.op).kind == OpInfo::kLeaf) continue;
      for (const NodeId operand : node.operands)
        if (operand != kAbsent && !fusion_.stored[operand]) size[id] += size[operand] * (node.op == Op::kRope ? 2 : 1);
      if (info(node.op).kind == OpInfo::kView) continue;
      if (node.op == Op::kStore || is_block(node.type) || deadline_[id] < count_ || size[id] > kLargestExpression ||
          (node.op == Op::kRope && is_read_often(id)))
        fusion_.stored[id] = true;
    }
  }

  bool share_input(NodeId a, NodeId b) const {
    const Node& x = kernel_[a];
    const Node& y = kernel_[b];
    return is_product(x) && x.op == y.op && x.type == y.type && x.operands[0] == y.operands[0];
  }

  bool can_join(NodeId anchor, NodeId root) const {
    const auto group = anchors_.find(root);
    return group != anchors_.end() && group->second.size() < kMostProducts && share_input(anchor, group->second[0]) &&
           kernel_[anchor].shape == kernel_[group->second[0]].shape;
  }

  /// Follows the anchor's users in program order for as long as they are pointwise. The root is the last of them
  /// through which all the others pass.
  void grow_epilogue(NodeId anchor) {
    NodeId root = anchor;
    std::set<NodeId> inside = {anchor};
    std::set<NodeId> pending(users_[anchor].begin(), users_[anchor].end());
    bool crossed = false;
    for (NodeId last = anchor; !pending.empty() && !fusion_.stored[last];) {
      last = pending.extract(pending.begin()).value();
      const Node& node = kernel_[last];
      const auto fits = [&](NodeId operand) {
        return !inside.contains(operand) || is_pointwise(node, kernel_[operand]);
      };
      if (last > deadline_[anchor] || is_block(node.type) || !std::ranges::all_of(node.operands, fits)) break;
      crossed |= claimed_[last];
      if (pending.empty() && node.op != Op::kReshape && (!crossed || can_join(anchor, last))) root = last;
      inside.insert(last);
      pending.insert(users_[last].begin(), users_[last].end());
    }
    for (const NodeId id : inside)
      if (id <= root) claimed_[id] = true;
    fusion_.stored[root] = true;
    anchors_[root].insert(anchors_[root].begin(), anchor);
  }

  /// Moves a group of products up into the step of its siblings, unless it needs something written since.
  void place(const Group& group) {
    constexpr int kLookBack = 16;
    const std::vector<Read> reads = reads_of(kernel_, fusion_, group);
    const auto blocks = [&](const Group& other) {
      return kernel_[other.root].op == Op::kStore || std::ranges::count(reads, other.root, &Read::node) > 0;
    };
    std::vector<Step>& steps = fusion_.steps;
    for (auto step = steps.rbegin();
         !group.anchors.empty() && step != steps.rend() && step - steps.rbegin() < kLookBack; ++step) {
      if (std::ranges::any_of(*step, blocks)) break;
      size_t products = group.anchors.size();
      for (const Group& other : *step) products += other.anchors.size();
      if (products <= kMostProducts && !step->front().anchors.empty() &&
          share_input(group.anchors[0], step->front().anchors[0])) {
        step->push_back(group);
        return;
      }
    }
    steps.push_back({group});
  }

  NodeId written_by(const Group& group) const {
    return kernel_[group.root].op == Op::kStore ? kernel_.viewed(kernel_[group.root].operands[0]) : group.root;
  }
  bool touches(const Group& group, NodeId value) const {
    return written_by(group) == value || std::ranges::count(reads_of(kernel_, fusion_, group), value, &Read::node) > 0;
  }

  /// A launch costs more than a small group's work.
  void join_small_steps() {
    constexpr size_t kMostGroups = 8;
    std::vector<Step> joined;
    for (const Step& step : fusion_.steps) {
      const Group& group = step[0];
      const auto conflicts = [&](const Group& other) {
        return touches(other, written_by(group)) || (other.anchors.empty() && touches(group, written_by(other)));
      };
      const bool joins = group.anchors.empty() && !joined.empty() && joined.back().size() < kMostGroups &&
                         std::ranges::none_of(joined.back(), conflicts) &&
                         (joined.back()[0].anchors.empty() || feed_of(kernel_, fusion_, joined.back(), group));
      joins ? joined.back().push_back(group) : joined.push_back(step);
    }
    fusion_.steps = std::move(joined);
  }

  const OpKernel& kernel_;
  NodeId count_;
  Fusion fusion_;
  std::vector<std::vector<NodeId>> users_;
  std::vector<NodeId> deadline_;
  std::vector<bool> folded_;
  std::vector<bool> claimed_;
  std::map<NodeId, std::vector<NodeId>> anchors_;  ///< By root.
};

void collect_reads(const OpKernel& kernel, const Fusion& fusion, NodeId id, bool in_place, std::vector<Read>& reads) {
  for (const NodeId operand : kernel[id].operands) {
    if (operand == kAbsent) continue;
    const bool still = in_place && is_pointwise(kernel[id], kernel[operand]);
    if (fusion.stored[operand]) {
      reads.push_back({operand, still});
    } else {
      collect_reads(kernel, fusion, operand, still, reads);
    }
  }
}

/// Follows the operands of `id` back to the step's roots. False if one is reached in a way that a tail cannot take.
bool trace(const OpKernel& kernel, const Fusion& fusion, const Step& step, NodeId id, bool aligned, NodeId rope,
           std::optional<Feed>& feed) {
  const Node& node = kernel[id];
  for (size_t i = 0; i < node.operands.size(); i++) {
    const NodeId operand = node.operands[i];
    if (operand == kAbsent) continue;
    const bool turns = node.op == Op::kRope && i == 0 && rope == kAbsent && node.shape.back().is_fixed();
    const bool still = aligned && (turns || (node.op == Op::kStore ? i == 1 : is_pointwise(node, kernel[operand])));
    const NodeId through = turns ? id : rope;
    if (std::ranges::count(step, operand, &Group::root) > 0) {
      if (!still || (feed && (feed->root != operand || feed->rope != through))) return false;
      feed = Feed{operand, through};
    } else if (!fusion.stored[operand] && !trace(kernel, fusion, step, operand, still, through, feed)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Fusion fuse(const OpKernel& kernel) { return Fuser(kernel).run(); }

std::optional<Feed> feed_of(const OpKernel& kernel, const Fusion& fusion, const Step& step, const Group& group) {
  const Node& first = kernel[step[0].anchors[0]];
  const Node& root = kernel[group.root];
  // Only the GEMV of one token takes a tail, and one slot cannot collide with another.
  if (first.op != Op::kLinear || rows_of(first.shape) != Dim(1) || is_block(root.type) ||
      (root.op == Op::kStore && product(kernel.operand(group.root, 2).shape) != Dim(1)))
    return std::nullopt;
  std::optional<Feed> feed;
  if (!trace(kernel, fusion, step, group.root, true, kAbsent, feed) || !feed) return std::nullopt;
  const auto rivals = [&](const Group& other) {
    return other.anchors.empty() && other.root != group.root &&
           std::ranges::count(reads_of(kernel, fusion, other), feed->root, &Read::node) > 0;
  };
  return std::ranges::any_of(step, rivals) ? std::nullopt : feed;
}

std::vector<Read> reads_of(const OpKernel& kernel, const Fusion& fusion, const Group& group) {
  std::vector<Read> reads;
  collect_reads(kernel, fusion, group.root, true, reads);
  return reads;
}

}  // namespace kgen
