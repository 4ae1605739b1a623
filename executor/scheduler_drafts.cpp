// Speculation: a pass reads guesses of a reply's next tokens, and draws a token after each as it would in any case. A
// draw depends only on the seed, the position and the logits, so while the guesses equal the draws, the reply is the
// one that plain passes would have written.
#include <cmath>
#include <ranges>

#include "executor/scheduler.h"

namespace kgen {
namespace {

/// After a miss a recurrent state reads its accepted tokens again, and again after each further miss. With this many,
/// a pass without drafts catches up.
constexpr int64_t kLongestBacklog = 16;

}  // namespace

/// The most drafts that could be of use to it.
int64_t Scheduler::draftable(const Job& job) const {
  const Capacity& capacity = engine_.network().capacity();
  if (job.size() < job.drafts_from || unread(job) > kLongestBacklog) return 0;
  int64_t most = std::min(capacity.drafts, capacity.context - job.size());
  const int64_t made = job.made + (job.row_in_flight ? 1 : 0);
  if (job.request.limit >= 0) most = std::min(most, job.request.limit - made - 1);
  // A checkpoint is made only where a pass stops at the end of a page.
  if (capacity.recurrent && job.request.shares_prefix)
    most = std::min(most, round_up(pages_.length(job.id) + 1, kPageTokens) - job.size());
  return most;
}

/// All jobs of the next pass, if they are few and none is reading its prompt. Otherwise none.
std::vector<const Job*> Scheduler::few_writers() const {
  std::vector<const Job*> writers;
  for (const Job& job : std::views::values(jobs_)) {
    if (!job.started || !goes_on(job)) continue;
    if (!job.writing || std::ssize(writers) == engine_.network().capacity().speculating()) return {};
    writers.push_back(&job);
  }
  return writers;
}

/// The drafts that the next pass should have, as far as the tokens so far tell.
std::vector<Drafter::Order> Scheduler::draft_orders() {
  if (!drafter_) return {};
  const Capacity& capacity = engine_.network().capacity();
  const std::vector<const Job*> writers = few_writers();
  std::vector<Drafter::Order> orders;
  int64_t room = capacity.verified();
  for (const Job* job : writers) {
    room -= unread(*job);
    const int64_t count = std::min(drafter_->offer(job->id, job->request, job->size()), draftable(*job));
    const bool has_state = !capacity.recurrent || std::ssize(orders) < pages_.spare_states();
    if (count > 0 && has_state) orders.push_back({.id = job->id, .request = &job->request, .count = count});
  }
  // The pass is slower for every sequence, so at least half of them must stand to gain.
  if (orders.empty() || 2 * orders.size() < writers.size() || room < std::ssize(orders)) return {};
  for (Drafter::Order& order : orders) order.count = std::min(order.count, room / std::ssize(orders));

  // No request gives way for a guess.
  int64_t pages = 0;
  for (const Job* job : writers) {
    const auto order = std::ranges::find(orders, job->id, &Drafter::Order::id);
    pages += pages_.needed(job->id, unread(*job) + (order == orders.end() ? 0 : order->count));
  }
  if (pages > pages_.whole().available()) return {};
  return orders;
}

void Scheduler::add_drafts(std::vector<Feed>& feeds) {
  const std::vector<Drafter::Order> orders = draft_orders();
  if (orders.empty()) return;
  int64_t edits = engine_.network().capacity().edits();
  for (const Feed& feed : feeds) edits -= std::ssize(feed.draw_of(0).edits);

  const std::vector<std::vector<Token>> drafts = drafter_->draft(orders);
  for (Feed& feed : feeds) {
    const auto order = std::ranges::find(orders, feed.sequence, &Drafter::Order::id);
    if (order == orders.end()) continue;
    const Request& request = *order->request;
    const std::span<const Token> tokens = drafts[order - orders.begin()];
    for (const Token token : tokens) {
      // Nothing follows a stop token, and a draft model may have a few more ids.
      if (token >= engine_.vocabulary() || std::ranges::count(request.stop_tokens, token) > 0) break;
      Draw draw = draw_for(request, request.prompt, tokens.first(feed.drafts.size()));
      if (std::ssize(draw.edits) > edits) break;
      edits -= std::ssize(draw.edits);
      feed.drafts.push_back({.token = token, .draw = std::move(draw)});
    }
    feed.tentative = !feed.drafts.empty();
    if (feed.drafts.empty()) drafter_->learn(order->id, {.drafted = order->count});
  }
}

/// Of the picks of a job that had drafts, those that follow no rejected one.
std::span<RowPick> Scheduler::reached(Job& job, std::span<RowPick> picks) {
  const DraftCounts counts{.drafted = std::ssize(picks) - 1, .accepted = picks[0].accepted};
  ensure(counts.accepted >= 0 && counts.accepted <= counts.drafted, "more drafts are accepted than there were");
  job.drafts += counts;
  totals_.drafts += counts;
  drafter_->learn(job.id, counts);
  if (std::isfinite(picks[counts.accepted].logit)) return picks.first(counts.accepted + 1);
  // A later draft's NaN can reach this row through attention. Only a pass without drafts can tell whose fault it is.
  job.drafts_from = job.size() + counts.accepted + 1;
  return picks.first(counts.accepted);
}

}  // namespace kgen
