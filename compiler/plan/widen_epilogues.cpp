// Extends the epilogue of a product through a rope and into a store, where its schedule can give what those need.
#include <algorithm>
#include <set>
#include <utility>

#include "compiler/plan/fusion.h"

namespace kgen {
namespace {

/// Follows the operands of a group with no anchor back to one stored value, its source.
class Trace {
 public:
  Trace(const OpKernel& kernel, const Fusion& fusion, NodeId source)
      : kernel_(kernel), fusion_(fusion), source_(source) {}

  /// False if some element needs more of the source than its own element and that of its pair.
  bool follow(NodeId id, bool aligned = true, NodeId through = kAbsent) {
    const Node& node = kernel_[id];
    for (size_t i = 0; i < node.operands.size(); i++) {
      const NodeId operand = node.operands[i];
      if (operand == kAbsent) continue;
      const bool turns = node.is(ops::kRope) && i == 0 && through == kAbsent && node.shape.back().is_fixed();
      const bool still = aligned && (turns || (node.is(ops::kStore) ? i == 1 : is_pointwise(node, kernel_[operand])));
      const NodeId turned_by = turns ? id : through;
      if (operand == source_) {
        if (!still || (turned_by != kAbsent && rope != kAbsent && rope != turned_by)) return false;
        rope = std::max(rope, turned_by);
      } else if (!fusion_.stored[operand] && !follow(operand, still, turned_by)) {
        return false;
      }
    }
    return true;
  }

  NodeId rope = kAbsent;

 private:
  const OpKernel& kernel_;
  const Fusion& fusion_;
  NodeId source_;
};

/// `products` with `sequel` as the end of its epilogue, if that is one.
std::optional<Group> widened(const OpKernel& kernel, const Fusion& fusion, const Group& products, const Group& sequel) {
  const Node& root = kernel[sequel.root];
  const bool stores = root.is(ops::kStore);
  // One slot cannot collide with another.
  if (is_block(root.type) || root.is(ops::kAssign) ||
      (stores && product(kernel.operand(sequel.root, 2).shape) != Dim(1)))
    return std::nullopt;
  Trace trace(kernel, fusion, products.root);
  if (products.needs != Reach::kElement || !trace.follow(sequel.root)) return std::nullopt;
  if (trace.rope != kAbsent && !divide(kernel[products.anchors[0]].shape.back(), kernel[trace.rope].shape.back()))
    return std::nullopt;
  return Group{.root = sequel.root,
               .anchors = products.anchors,
               .needs = trace.rope != kAbsent ? Reach::kPair
                        : stores              ? Reach::kSlot
                                              : Reach::kElement,
               .rope = trace.rope};
}

class Widener {
 public:
  Widener(const OpKernel& kernel, Fusion& fusion, const std::function<Reach(const Step&)>& gives)
      : kernel_(kernel), fusion_(fusion), gives_(gives) {
    for (const NodeId id : kernel.bindings) readers_[id].insert(kAbsent);
    for (const Step& step : fusion.steps)
      for (const Group& group : step)
        for (const Read& read : reads_of(kernel, fusion, group)) readers_[read.node].insert(group.root);
  }

  void run() {
    for (const Step& step : std::exchange(fusion_.steps, {}))
      if (!step[0].anchors.empty() || !move_up(step[0])) fusion_.steps.push_back(step);
  }

 private:
  /// The sequel joins the last group that it depends on, if that is a product which nothing else reads.
  bool move_up(const Group& sequel) {
    constexpr int kLookBack = 16;
    const auto conflicts = [&](const Group& other) { return conflict(kernel_, fusion_, sequel, other); };
    std::vector<Step>& steps = fusion_.steps;
    for (auto step = steps.rbegin(); step != steps.rend() && step - steps.rbegin() < kLookBack; ++step) {
      const auto source = std::ranges::find_if(*step, conflicts);
      if (source == step->end()) continue;
      if (std::any_of(source + 1, step->end(), conflicts) || source->anchors.empty() ||
          !kernel_[source->anchors[0]].is(Access::kContraction) || readers_[source->root] != std::set{sequel.root})
        return false;
      const std::optional<Group> wide = widened(kernel_, fusion_, *source, sequel);
      const auto reads_target = [&](const Read& read) { return read.node == written_by(kernel_, sequel); };
      if (!wide || wide->needs == Reach::kElement || wide->needs > gives_(*step) ||
          std::ranges::any_of(reads_of(kernel_, fusion_, *source), reads_target))
        return false;
      fusion_.stored[source->root] = false;
      *source = *wide;
      return true;
    }
    return false;
  }

  const OpKernel& kernel_;
  Fusion& fusion_;
  const std::function<Reach(const Step&)>& gives_;
  std::map<NodeId, std::set<NodeId>> readers_;  ///< The roots of the groups that read each value, or the caller.
};

}  // namespace

void widen_epilogues(const OpKernel& kernel, Fusion& fusion, const std::function<Reach(const Step&)>& gives) {
  Widener(kernel, fusion, gives).run();
}

}  // namespace kgen
