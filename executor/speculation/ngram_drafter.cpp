#include "executor/speculation/ngram_drafter.h"

namespace kgen {
namespace {

/// A pass that verifies takes up to twice the time of a plain one, and cannot run ahead. With this many hits it pays.
constexpr int64_t kPayingHits = 2;
constexpr int64_t kShortestMatch = 4;
constexpr int64_t kLongestMatch = 32;
constexpr int64_t kShortestDraft = 7;

}  // namespace

int64_t NgramDrafter::offer(RequestId id, const Request& request, int64_t size) {
  Reply& reply = replies_[id];
  reply.index.extend(request.prompt);
  const int64_t unseen = size - std::ssize(request.prompt);
  return reply.index.matched() + unseen >= reply.needed ? reply.length : 0;
}

std::vector<std::vector<Token>> NgramDrafter::draft(std::span<const Order> orders) {
  std::vector<std::vector<Token>> drafts;
  for (const Order& order : orders)
    drafts.push_back(replies_.at(order.id).index.guess(order.request->prompt, order.count));
  return drafts;
}

/// The lengths are one short of a power of two, so that no pass is padded.
void NgramDrafter::learn(RequestId id, const DraftCounts& counts) {
  Reply& reply = replies_.at(id);
  const bool all_hit = counts.accepted == counts.drafted;
  const bool has_paid = all_hit || counts.accepted >= kPayingHits;
  reply.needed = std::clamp(has_paid ? reply.needed / 2 : reply.needed * 2, kShortestMatch, kLongestMatch);
  if (all_hit) reply.length = std::min(2 * reply.length + 1, most_);
  if (!has_paid) reply.length = std::max(reply.length / 2, kShortestDraft);
}

}  // namespace kgen
