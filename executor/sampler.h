// Chooses a token from logits, on the host.
#pragma once

#include <functional>
#include <random>

#include "executor/pages.h"

namespace kgen {

struct Sampling {
  double temperature = 0.8;  ///< 0 takes the likeliest token.
  int64_t top_k = 40;        ///< 0 keeps all.
  double top_p = 0.95;
  double min_p = 0.05;
  double repeat_penalty = 1;
  uint64_t seed = 0;
  int64_t penalised_tokens = 64;  ///< The last so many; -1 is all.

  /// Whether the card's own pick is the answer.
  bool is_greedy() const { return (temperature == 0 || top_k == 1) && repeat_penalty == 1; }
  void check() const;

  /// These defaults, under what the file recommends in 'general.sampling'. Warns of what kgen cannot follow.
  static Sampling for_model(const GgufFiles& files, const std::function<void(const std::string&)>& warn);
};

class Sampler {
 public:
  explicit Sampler(const Sampling& settings) : settings_(settings), random_(settings.seed) {}

  /// The penalty, top-k, top-p and min-p come first, in that order, and then the temperature. Changes `logits`.
  Token sample(std::span<float> logits, std::span<const Token> history);

 private:
  Sampling settings_;
  std::mt19937_64 random_;
};

}  // namespace kgen
