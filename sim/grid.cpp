// Spreads a grid's blocks over the cores. A worker runs one cluster at a time, and takes on more, up to what the card
// holds, only while those that it has are all waiting.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "sim/machine.h"
#include "support/parallel.h"

namespace kgen::sim {
namespace {

class Grid {
 public:
  Grid(const Launch& launch, const Setting& setting)
      : launch_(launch),
        setting_(setting),
        count_(uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2] / launch.function->cluster) {}

  void run() {
    parallel_for(std::min<uint64_t>(count_, core_count()), [&](size_t) {
      try {
        work();
      } catch (...) {
        failed_ = true;
        throw;
      }
    });
  }

 private:
  using Cluster = std::deque<Block>;

  bool admit(std::list<Cluster>& running, std::list<Cluster>& spare) {
    uint64_t number = 0;
    {
      const std::scoped_lock lock(mutex_);
      if (started_ == count_ || resident_ * launch_.function->cluster >= setting_.resident_blocks) return false;
      number = started_++;
      resident_++;
      changes_++;
    }
    if (spare.empty()) spare.emplace_back();
    running.splice(running.end(), spare, spare.begin());
    Cluster& cluster = running.back();
    while (cluster.size() < launch_.function->cluster) cluster.emplace_back(launch_, setting_, cluster);
    for (size_t rank = 0; rank < cluster.size(); rank++) cluster[rank].start(number * cluster.size() + rank);
    return true;
  }

  /// True once every resident block has had a turn, to no effect, since the last change anywhere.
  bool all_are_stuck(uint64_t changes, uint64_t& reported, size_t blocks) {
    const std::scoped_lock lock(mutex_);
    if (changes != changes_) return false;
    if (stuck_at_ != changes) stuck_at_ = changes, stuck_ = 0;
    if (std::exchange(reported, changes) != changes) stuck_ += blocks;
    return stuck_ == resident_;
  }

  void work() {
    std::list<Cluster> running;
    std::list<Cluster> spare;
    uint64_t reported = 0;
    while (!failed_ && (!running.empty() || admit(running, spare))) {
      const uint64_t changes = changes_;
      bool changed = false;
      for (auto cluster = running.begin(); cluster != running.end();) {
        for (Block& block : *cluster) changed |= !block.done() && block.step();
        if (!std::ranges::all_of(*cluster++, &Block::done)) continue;
        spare.splice(spare.end(), running, std::prev(cluster));
        const std::scoped_lock lock(mutex_);
        resident_--;
        changes_++;
      }
      if (changed) changes_++;
      if (changed || admit(running, spare)) continue;
      if (all_are_stuck(changes, reported, running.size()))
        std::ranges::find(running.front(), false, &Block::done)->report_deadlock();
      std::this_thread::yield();
    }
  }

  const Launch& launch_;
  const Setting& setting_;
  const uint64_t count_;
  std::atomic<bool> failed_ = false;
  std::atomic<uint64_t> changes_ = 0;
  std::mutex mutex_;
  uint64_t started_ = 0, resident_ = 0, stuck_ = 0, stuck_at_ = 0;
};

}  // namespace

void run_grid(const Launch& launch, const Setting& setting) { Grid(launch, setting).run(); }

}  // namespace kgen::sim
