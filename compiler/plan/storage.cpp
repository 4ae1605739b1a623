#include "compiler/plan/storage.h"

#include "compiler/plan/side_by_side.h"

namespace kgen {
namespace {

/// Whether one of the outputs is the input's own buffer. Every launch that reads the input repeats this test, so with
/// many outputs the plan would grow with their square. Those kernels have many launches anyway, and always copy.
Expr needs_copy(const std::vector<Parameter>& parameters, size_t input, const std::vector<size_t>& outputs) {
  constexpr size_t kMostTested = 32;
  if (outputs.size() > kMostTested) return 1;
  Expr aliased = 0;
  for (const size_t output : outputs)
    aliased = either(aliased, equal(Expr::named(parameters[output].name), Expr::named(parameters[input].name)));
  return aliased;
}

}  // namespace

StoragePlan::StoragePlan(Lowering& lowering) : lowering_(lowering) {
  for (const Step& step : lowering.fusion.steps) {
    auto& reads = reads_.emplace_back();
    for (const Group& group : step)
      for (const Read& read : reads_of(lowering.kernel, lowering.fusion, group)) reads.emplace_back(group.root, read);
  }
}

/// Whether writing `output` over `input` would spoil a read of it: one by another thread, or by a later step.
bool StoragePlan::overwrites_too_soon(NodeId output, NodeId input) const {
  bool written = false;
  for (size_t i = 0; i < reads_.size(); i++) {
    written |= std::ranges::count(lowering_.fusion.steps[i], output, &Group::root) > 0;
    for (const auto& [root, read] : reads_[i])
      if (written && read.node == input && !(root == output && read.in_place)) return true;
  }
  return false;
}

std::vector<InputCopy> StoragePlan::protect_aliased_inputs() {
  const OpKernel& kernel = lowering_.kernel;
  const std::vector<Parameter>& parameters = kernel.signature.parameters;
  std::map<uint32_t, std::vector<size_t>> outputs_over;  // By input.
  for (size_t i = 0; i < parameters.size(); i++)
    for (const uint32_t input : parameters[i].may_alias)
      if (overwrites_too_soon(kernel.bindings[i], kernel.bindings[input])) outputs_over[input].push_back(i);
  std::vector<InputCopy> copies;
  for (const auto& [input, outputs] : outputs_over) {
    const Node& node = kernel[kernel.bindings[input]];
    const Expr bytes = bytes_of(node.type, node.shape);
    if (bytes.number() == 0) continue;
    const Expr aliased = needs_copy(parameters, input, outputs);
    const Expr copy = lowering_.workspace.take(bytes).address;
    const int size = is_block(node.type) ? 2 : info(node.type).bytes;
    Expr& address = lowering_.storage[kernel.bindings[input]].address;
    copies.push_back({.when = aliased, .to = copy, .from = address, .count = bytes / size, .size = size});
    address = aliased.number() == 1 ? copy : address + aliased * (copy - address);
  }
  return copies;
}

void StoragePlan::for_each_step(const std::function<void(const std::vector<Step>&)>& body) {
  const OpKernel& kernel = lowering_.kernel;
  const std::vector<Step>& steps = lowering_.fusion.steps;
  std::map<NodeId, size_t> last_read;
  for (size_t i = 0; i < reads_.size(); i++)
    for (const auto& entry : reads_[i]) last_read[entry.second.node] = i;
  const auto has_work = [&](const Group& group) {
    return product(kernel[group.root].shape) != Dim(0) || state_of(kernel, group) != kAbsent;
  };
  std::multimap<size_t, Workspace::Slot> held;
  for (size_t first = 0, end = 0; first < steps.size(); first = end) {
    end = first + steps_in_launch(kernel, lowering_.fusion, first);
    std::vector<Step> working;
    for (const Step& step : std::span(steps).subspan(first, end - first)) {
      for (const Group& group : step) {
        const Node& root = kernel[group.root];
        if (root.is(Access::kEffect) || lowering_.storage.contains(group.root)) continue;
        const Workspace::Slot slot = lowering_.workspace.take(bytes_of(root.type, root.shape));
        held.emplace(last_read[group.root], slot);
        lowering_.storage[group.root] = {.address = slot.address};
      }
      if (std::ranges::any_of(step, has_work)) working.push_back(step);
    }
    if (!working.empty()) body(working);
    for (auto slot = held.lower_bound(first); slot != held.lower_bound(end); ++slot)
      lowering_.workspace.release(slot->second);
  }
}

}  // namespace kgen
