#include "executor/scheduler.h"

#include <cmath>
#include <ranges>

namespace kgen {

void Scheduler::add(RequestId id, Request request) { jobs_.emplace(id, Job{.id = id, .request = std::move(request)}); }

void Scheduler::remove(RequestId id) {
  pages_.release(id);
  if (drafter_) drafter_->forget(id);
  jobs_.erase(id);
}

void Scheduler::clear() {
  jobs_.clear();
  flights_.clear();
  pages_.clear();
  engine_.discard();
  if (drafter_) drafter_->clear();
}

/// Whether there is more to do after the token that is being drawn. If that turns out to end the request, one row is
/// wasted.
bool Scheduler::goes_on(const Job& job) const {
  const bool is_last = job.request.limit >= 0 && job.made + 1 >= job.request.limit;
  return !job.row_in_flight || (!is_last && job.size() <= engine_.network().context());
}

/// The tokens of a pass in which the replies have `written`. While people wait for the next token of their replies,
/// prompts get only as many as the tensor cores need to run near their best.
int64_t Scheduler::budget(int64_t written) const {
  constexpr int64_t kFewestForPrompts = 256;
  const int64_t chunk = engine_.network().chunk();
  const ModelOptions& options = engine_.options();
  if (written == 0 || !options.interactive || options.chunk > 0) return chunk;
  return std::min(chunk, std::max(kMostPaddedTokens, written + kFewestForPrompts));
}

/// A pass stops at a checkpoint, since only the state at its end is stored.
int64_t Scheduler::readable(const Job& job) const {
  const int64_t length = pages_.length(job.id);
  const auto next = std::ranges::upper_bound(job.checkpoints, length);
  return (next == job.checkpoints.end() ? job.size() : *next) - length;
}

/// The shortest prompts come first, so that they need not wait for a long one. Half of the room is kept for the oldest,
/// so that it ends too.
std::map<RequestId, int64_t> Scheduler::share_out(std::vector<const Job*> readers, int64_t room) const {
  std::map<RequestId, int64_t> counts;
  if (readers.empty()) return counts;
  const Job& oldest = *readers[0];
  counts[oldest.id] = std::min(readable(oldest), ceil_div(room, 2));
  room -= counts[oldest.id];
  std::ranges::sort(readers, {}, [&](const Job* job) { return std::pair(unread(*job), job->id); });
  for (const Job* job : readers) {
    const int64_t more = std::min(readable(*job) - counts[job->id], room);
    counts[job->id] += more;
    room -= more;
  }
  return counts;
}

Feed Scheduler::feed_of(const Job& job, int64_t count) const {
  const std::span<const Token> known = job.request.prompt;
  const int64_t length = pages_.length(job.id);
  Feed feed{.sequence = job.id, .earlier_row = job.row_in_flight};
  if (!job.row_in_flight) feed.tokens = known.subspan(length, count);
  if (count == unread(job)) feed.draw = draw_for(job.request, known.first(job.size() - 1));
  if (std::ranges::binary_search(job.checkpoints, length)) feed.checkpoint = Checkpoint::kLasting;
  if (job.writing && job.request.shares_prefix && length % kPageTokens == 0) feed.checkpoint = Checkpoint::kPassing;
  return feed;
}

std::vector<Feed> Scheduler::plan() const {
  std::vector<Feed> feeds;
  int64_t edits = engine_.network().capacity().edits();
  int64_t tokens = 0;
  const auto add = [&](const Job& job, int64_t count) {
    Feed feed = feed_of(job, count);
    const int64_t wanted = feed.draw ? std::ssize(feed.draw->edits) : 0;
    if (wanted > edits || tokens + count > engine_.network().chunk()) return;
    edits -= wanted;
    tokens += count;
    feeds.push_back(std::move(feed));
  };
  std::vector<const Job*> readers;
  for (const Job& job : std::views::values(jobs_)) {
    if (!job.started || !goes_on(job)) continue;
    // A writer has one token to read, unless its recurrent state went back to before some drafts.
    job.writing ? add(job, unread(job)) : readers.push_back(&job);
  }
  for (const auto& [id, count] : share_out(std::move(readers), budget(tokens) - tokens))
    if (count > 0) add(jobs_.at(id), count);
  return feeds;
}

/// False if there is nothing to start until the pass on the card has ended.
bool Scheduler::start_pass() {
  admit();
  const auto fits = [&](const std::vector<Feed>& feeds) {
    int64_t needed = 0;
    for (const Feed& feed : feeds) needed += pages_.needed(feed.sequence, feed.count());
    return needed <= pages_.whole().available();
  };
  std::vector<Feed> feeds = plan();
  for (; !fits(feeds); feeds = plan()) {
    // The pass on the card may end a request, and so make room.
    if (!flights_.empty()) return false;
    preempt_youngest();
  }
  if (feeds.empty()) return false;
  if (flights_.empty()) add_drafts(feeds);

  engine_.start(feeds);
  totals_.passes++;
  std::vector<Rows>& flight = flights_.emplace_back();
  int64_t row = 0;
  for (const Feed& feed : feeds) {
    Job& job = jobs_.at(feed.sequence);
    if (!job.writing) totals_.read_tokens += feed.count();
    job.writing = feed.draw.has_value();
    if (feed.draw) flight.push_back({.id = job.id, .first = row, .count = feed.rows()});
    row += feed.rows();
  }
  return true;
}

void Scheduler::take_picks(Job& job, std::span<RowPick> picks, std::vector<Result>& results) {
  job.row_in_flight.reset();
  const bool has_drafts = picks.size() > 1;
  std::vector<Token>& tokens = job.request.prompt;
  const size_t before = tokens.size();
  for (RowPick& pick : has_drafts ? reached(job, picks) : picks) {
    if (std::isfinite(pick.logit)) {
      tokens.push_back(pick.token);
      job.made++;
    }
    results.push_back({.job = job, .pick = std::move(pick), .made = job.made, .size = job.size()});
  }
  if (has_drafts) pages_.settle(job.id, job.size() - 1);
  // Pages are shared only once they have given finite logits, so that one request's fault cannot reach another.
  if (tokens.size() == before) return;
  const int64_t read = std::min(job.size() - 1, pages_.length(job.id));
  if (job.request.shares_prefix) pages_.share(job.id, std::span(tokens).first(read));
  job.has_shared = true;
}

std::vector<Scheduler::Result> Scheduler::step() {
  if (flights_.empty() && !start_pass()) return {};
  const std::vector<Rows> flight = flights_.front();
  for (const Rows& rows : flight)
    if (jobs_.contains(rows.id)) jobs_.at(rows.id).row_in_flight = rows.first;
  // Drafts need the token that is being drawn, so the card waits for the host where they are likely.
  if (engine_.can_run_ahead() && draft_orders().empty()) start_pass();

  std::vector<RowPick> picks = engine_.collect();
  flights_.pop_front();
  std::vector<Result> results;
  for (const Rows& rows : flight)
    if (jobs_.contains(rows.id))
      take_picks(jobs_.at(rows.id), std::span(picks).subspan(rows.first, rows.count), results);
  return results;
}

}  // namespace kgen
