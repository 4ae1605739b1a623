// Which requests hold pages: they start in order, from their cached prefixes, and in a full cache the youngest give
// way.
#include <ranges>

#include "executor/scheduler.h"

namespace kgen {
namespace {

/// A pass of fewer tokens takes the kernels of decode, which round more coarsely. With this many left to read, a
/// prompt's logits hardly depend on whether its start was cached.
constexpr int64_t kFewestRead = 9;

/// The whole pages that may come from the cache.
std::span<const Token> reusable_part(const Request& request) {
  const int64_t most = request.shares_prefix ? std::max<int64_t>(std::ssize(request.prompt) - kFewestRead, 0) : 0;
  return std::span(request.prompt).first(most / kPageTokens * kPageTokens);
}

}  // namespace

/// Whether it had better wait for the pages of a prompt that is being read. That pays unless most of what the other has
/// left is of no use to it.
bool Scheduler::follows_a_reader(const Job& job, int64_t matched) const {
  const std::span own = reusable_part(job.request);
  if (std::ssize(own) == matched) return false;
  for (const Job& other : std::views::values(jobs_)) {
    if (!other.started || other.has_shared || !other.request.shares_prefix) continue;
    const int64_t common = std::ranges::mismatch(own, other.request.prompt).in1 - own.begin();
    const int64_t gain = common / kPageTokens * kPageTokens - matched;
    if (gain > 0 && unread(other) <= 2 * gain) return true;
  }
  return false;
}

void Scheduler::note_start(Job& job, int64_t matched) {
  const int64_t cached = pages_.length(job.id);
  job.started = true;
  if (job.made == 0) job.cached_tokens = cached;
  totals_.cached_tokens += cached;
  job.checkpoints.clear();
  if (!engine_.network().capacity().recurrent) return;
  // Later prompts are likely to leave this one where it leaves an earlier one, or near its end.
  for (const int64_t length : {matched, std::ssize(reusable_part(job.request))})
    if (length > cached) job.checkpoints.push_back(length);
}

void Scheduler::admit() {
  int64_t places = engine_.network().capacity().sequences;
  int64_t promised = 0;
  const auto pages_ahead = [&](const Job& job) {
    return pages_.needed(job.id, std::min(job.size() + 1, engine_.network().context()) - pages_.length(job.id));
  };
  for (const Job& job : std::views::values(jobs_)) {
    if (!job.started) continue;
    places--;
    promised += pages_ahead(job);
  }
  for (Job& job : std::views::values(jobs_)) {
    if (job.started) continue;
    // One that waits for a prefix keeps its place.
    if (places-- == 0) return;
    const int64_t matched = pages_.resume(job.id, reusable_part(job.request));
    const bool waits = follows_a_reader(job, matched);
    if (waits || promised + pages_ahead(job) > pages_.whole().available()) {
      pages_.release(job.id);
      if (waits) continue;
      return;
    }
    promised += pages_ahead(job);
    note_start(job, matched);
  }
}

/// It is read again later, from as much of its pages as is still cached then.
void Scheduler::preempt_youngest() {
  auto youngest_first = std::views::values(jobs_) | std::views::reverse;
  Job& job = *std::ranges::find_if(youngest_first, &Job::started);
  pages_.release(job.id);
  if (drafter_) drafter_->forget(job.id);
  job.started = false;
  job.writing = false;
  job.has_shared = false;
  totals_.preemptions++;
}

}  // namespace kgen
