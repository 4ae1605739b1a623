// Finds races in one block's shared memory.
//
// Each word remembers its last write and its last two reads. A clock ticks at every synchronisation, and each warp
// knows up to which tick it has seen each other warp. Two accesses race unless one thread made both or the later warp
// has seen the earlier one. Forgetting older reads can hide a race, but never invents one.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "targets/targets.h"

namespace kgen::sim {

class RaceDetector {
 public:
  /// Bulk copies count as one more warp.
  static constexpr int kCopyEngine = kMaxBlockThreads / kWarpSize;
  using Clock = std::array<uint32_t, kCopyEngine + 1>;

  enum Kind : uint8_t { kRead, kWrite, kSameValueWrite, kAtomic, kCopyStart, kRemoteCopyStart, kCopyEnd };
  struct Access {
    uint32_t time = 0;
    uint32_t line = 0;
    uint8_t warp = 0, lane = 0;
    uint8_t bytes = 0;  ///< A bit for each byte of the word.
    Kind kind = kRead;
  };

  /// For a new block.
  void reset(size_t shared_bytes);
  /// Empty, or what is wrong with the access.
  std::string access(uint32_t offset, uint32_t size, Access next);

  void release(int warp, Clock& into);
  void acquire(int warp, const Clock& from);
  void synchronise_warp(int warp) { seen_[warp][warp] = ++now_; }

 private:
  struct Word {
    Access write;
    std::array<Access, 2> reads;
  };

  bool races(const Access& earlier, const Access& next) const;

  std::vector<Word> words_;
  std::array<Clock, kCopyEngine + 1> seen_{};
  uint32_t now_ = 1;
  uint32_t start_ = 1;  ///< Accesses before this tick were another block's.
};

}  // namespace kgen::sim
