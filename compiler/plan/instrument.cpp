#include "compiler/plan/instrument.h"

#include <algorithm>

#include "formats/stamps.h"
#include "ir/thread/builder.h"
#include "support/error.h"

namespace kgen {
namespace {

int tensor_bits(const ThreadFunction& function) {
  int narrowest = 0;
  walk(function.body, [&](const Instruction& instruction) {
    const auto has = [&](const char* part) { return instruction.opcode->name.find(part) != std::string::npos; };
    if (!has("mma.") || instruction.results.empty()) return;
    const int bits = has("tf32") ? 32 : has("f16") ? 16 : 8;
    narrowest = narrowest == 0 ? bits : std::min(narrowest, bits);
  });
  return narrowest;
}

class Instrumenter {
 public:
  explicit Instrumenter(ThreadFunction& function) : function_(function), k_("", 1), bits_(tensor_bits(function)) {
    k_.function().value_count = function.value_count;
    stamps_ = k_.parameter(Type::kU64, ThreadParameter::kPointer);
    function.parameters.push_back(k_.function().parameters[0]);
  }

  void run() {
    Region body;
    // Nothing may be written before the wait, so the time of the start is kept in a register until then.
    append(body, [&] { started_ = k_.op("clock.nanoseconds"); });
    if (!function_.entry.dependent) append(body, [&] { note_admission(); });
    std::ranges::move(with_stamps(std::move(function_.body)), std::back_inserter(body));
    append(body, [&] { note_end(); });
    function_.body = std::move(body);
    function_.value_count = k_.function().value_count;
  }

 private:
  void append(Region& region, const Builder::Body& build) {
    build();
    std::ranges::move(std::exchange(k_.function().body, {}), std::back_inserter(region));
  }

  Region with_stamps(Region region) {
    Region result;
    for (Instruction& instruction : region) {
      for (Region& inner : instruction.regions) inner = with_stamps(std::move(inner));
      const Instruction& added = result.emplace_back(std::move(instruction));
      if (added.is("grid.wait")) {
        append(result, [&] { note_admission(); });
      } else if (added.is("phase.stream")) {
        append(result, [&] { k_.when(owns_record(), [&] { note(offsetof(BlockStamps, streaming), now()); }); });
      } else if (added.is("phase.epilogue")) {
        append(result, [&] { raise(offsetof(BlockStamps, finishing), thread() == 0); });
      }
    }
    return result;
  }

  Value now() { return k_.op("clock.nanoseconds"); }
  Value thread() {
    const std::array<int, 3>& size = function_.entry.block;
    if (size[0] == function_.entry.threads()) return k_.thread();
    return (k_.op("thread.z") * size[1] + k_.op("thread.y")) * size[0] + k_.thread();
  }
  Value block() { return (k_.op("block.z") * k_.op("blocks.y") + k_.op("block.y")) * k_.blocks() + k_.block(); }
  Value owns_record() { return (stamps_ != 0) & (thread() == 0) & (block() < LaunchStamps::kBlocks); }
  Value field(size_t offset) { return stamps_ + block() % LaunchStamps::kBlocks * sizeof(BlockStamps) + offset; }
  void note(size_t offset, const Value& value) { k_.store(Space::kGlobal, field(offset), {value}); }
  void raise(size_t offset, const Value& takes_part) {
    k_.when((stamps_ != 0) & takes_part, [&] { k_.run("atomic.max.global", {field(offset), now()}); });
  }

  void note_admission() {
    k_.when(owns_record(), [&] {
      note(offsetof(BlockStamps, admitted), now());
      note(offsetof(BlockStamps, admitted_cycles), k_.op("clock.cycles"));
      note(offsetof(BlockStamps, started), started_);
    });
  }

  void note_end() {
    raise(offsetof(BlockStamps, ended), thread() % kWarpSize == 0);
    k_.when(owns_record(), [&] {
      note(offsetof(BlockStamps, left), now());
      note(offsetof(BlockStamps, left_cycles), k_.op("clock.cycles"));
      k_.when(block() == 0, [&] { note(offsetof(LaunchStamps, tensor_bits), Value::of(Type::kU64, bits_)); });
    });
  }

  ThreadFunction& function_;
  Builder k_;  ///< It builds the added instructions, and numbers their values after the function's own.
  int bits_;
  Value stamps_;
  Value started_;
};

}  // namespace

void instrument(ThreadKernel& kernel) {
  for (Launch& launch : kernel.launches) {
    if (launch.arguments.size() == kMaxLaunchArguments)
      refuse("a launch of kernel '{}' has {} arguments, which leaves none for its timestamps. Split the kernel",
             kernel.signature.name, kMaxLaunchArguments);
    launch.arguments.push_back(Expr::named(kStampsName));
  }
  for (ThreadFunction& function : kernel.functions) Instrumenter(function).run();
}

}  // namespace kgen
