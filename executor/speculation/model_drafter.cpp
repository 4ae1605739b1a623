#include "executor/speculation/model_drafter.h"

#include <cmath>

namespace kgen {
namespace {

/// A pass of the small model is taken to cost a third of the target's, and verifying to add another third.
constexpr int64_t kThirds = 3;
/// Past gains make up for only a few misses, so that it soon notices a text that it cannot guess.
constexpr int64_t kLargestBalance = 8 * kThirds;
constexpr int64_t kShortestPause = 8;
constexpr int64_t kLongestPause = 256;
constexpr int64_t kShortestDraft = 2;

}  // namespace

int64_t ModelDrafter::offer(RequestId id, const Request& /*request*/, int64_t size) {
  const Reply& reply = replies_[id];
  return size < reply.resumes_at ? 0 : std::min(reply.length, engine_.network().context() - size + 1);
}

void ModelDrafter::learn(RequestId id, const DraftCounts& counts) {
  Reply& reply = replies_.at(id);
  const bool all_hit = counts.accepted == counts.drafted;
  reply.length = std::min(std::max(all_hit ? reply.length + 2 : reply.length - 1, kShortestDraft), most_);
  reply.balance = std::min(reply.balance + kThirds * counts.accepted - counts.drafted - 1, kLargestBalance);
  if (reply.balance == kLargestBalance) reply.pause = 0;
  if (reply.balance >= 0) return;
  reply.balance = 0;
  reply.pause = std::clamp(2 * reply.pause, kShortestPause, kLongestPause);
  reply.resumes_at = reply.size + reply.pause;
}

void ModelDrafter::forget(RequestId id) {
  pages_.release(id);
  replies_.erase(id);
}

void ModelDrafter::clear() {
  replies_.clear();
  pages_.clear();
  engine_.discard();
}

/// Keeps as much of the latest draft as the request has followed, and leaves at least one of its tokens to read.
void ModelDrafter::settle(const Order& order) {
  Reply& reply = replies_.at(order.id);
  const std::span<const Token> known = std::span(order.request->prompt).first(order.request->prompt.size() - 1);
  if (pages_.length(order.id) > 0) {
    const std::span<const Token> since = known.subspan(std::min(reply.size, std::ssize(known)));
    pages_.settle(order.id, reply.size + (std::ranges::mismatch(since, reply.draft).in1 - since.begin()));
  }
  if (pages_.length(order.id) == 0 || pages_.length(order.id) > std::ssize(known)) {
    pages_.release(order.id);
    pages_.resume(order.id, order.request->shares_prefix ? known : std::span<const Token>());
  }
  reply.size = std::ssize(order.request->prompt);
  reply.draft.clear();
  reply.is_sound = true;
}

/// The orders that the small model's cache has room for, the longest first.
std::vector<Drafter::Order> ModelDrafter::with_room(std::span<const Order> orders) {
  std::vector<Order> taken;
  int64_t promised = 0;
  for (const Order& order : orders) {
    const int64_t length = std::ssize(order.request->prompt) + order.count - 1;
    const int64_t needed = pages_.needed(order.id, length - pages_.length(order.id));
    const bool has_state = !engine_.network().capacity().recurrent || std::ssize(taken) < pages_.spare_states();
    if (!has_state || promised + needed > pages_.whole().available()) {
      pages_.release(order.id);
      continue;
    }
    promised += needed;
    taken.push_back(order);
  }
  std::ranges::sort(taken, {}, [](const Order& order) { return std::pair(-order.count, order.id); });
  return taken;
}

/// For the row of the token at `position`.
Draw ModelDrafter::draw_after(const Request& request, std::span<const Token> earlier_drafts, int64_t position) const {
  const std::span<const Token> known = request.prompt;
  Draw draw = draw_for(request, known.first(std::min(position, std::ssize(known))), earlier_drafts);
  draw.alternatives.reset();
  std::erase_if(draw.edits, [&](const Edit& edit) { return edit.token >= engine_.vocabulary(); });
  // A guess need not be exact, and with this many for each row any batch fits.
  if (std::ssize(draw.edits) > kUsualEdits) draw.edits.resize(kUsualEdits);
  // The noise is numbered by the position times the vocabulary, so another vocabulary needs another seed to match.
  draw.seed += static_cast<uint64_t>(position * (target_vocabulary_ - engine_.vocabulary())) * kSeedStep;
  return draw;
}

/// Reads the tokens that the small model has not seen. The last pass is left on the card, with a row for each order.
void ModelDrafter::read_requests(std::span<const Order> orders) {
  const int64_t share = engine_.network().chunk() / std::ssize(orders);
  std::vector<Feed> feeds;
  for (const Order& order : orders) {
    std::span unread = std::span(order.request->prompt).subspan(pages_.length(order.id));
    while (std::ssize(unread) > share) {
      const int64_t count = std::min(std::ssize(unread) - 1, engine_.network().chunk());
      engine_.start({{{.sequence = order.id, .tokens = unread.first(count)}}});
      engine_.collect();
      unread = unread.subspan(count);
    }
    const int64_t position = std::ssize(order.request->prompt) - 1;
    feeds.push_back({.sequence = order.id, .tokens = unread, .draw = draw_after(*order.request, {}, position)});
  }
  engine_.start(feeds);
}

/// Its rows are those of the first orders.
void ModelDrafter::collect(std::span<const Order> orders) {
  const std::vector<RowPick> picks = engine_.collect();
  for (size_t row = 0; row < picks.size(); row++) {
    Reply& reply = replies_.at(orders[row].id);
    reply.is_sound &= std::isfinite(picks[row].logit);
    if (reply.is_sound) reply.draft.push_back(picks[row].token);
  }
}

std::vector<std::vector<Token>> ModelDrafter::draft(std::span<const Order> orders) {
  for (const Order& order : orders) settle(order);
  const std::vector<Order> taken = with_room(orders);
  if (taken.empty()) return std::vector<std::vector<Token>>(orders.size());

  read_requests(taken);
  // As in plain decode, each pass starts before the host has the picks of the last.
  for (int64_t drafted = 1; drafted < taken[0].count; drafted++) {
    std::vector<Feed> feeds;
    for (const Order& order : taken) {
      if (order.count <= drafted) break;
      const Reply& reply = replies_.at(order.id);
      feeds.push_back({.sequence = order.id,
                       .earlier_row = std::ssize(feeds),
                       .draw = draw_after(*order.request, reply.draft, reply.size + drafted - 1),
                       .tentative = true});
    }
    engine_.start(feeds);
    collect(taken);
  }
  collect(taken);

  for (const Order& order : taken)
    if (order.request->shares_prefix && replies_.at(order.id).is_sound) pages_.share(order.id, order.request->prompt);
  std::vector<std::vector<Token>> drafts;
  for (const Order& order : orders) drafts.push_back(replies_.at(order.id).draft);
  return drafts;
}

}  // namespace kgen
