#include <algorithm>
#include <cstring>
#include <utility>

#include "sim/machine.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

int64_t static_span(const Launch& launch) { return round_up(launch.function->static_shared_bytes, 16); }

}  // namespace

Block::Block(const Launch& launch, const Setting& setting, std::deque<Block>& cluster)
    : launch(launch), setting(setting), cluster(cluster), shared(static_span(launch) + launch.dynamic_shared_bytes) {
  const int64_t count = ceil_div(int64_t{launch.block[0]} * launch.block[1] * launch.block[2], kWarpSize);
  warps_.reserve(count);
  for (int i = 0; i < count; i++) warps_.emplace_back(*this, i);
}

void Block::start(uint64_t number) {
  const Size3& grid = launch.grid;
  position = {static_cast<uint32_t>(number % grid[0]), static_cast<uint32_t>(number / grid[0] % grid[1]),
              static_cast<uint32_t>(number / grid[0] / grid[1])};
  random_.seed(setting.seed * 1'000'003 + number + 1);
  std::ranges::fill(shared, -1);
  if (setting.checks) races.reset(shared.size(), launch.function->checks_proxy_fences);
  memory_barriers.clear();
  cluster_clock = {};
  barriers_.fill({});
  live_warps_ = static_cast<int>(warps_.size());
  for (Warp& warp : warps_) warp.start();
}

bool Block::step() {
  constexpr int kLongestTurn = 2048;
  bool changed = false;
  const size_t first = random_();
  for (size_t i = 0; i < warps_.size(); i++)
    if (Warp& warp = warps_[(first + i) % warps_.size()]; (warp.live & ~warp.at_barrier) != 0)
      changed |= warp.run(1 + static_cast<int>(random_() % kLongestTurn));
  if (done() && std::ranges::all_of(warps_, [](const Warp& warp) { return warp.waited == 0; }))
    warps_[0].fault(cu::kLaunchFailed, 0,
                    "the block ends without griddepcontrol.wait, so later launches could overtake earlier ones");
  return changed;
}

void Block::report_deadlock() const {
  std::vector<std::string> waits;
  for (const Warp& warp : warps_)
    if (warp.live != 0 && waits.size() < 4) waits.push_back(warp.describe_wait());
  throw Failure(cu::kTimeout, strf("kernel {}, block ({}): a deadlock: {}", launch.function->name, join(position),
                                   join(waits, "; ")));
}

void Block::arrive(Warp& warp, int barrier, uint32_t threads) {
  Barrier& b = barriers_[barrier];
  b.expected = threads / kWarpSize;
  b.arrived |= 1U << warp.index;
  b.votes += std::exchange(warp.barrier_votes, 0);
  b.voters += std::exchange(warp.barrier_voters, 0);
  races.release(warp.index, b.clock);
  try_release(barrier);
}

void Block::try_release(int number) {
  Barrier& b = barriers_[number];
  if (b.arrived == 0 || std::cmp_less(std::popcount(b.arrived), b.expected == 0 ? live_warps_ : b.expected)) return;
  for_each_lane(b.arrived, [&](int index) {
    Warp& warp = warps_[index];
    if (warp.at_barrier == 0 || warp.barrier != number) return;
    warp.at_barrier = 0;
    warp.barrier_votes = b.votes, warp.barrier_voters = b.voters;
    races.acquire(index, b.clock);
  });
  b = {};
}

void Block::note_exit(Warp& warp) {
  if (warp.live == 0) {
    live_warps_--;
    for (int number = 0; number < kBarriers; number++) {
      races.release(warp.index, barriers_[number].clock);
      try_release(number);
    }
  } else if (warp.at_barrier == warp.live) {
    arrive(warp, warp.barrier, warp.barrier_threads);
  }
}

bool Block::has_arrived(uint32_t times) const {
  return std::ranges::all_of(warps_,
                             [&](const Warp& warp) { return warp.live == 0 || warp.cluster_arrivals >= times; });
}

void Block::land(const Copy& copy, int warp) {
  const int64_t at = shared_index(copy.to, copy.bytes);
  std::memset(&shared[at], 0, copy.bytes);
  if (copy.source_bytes > 0) std::memcpy(&shared[at], copy.from, copy.source_bytes);
  if (setting.checks)
    races.access(
        at, copy.bytes,
        {0, copy.line, static_cast<uint8_t>(warp), static_cast<uint8_t>(copy.lane), 0, RaceDetector::kCopyEnd});
}

}  // namespace kgen::sim
