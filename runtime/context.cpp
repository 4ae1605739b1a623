#include "runtime/context.h"

#include <algorithm>

#include "support/files.h"
#include "targets/targets.h"

namespace kgen::rt {
namespace {

constexpr uint64_t set_of(std::initializer_list<kgen_type> types) {
  uint64_t set = 0;
  for (const kgen_type type : types) set |= uint64_t{1} << type;
  return set;
}

/// What follows from the capability that the driver reports.
void add_features(kgen_device_info& info) {
  const std::vector<const Target*> candidates = candidates_for({info.capability_major, info.capability_minor});
  const Features features = candidates.empty() ? Features() : candidates[0]->features;
  const auto with = [&](Feature feature, uint64_t types) { return features.has(feature) ? types : 0; };
  const uint64_t words = set_of({KGEN_I32, KGEN_U32, KGEN_I64, KGEN_U64, KGEN_F32, KGEN_F64});
  info.types = with(Feature::kBase, (uint64_t{1} << KGEN_TYPE_COUNT) - 1);
  info.atomic_types = with(Feature::kBase, words);
  info.native_types = with(Feature::kBase, words | set_of({KGEN_F16, KGEN_I1, KGEN_I8, KGEN_U8, KGEN_I16, KGEN_U16})) |
                      with(Feature::kBf16, set_of({KGEN_BF16})) | with(Feature::kFp8, set_of({KGEN_F8E4M3}));
  info.tensor_core_types = with(Feature::kMma, set_of({KGEN_F16, KGEN_I8, KGEN_U8})) |
                           with(Feature::kWideMma, set_of({KGEN_BF16, KGEN_F32})) |
                           with(Feature::kFp8, set_of({KGEN_F8E4M3}));
  info.shuffle = info.ballot = info.vote = info.scan = features.has(Feature::kWarpSync);
  info.tensor_cores = features.has(Feature::kMma);
  // Earlier drivers have it, but not inside a graph, and any launch may be captured.
  info.dependent_launch =
      features.has(Feature::kDependentLaunch) && Version{info.cuda_major, info.cuda_minor} >= Version{12, 3};
}

/// What Linux can hand out without swapping.
size_t available_host_bytes() {
  const std::vector<std::string> words = split(read_file("/proc/meminfo", 1 << 20), " \n");
  const auto key = std::ranges::find(words, "MemAvailable:");
  return words.end() - key > 1 ? parse_integer(key[1]).value_or(0) << 10 : 0;
}

}  // namespace

Context::Context(const Driver& driver, int ordinal) : driver(driver) {
  check(driver.device_get(&device_, ordinal), "opening the card", Fault::kRuntimeUnavailable);
  check(driver.context_retain(&native_, device_), "opening the card's context", Fault::kRuntimeUnavailable);
  try {
    read_info(ordinal);
  } catch (...) {
    driver.context_release(device_);
    throw;
  }
}

Context::~Context() {
  if (!in_forked_child()) driver.context_release(device_);
}

void Context::read_info(int ordinal) {
  const Scope scope(*this);
  const auto ask = [&](cu::Result result) { check(result, "asking about the card", Fault::kRuntimeUnavailable); };
  const auto attribute = [&](int& field, int which) { ask(driver.device_attribute(&field, which, device_)); };
  int version = 0;
  ask(driver.driver_version(&version));
  ask(driver.device_name(info_.name, sizeof info_.name - 1, device_));
  info_.simulated = driver.sim_device != nullptr;
  info_.ordinal = ordinal;
  info_.cuda_major = version / 1000;
  info_.cuda_minor = version % 1000 / 10;
  attribute(info_.capability_major, cu::kCapabilityMajor);
  attribute(info_.capability_minor, cu::kCapabilityMinor);
  attribute(info_.sm_count, cu::kSmCount);
  attribute(info_.warp_size, cu::kWarpLanes);
  attribute(info_.max_block_threads, cu::kMaxThreadsPerBlock);
  for (int axis = 0; axis < 3; axis++)
    attribute(info_.max_block[axis], cu::kMaxBlockX + axis), attribute(info_.max_grid[axis], cu::kMaxGridX + axis);
  attribute(info_.shared_bytes_per_block, cu::kSharedPerBlockOptIn);
  if (info_.shared_bytes_per_block == 0) attribute(info_.shared_bytes_per_block, cu::kSharedPerBlock);
  attribute(info_.shared_bytes_per_sm, cu::kSharedPerSm);
  attribute(info_.l2_bytes, cu::kL2Bytes);
  attribute(integrated_, cu::kIntegrated);
  add_features(info_);
}

Context::Memory Context::memory() const {
  Memory memory;
  check(driver.memory_info(&memory.free, &memory.total), "asking for the free memory");
  // An integrated card shares the host's memory. The driver counts the page cache as used, and a model that was just
  // read fills it, but Linux gives those pages up on demand.
  if (integrated_ != 0) memory.free = std::max(memory.free, std::min(available_host_bytes(), memory.total));
  return memory;
}

std::string Context::describe() const {
  return strf("{} (capability {}, CUDA {} driver)", static_cast<const char*>(info_.name), capability().text(),
              cuda().text());
}

void Context::raise(cu::Result result, std::string_view doing, Fault fault) const {
  if (cu::is_sticky(result)) {
    std::call_once(loss_, [&] {
      cause_ = strf(
          "the device is lost: {}. Earlier work on it caused this; it only came to light while {}. To find that work, "
          "run the program with KGEN_DEVICE=sim or under compute-sanitizer. To go on, restart the process",
          driver.describe(result), doing);
      lost_ = true;
    });
    throw Error(Fault::kDeviceLost, cause_);
  }
  if (result == cu::kOutOfMemory)
    fail(Fault::kOutOfMemory, "out of memory while {}: {}. Release some buffers and try again", doing,
         driver.describe(result));
  fail(fault, "the driver failed while {}: {}", doing, driver.describe(result));
}

Scope::Scope(const Context& context) : driver_(context.driver) {
  if (context.lost_) throw Error(Fault::kDeviceLost, context.cause_);
  cu::Context current = nullptr;
  if (driver_.context_current(&current) == cu::kSuccess && current == context.native()) return;
  context.check(driver_.context_push(context.native()), "entering the card's context");
  pushed_ = true;
}

Scope::~Scope() {
  cu::Context popped = nullptr;
  if (pushed_) driver_.context_pop(&popped);
}

}  // namespace kgen::rt
