#include "executor/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace kgen {

void Sampling::check() const {
  const auto within = [](const char* name, double value, double lowest, double highest) {
    if (!(value >= lowest && value <= highest))
      refuse("{} is {}. Give a number from {} to {}", name, value, lowest, highest);
  };
  within("the temperature", temperature, 0, 100);
  within("top_k", static_cast<double>(top_k), 0, INT32_MAX);
  within("top_p", top_p, 0, 1);
  within("min_p", min_p, 0, 1);
  within("the repeat penalty", repeat_penalty, 0.01, 100);
}

Sampling Sampling::for_model(const GgufFiles& files, const std::function<void(const std::string&)>& warn) {
  const auto key = [](const char* name) { return strf("general.sampling.{}", name); };
  Sampling s;
  // As in llama.cpp, a setting past the end of its range turns that step off.
  s.temperature = std::clamp(files.real(key("temp"), s.temperature), 0.0, 100.0);
  s.top_k = std::max<int64_t>(files.integer(key("top_k"), INT32_MIN, INT32_MAX, s.top_k), 0);
  s.top_p = std::clamp(files.real(key("top_p"), s.top_p), 0.0, 1.0);
  s.min_p = std::clamp(files.real(key("min_p"), s.min_p), 0.0, 1.0);
  s.repeat_penalty = std::clamp(files.positive(key("penalty_repeat"), s.repeat_penalty), 0.01, 100.0);
  s.penalised_tokens = files.integer(key("penalty_last_n"), -1, INT32_MAX, s.penalised_tokens);
  for (const char* name : {"mirostat", "xtc_probability"})
    if (files.real(key(name), 0) != 0) warn(strf("{} recommends '{}', which kgen lacks", files.name(), key(name)));
  if (files.has(key("sequence")))
    warn(strf("{} recommends '{}', and kgen keeps its own order of samplers", files.name(), key("sequence")));
  return s;
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history) {
  const std::span recent = history.last(std::min<size_t>(history.size(), settings_.penalised_tokens));
  const auto penalty = static_cast<float>(settings_.repeat_penalty);
  for (const Token token : std::set(recent.begin(), recent.end()))
    logits[token] *= logits[token] > 0 ? 1 / penalty : penalty;

  const size_t kept = settings_.temperature == 0 ? 1
                      : settings_.top_k == 0     ? logits.size()
                                                 : std::min<size_t>(settings_.top_k, logits.size());
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + static_cast<ptrdiff_t>(kept),
                            [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  if (kept == 1) return order[0];

  const auto weight = [&](size_t rank, double temperature) {
    return std::exp((double{logits[order[rank]]} - logits[order[0]]) / temperature);
  };
  double all = 0;
  for (size_t rank = 0; rank < kept; rank++) all += weight(rank, 1);
  std::vector<double> running = {1};
  for (double mass = 1;
       running.size() < kept && mass < settings_.top_p * all && weight(running.size(), 1) >= settings_.min_p;) {
    mass += weight(running.size(), 1);
    running.push_back(running.back() + weight(running.size(), settings_.temperature));
  }
  // Not a standard distribution, whose results differ between libraries.
  const double point = static_cast<double>(random_() >> 11) * 0x1p-53 * running.back();
  return order[std::min<size_t>(std::ranges::upper_bound(running, point) - running.begin(), running.size() - 1)];
}

}  // namespace kgen
