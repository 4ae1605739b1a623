#include "compiler/pipeline.h"

#include "compiler/schedules/schedules.h"

namespace kgen {
namespace {

using StepReads = std::vector<std::pair<NodeId, Read>>;  // With the root of the group that reads.

std::vector<StepReads> reads_by_step(const Lowering& lowering) {
  std::vector<StepReads> all;
  for (const Step& step : lowering.fusion.steps) {
    StepReads& reads = all.emplace_back();
    for (const Group& group : step)
      for (const Read& read : reads_of(lowering.kernel, lowering.fusion, group)) reads.emplace_back(group.root, read);
  }
  return all;
}

/// Whether writing `output` over `input` would spoil a read of it: one by another thread, or by a later step.
bool overwrites_too_soon(const Lowering& lowering, const std::vector<StepReads>& reads, NodeId output, NodeId input) {
  bool written = false;
  for (size_t i = 0; i < reads.size(); i++) {
    written |= std::ranges::count(lowering.fusion.steps[i], output, &Group::root) > 0;
    for (const auto& [root, read] : reads[i])
      if (written && read.node == input && !(root == output && read.in_place)) return true;
  }
  return false;
}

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

/// In x + f(x) the caller may pass one buffer as both x and the output. Such calls first copy x to the workspace.
void protect_aliased_inputs(Lowering& lowering, const std::vector<StepReads>& reads) {
  const OpKernel& kernel = lowering.kernel;
  const std::vector<Parameter>& parameters = kernel.signature.parameters;
  std::map<uint32_t, std::vector<size_t>> outputs_over;  // By input.
  for (size_t i = 0; i < parameters.size(); i++)
    for (const uint32_t input : parameters[i].may_alias)
      if (overwrites_too_soon(lowering, reads, kernel.bindings[i], kernel.bindings[input]))
        outputs_over[input].push_back(i);
  for (const auto& [input, outputs] : outputs_over) {
    const Expr aliased = needs_copy(parameters, input, outputs);
    const Parameter& p = parameters[input];
    const Expr copy = lowering.workspace.take(bytes_of(p.type, p.shape)).address;
    const TypeInfo& type = info(p.type);
    const int size = type.block == 1 ? type.bytes : 2;
    schedule_copy(Case(lowering).where(aliased), copy, Expr::named(p.name), bytes_of(p.type, p.shape) / size, size);
    Expr& address = lowering.storage[kernel.bindings[input]].address;
    address = aliased.number() == 1 ? copy : address + aliased * (copy - address);
  }
}

void schedule(const Case& c, const Step& step) {
  const Group& group = step[0];
  switch (info(c.kernel()[group.anchors.empty() ? group.root : group.anchors[0]].op).kind) {
    case OpInfo::kProduct: schedule_products(c, step); break;
    case OpInfo::kRowwise: schedule_rows(c, group); break;
    case OpInfo::kAttention: schedule_attention(c, group); break;
    default: schedule_elementwise(c, step);
  }
}

ThreadKernel lower_ops(const OpKernel& kernel, const Target& target, const CompileOptions& options) {
  Lowering lowering(kernel, target, options);
  const std::vector<StepReads> reads = reads_by_step(lowering);
  protect_aliased_inputs(lowering, reads);

  std::map<NodeId, size_t> last_read;
  for (size_t i = 0; i < reads.size(); i++)
    for (const auto& entry : reads[i]) last_read[entry.second.node] = i;
  std::multimap<size_t, Workspace::Slot> held;
  for (size_t i = 0; i < reads.size(); i++) {
    const Step& step = lowering.fusion.steps[i];
    for (const Group& group : step) {
      const Node& root = kernel[group.root];
      if (root.op == Op::kStore || lowering.storage.contains(group.root)) continue;
      const auto slot = held.emplace(last_read[group.root], lowering.workspace.take(bytes_of(root.type, root.shape)));
      lowering.storage[group.root] = {slot->second.address};
    }
    schedule(Case(lowering), step);
    for (auto [slot, end] = held.equal_range(i); slot != end; ++slot) lowering.workspace.release(slot->second);
  }
  return lowering.finish();
}

}  // namespace

ThreadKernel lower(const ParsedKernel& kernel, const Target& target, const CompileOptions& options) {
  const auto* ops = std::get_if<OpKernel>(&kernel);
  ThreadKernel result = ops ? lower_ops(*ops, target, options) : std::get<ThreadKernel>(kernel);
  for (const ThreadFunction& function : result.functions)
    if (function.entry.shared_bytes > target.shared_kib_per_block << 10)
      fail(Fault::kUnsupportedTarget,
           "function '{}' of kernel '{}' needs {} bytes of shared memory, and {} has {} KiB for a block. Use less, or "
           "another target",
           function.entry.name, result.signature.name, function.entry.shared_bytes, target.name(),
           target.shared_kib_per_block);
  return result;
}

}  // namespace kgen
