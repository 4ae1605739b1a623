#include "sim/races.h"

#include <algorithm>

#include "support/text.h"

namespace kgen::sim {
namespace {

std::string who(const RaceDetector::Access& access) {
  if (access.warp == RaceDetector::kCopyEngine) return strf("the bulk copy of line {}", access.line);
  return strf("thread {} at line {}", access.warp * kWarpSize + access.lane, access.line);
}

}  // namespace

void RaceDetector::reset(size_t shared_bytes) {
  if (now_ > UINT32_MAX / 2) words_.clear(), now_ = 0;
  words_.resize(shared_bytes / 4 + 1);
  start_ = ++now_;
  for (Clock& clock : seen_) clock.fill(start_);
}

bool RaceDetector::races(const Access& earlier, const Access& next) const {
  return (earlier.bytes & next.bytes) != 0 && earlier.time >= seen_[next.warp][earlier.warp] &&
         (earlier.warp != next.warp || earlier.lane != next.lane) && (earlier.kind != kAtomic || next.kind != kAtomic);
}

std::string RaceDetector::access(uint32_t offset, uint32_t size, Access next) {
  next.time = now_;
  next.bytes = size >= 4 ? 15 : ((1 << size) - 1) << offset % 4;
  for (uint32_t at = offset / 4; at < (offset + size + 3) / 4; at++) {
    Word& word = words_[at];
    if (next.kind >= kRemoteCopyStart) {
      word = {next, {}};
      if (next.kind == kRemoteCopyStart) word.write.kind = kCopyStart;
      continue;
    }
    if (word.write.kind == kCopyStart && word.write.time >= start_)
      return strf("shared byte {} is the target of an unfinished copy, which {} started; wait for the copy first",
                  at * 4, who(word.write));
    if (next.kind != kSameValueWrite && races(word.write, next))
      return strf("a race on shared byte {}, which {} wrote; put a barrier between them", at * 4, who(word.write));
    if (next.kind == kRead) {
      if (word.reads[0].warp != next.warp) word.reads[1] = word.reads[0];
      word.reads[0] = next;
      continue;
    }
    for (const Access& read : word.reads)
      if (races(read, next))
        return strf("a race on shared byte {}, which {} read; put a barrier between them", at * 4, who(read));
    word.write = next;
  }
  return "";
}

void RaceDetector::release(int warp, Clock& into) {
  for (size_t i = 0; i < into.size(); i++) into[i] = std::max(into[i], seen_[warp][i]);
  into[warp] = ++now_;
}

void RaceDetector::acquire(int warp, const Clock& from) {
  for (size_t i = 0; i < from.size(); i++) seen_[warp][i] = std::max(seen_[warp][i], from[i]);
}

}  // namespace kgen::sim
