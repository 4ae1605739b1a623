#include "executor/host_sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kgen {
namespace {

/// As `gumbel` in models/nn.kg, over the op `random_bits`.
double gumbel(uint64_t seed, int64_t counter) {
  uint64_t bits = seed + (static_cast<uint64_t>(counter) + 1) * kSeedStep;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  const double uniform = (static_cast<double>((bits ^ bits >> 31) >> 32) + 0.5) * 0x1p-32;
  return -std::log(-std::log1p(-uniform));
}

/// In falling order, and of equals the first comes first.
std::vector<Token> likeliest(const std::vector<float>& logits, int64_t count) {
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  count = std::min(count, std::ssize(order));
  std::ranges::partial_sort(order, order.begin() + count,
                            [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  order.resize(count);
  return order;
}

std::vector<float> edited(const std::vector<float>& logits, const Draw& draw, Token newest) {
  std::vector<float> result = logits;
  for (const Edit& edit : draw.edits) {
    const Token token = edit.token == Edit::kNewest ? newest : edit.token;
    const float count = edit.count + (token == newest ? 1.0F : 0.0F);
    const float biased = logits[token] + edit.bias;
    const float scaled = biased > 0 ? biased / draw.repeat_penalty : biased * draw.repeat_penalty;
    result[token] = count > 0 ? scaled - count * draw.frequency_penalty - draw.presence_penalty : biased;
  }
  return result;
}

Token sample(const std::vector<float>& logits, const Draw& draw, int64_t position) {
  const std::vector<Token> order = likeliest(logits, draw.temperature == 0 ? 1
                                                     : draw.top_k == 0     ? std::ssize(logits)
                                                                           : draw.top_k);
  const auto weight = [&](Token token) { return std::exp(double{logits[token]} - logits[order[0]]); };
  const int64_t first_counter = position * std::ssize(logits);
  const auto score = [&](Token token) {
    return logits[token] + draw.temperature * gumbel(draw.seed, first_counter + token);
  };
  double total = 0;
  for (const Token token : order) total += weight(token);
  Token best = order[0];
  double before = 1;
  for (const Token token : std::span(order).subspan(1)) {
    if ((draw.top_p < 1 && before >= draw.top_p * total) || weight(token) < draw.min_p) break;
    if (score(token) > score(best)) best = token;
    before += weight(token);
  }
  return best;
}

LogProbabilities log_probabilities_of(const std::vector<float>& logits, Token chosen, int alternatives) {
  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  const auto value_of = [&](Token token) { return static_cast<float>(logits[token] - top - std::log(total)); };
  LogProbabilities result{.chosen = value_of(chosen)};
  for (const Token token : likeliest(logits, alternatives))
    result.likeliest.push_back({.token = token, .value = value_of(token)});
  return result;
}

}  // namespace

RowPick draw_on_host(const std::vector<float>& logits, const Draw& draw, Token newest, int64_t position) {
  const Token token = sample(edited(logits, draw, newest), draw, position);
  RowPick pick{.token = token, .logit = logits[token]};
  if (draw.alternatives) pick.log_probabilities = log_probabilities_of(logits, token, *draw.alternatives);
  return pick;
}

}  // namespace kgen
