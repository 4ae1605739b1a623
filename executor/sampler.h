// Chooses a token from logits, on the host.
#pragma once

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

  /// Whether the card's own pick is the answer.
  bool is_greedy() const { return (temperature == 0 || top_k == 1) && repeat_penalty == 1; }
  void check() const;
};

class Sampler {
 public:
  static constexpr size_t kPenalisedTokens = 64;

  explicit Sampler(const Sampling& settings) : settings_(settings), random_(settings.seed) {}

  /// The penalty, top-k, top-p and min-p come first, in that order, and then the temperature. Changes `logits`.
  Token sample(std::span<float> logits, std::span<const Token> history);

 private:
  Sampling settings_;
  std::mt19937_64 random_;
};

}  // namespace kgen
