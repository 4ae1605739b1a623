#include "sim/races.h"

#include <algorithm>

#include "support/text.h"

namespace kgen::sim {
namespace {

std::string who(const RaceDetector::Access& access) {
  if (access.warp == RaceDetector::kCopyEngine) return strf("the bulk copy of line {}", access.line);
  return strf("thread {} at line {}", access.warp * kWarpSize + access.lane, access.line);
}

std::string missing_fence(uint32_t byte, const RaceDetector::Access& earlier) {
  return strf(
      "an asynchronous access to shared byte {}, which {} {} with no proxy fence since; put fence.proxy.async "
      "(fence.async in the thread IR) after that access and before its barrier",
      byte, who(earlier), earlier.kind == RaceDetector::kRead ? "read" : "wrote");
}

}  // namespace

void RaceDetector::reset(size_t shared_bytes, bool checks_proxy_fences) {
  if (now_ > UINT32_MAX / 2) words_.clear(), now_ = 0;
  words_.resize(shared_bytes / 4 + 1);
  start_ = ++now_;
  for (Clock& clock : seen_) clock.fill(start_);
  fenced_.fill(checks_proxy_fences ? start_ : UINT32_MAX);
}

bool RaceDetector::races(const Access& earlier, const Access& next) const {
  return (earlier.bytes & next.bytes) != 0 && earlier.time >= seen_[next.warp][earlier.warp] &&
         (earlier.warp != next.warp || earlier.lane != next.lane) && (earlier.kind != kAtomic || next.kind != kAtomic);
}

bool RaceDetector::lacks_fence(const Access& earlier, const Access& next) const {
  const bool crosses = (next.kind == kAsyncRead || next.kind == kBulkCopyStart) && earlier.kind != kAsyncRead &&
                       earlier.warp != kCopyEngine;
  return crosses && earlier.time >= fenced_[earlier.warp];
}

std::string RaceDetector::access(uint32_t offset, uint32_t size, Access next) {
  next.time = now_;
  next.bytes = size >= 4 ? 15 : ((1 << size) - 1) << offset % 4;
  for (uint32_t at = offset / 4; at < (offset + size + 3) / 4; at++) {
    Word& word = words_[at];
    if (next.kind >= kRemoteCopyStart) {
      word = {next, {}};
      if (next.kind == kRemoteCopyStart) word.write.kind = kBulkCopyStart;
      continue;
    }
    if ((word.write.kind == kCopyStart || word.write.kind == kBulkCopyStart) && word.write.time >= start_)
      return strf("shared byte {} is the target of an unfinished copy, which {} started; wait for the copy first",
                  at * 4, who(word.write));
    if (next.kind != kSameValueWrite && races(word.write, next))
      return strf("a race on shared byte {}, which {} wrote; put a barrier between them", at * 4, who(word.write));
    if (lacks_fence(word.write, next)) return missing_fence(at * 4, word.write);
    if (next.kind == kRead || next.kind == kAsyncRead) {
      if (word.reads[0].warp != next.warp) word.reads[1] = word.reads[0];
      word.reads[0] = next;
      continue;
    }
    for (const Access& read : word.reads) {
      if (races(read, next))
        return strf("a race on shared byte {}, which {} read; put a barrier between them", at * 4, who(read));
      if (lacks_fence(read, next)) return missing_fence(at * 4, read);
    }
    word.write = next;
  }
  return "";
}

void RaceDetector::fence_proxies(int warp) {
  for (size_t i = 0; i < fenced_.size(); i++) fenced_[i] = std::max(fenced_[i], seen_[warp][i]);
  fenced_[warp] = std::max(fenced_[warp], ++now_);
}

void RaceDetector::release(int warp, Clock& into) {
  for (size_t i = 0; i < into.size(); i++) into[i] = std::max(into[i], seen_[warp][i]);
  into[warp] = ++now_;
}

void RaceDetector::acquire(int warp, const Clock& from) {
  for (size_t i = 0; i < from.size(); i++) seen_[warp][i] = std::max(seen_[warp][i], from[i]);
}

}  // namespace kgen::sim
