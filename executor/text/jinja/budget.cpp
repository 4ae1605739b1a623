#include "executor/text/jinja/budget.h"

#include <algorithm>

namespace kgen::jinja {
namespace {

constexpr int64_t kWork = 400'000'000;
constexpr int64_t kWorkPerInputByte = 2000;
constexpr int64_t kMemory = 96 << 20;
constexpr int64_t kMemoryPerInputByte = 64;
constexpr int kMostLevels = 1200;
constexpr int kLevelCost = 25;
/// What malloc adds to a block, and what a call of it costs.
constexpr int64_t kBlockBytes = 24;
constexpr int64_t kBlockCost = 30;

thread_local Budget* current = nullptr;

}  // namespace

void reject(std::string why) { throw Rejection{std::move(why)}; }

Budget::Budget(int64_t input_bytes)
    : work_(kWork + kWorkPerInputByte * input_bytes), memory_(kMemory + kMemoryPerInputByte * input_bytes) {
  current = this;
}

Budget::~Budget() { current = nullptr; }

void Budget::spend(int64_t units) {
  current->work_ -= units;
  if (current->work_ < 0) reject("it runs for too long");
}

void Budget::take_memory(size_t bytes) {
  const int64_t size = static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX / 2)) + kBlockBytes;
  if (size > current->memory_) reject("it makes too long a text or list");
  spend(kBlockCost + size);
  current->memory_ -= size;
}

void Budget::give_memory_back(size_t bytes) noexcept { current->memory_ += static_cast<int64_t>(bytes) + kBlockBytes; }

Budget::Level::Level() {
  spend(kLevelCost);
  if (current->levels_ == kMostLevels) reject("its macros or values are nested too deeply");
  current->levels_++;
}

Budget::Level::~Level() { current->levels_--; }

}  // namespace kgen::jinja
