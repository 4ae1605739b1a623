// parse, inline and share → decompose → variants → fuse → select → build → LLVM → PTX → cubin
#include "compiler/pipeline.h"

#include "compiler/plan/instrument.h"
#include "compiler/plan/next_weights.h"
#include "compiler/plan/shared_launch.h"
#include "compiler/plan/side_by_side.h"
#include "compiler/plan/storage.h"
#include "compiler/plan/variants.h"
#include "compiler/quant/block_reader.h"
#include "compiler/schedules/schedules.h"
#include "emit_ptx/assembler.h"
#include "emit_ptx/emit.h"

namespace kgen {
namespace {

void select_and_build(Lowering& variant, const Step& step, StopAt last) {
  variant.next = weights_after(variant, step);
  for (const Selection& selection : select_schedules(schedule_table(), Case(variant), step)) {
    variant.output.current = selection.note;
    if (last == StopAt::kBuilt) selection.build(selection.calls);
    if (last == StopAt::kSelected) variant.output.notes.push_back(selection.note);
  }
}

/// The launches of one step, which the variant's own output does not get.
LoweredKernel build_apart(Lowering& variant, const Step& step) {
  LoweredKernel whole = std::exchange(variant.output, LoweredKernel(variant.kernel.signature, variant.kernel.source));
  select_and_build(variant, step, StopAt::kBuilt);
  return std::exchange(variant.output, std::move(whole));
}

void select_and_build(Lowering& variant, StopAt last) {
  LoweredKernel& output = variant.output;
  StoragePlan storage(variant);
  for (const InputCopy& copy : storage.protect_aliased_inputs())
    if (last == StopAt::kBuilt) build_copy(Case(variant), copy);
  storage.for_each_step([&](const std::vector<Step>& steps) {
    if (steps.size() == 1 || last != StopAt::kBuilt) {
      for (const Step& step : steps) select_and_build(variant, step, last);
      return;
    }
    const size_t slight = is_slight(variant.kernel, steps[0]) ? 0 : 1;
    const LoweredKernel first = build_apart(variant, steps[slight]);
    add_side_by_side(output, first, build_apart(variant, steps[1 - slight]));
  });
  Expr& bytes = output.kernel.workspace_bytes;
  bytes = bytes.number() == 0 ? variant.workspace.bytes() : max(bytes, variant.workspace.bytes());
}

}  // namespace

StageResults lower_ops(const OpKernel& kernel, const Target& target, const CompileOptions& options, StopAt last) {
  LoweredKernel output(kernel.signature, kernel.source);
  const Setting setting{.target = target, .options = options, .output = output, .decode_blocks = decode_blocks};
  std::string fused;
  for (const std::unique_ptr<Lowering>& variant : plan_variants(kernel, setting, schedule_table())) {
    if (last != StopAt::kFused) {
      select_and_build(*variant, last);
      continue;
    }
    if (!variant->when.number()) fused += strf("// when {}\n", variant->when.text());
    fused += print(variant->kernel) + print(variant->kernel, variant->fusion);
  }
  return {.fused = std::move(fused), .notes = std::move(output.notes), .kernel = std::move(output.kernel)};
}

ThreadKernel lower(const ParsedKernel& kernel, const Target& target, const CompileOptions& options) {
  const auto* ops = std::get_if<OpKernel>(&kernel);
  ThreadKernel result = ops ? lower_ops(*ops, target, options, StopAt::kBuilt).kernel : std::get<ThreadKernel>(kernel);
  if (options.phases) instrument(result);
  for (const ThreadFunction& function : result.functions)
    if (function.entry.shared_bytes > target.shared_kib_per_block << 10)
      fail(Fault::kUnsupportedTarget,
           "function '{}' of kernel '{}' needs {} bytes of shared memory, and {} has {} KiB for a block. Use less, or "
           "another target",
           function.entry.name, result.signature.name, function.entry.shared_bytes, target.name(),
           target.shared_kib_per_block);
  return result;
}

Image compile_image(const ParsedKernel& parsed, const Target& target, const CompileOptions& options, bool cubins) {
  const ThreadKernel kernel = lower(parsed, target, options);
  const Pair pair = pair_for(target, kernel.features(), options.ptx);
  Code code{.ptx = emit_ptx({&kernel, 1}, pair, options.line_info)};
  Image image{.target = target.name(), .ptx_version = pair.ptx, .plan = kernel.plan()};
  if (const Assembler* assembler = cubins ? find_assembler(pair, options.ptx).assembler : nullptr) {
    Assembled assembled = assembler->assemble(code.ptx, target, options.line_info);
    code.cubin = std::move(assembled.cubin);
    image.toolkit = assembler->release;
    for (const EntryPoint& entry : image.plan.entries) image.resources.push_back(assembled.resources[entry.name]);
  }
  image.code = std::make_shared<const Code>(std::move(code));
  return image;
}

}  // namespace kgen
