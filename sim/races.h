// Finds races in one block's shared memory.
//
// Each word remembers its last write and its last two reads. A clock ticks at every synchronisation, and each warp
// knows up to which tick it has seen each other warp. Two accesses race unless one thread made both or the later warp
// has seen the earlier one. Forgetting older reads can hide a race, but never invents one.
//
// The copy engine and wgmma reach shared memory by another path than loads and stores do: the async proxy. No barrier
// orders the two paths, so an ordinary access must also be followed by a proxy fence before they touch the same word.
#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "targets/targets.h"

namespace kgen::sim {

class RaceDetector {
 public:
  /// Bulk copies count as one more warp.
  static constexpr int kCopyEngine = kMaxBlockThreads / kWarpSize;
  using Clock = std::array<uint32_t, kCopyEngine + 1>;

  enum Kind : uint8_t {
    kRead,
    kAsyncRead,  ///< By wgmma, or by a copy out of shared memory.
    kWrite,
    kSameValueWrite,
    kAtomic,
    kCopyStart,  ///< Of cp.async, which counts as an ordinary write.
    kBulkCopyStart,
    kRemoteCopyStart,
    kCopyEnd,
  };
  struct Access {
    uint32_t time = 0;
    uint32_t line = 0;
    uint8_t warp = 0, lane = 0;
    uint8_t bytes = 0;  ///< A bit for each byte of the word.
    Kind kind = kRead;
  };

  /// For a new block.
  void reset(size_t shared_bytes, bool checks_proxy_fences);
  /// Empty, or what is wrong with the access.
  std::string access(uint32_t offset, uint32_t size, Access next);
  /// The same for an ordinary read of whole words, in a fraction of the time. If it is false, ask `access` why.
  bool try_read(uint32_t offset, uint32_t size, uint32_t line, uint8_t warp, uint8_t lane) {
    const Clock& seen = seen_[warp];
    const uint32_t now = now_;
    for (Word& word : std::span(&words_[offset / 4], size / 4)) {
      const Access& write = word.write;
      if (write.kind == kCopyStart || write.kind == kBulkCopyStart) return false;
      if (write.time >= seen[write.warp] && (write.warp != warp || write.lane != lane)) return false;
      if (word.reads[0].warp != warp) word.reads[1] = word.reads[0];
      word.reads[0] = {.time = now, .line = line, .warp = warp, .lane = lane, .bytes = 15, .kind = kRead};
    }
    return true;
  }

  void release(int warp, Clock& into);
  void acquire(int warp, const Clock& from);
  void synchronise_warp(int warp) { seen_[warp][warp] = ++now_; }
  /// Covers the warp's own accesses so far, and those of other warps that it has seen.
  void fence_proxies(int warp);

 private:
  struct Word {
    Access write;
    std::array<Access, 2> reads;
  };

  bool races(const Access& earlier, const Access& next) const;
  bool lacks_fence(const Access& earlier, const Access& next) const;

  std::vector<Word> words_;
  std::array<Clock, kCopyEngine + 1> seen_{};
  Clock fenced_{};  ///< For each warp, the tick up to which a proxy fence covers its accesses.
  uint32_t now_ = 1;
  uint32_t start_ = 1;  ///< Accesses before this tick were another block's.
};

}  // namespace kgen::sim
