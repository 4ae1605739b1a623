// How a request's tokens are drawn. The steps have llama.cpp's order and meaning: the biases, the penalties, top-k,
// top-p, min-p, and then the temperature.
#pragma once

#include <functional>
#include <map>

#include "executor/token.h"
#include "formats/model.h"

namespace kgen {

/// A bias is a number within this of 0, or minus infinity for a token that is never drawn.
constexpr double kLargestBias = 1e6;

struct Sampling {
  double temperature = 0.8;  ///< 0 takes the likeliest token.
  int64_t top_k = 40;        ///< 0 keeps all.
  double top_p = 0.95;
  double min_p = 0.05;
  double repeat_penalty = 1;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  int64_t penalised_tokens = 64;  ///< The penalties count the last so many, the prompt's too. -1 is all.
  std::map<Token, float> biases;  ///< Each is added to its token's logit.
  uint64_t seed = 0;

  /// Whether the largest logit wins, once the biases and the penalties are applied.
  bool is_greedy() const { return temperature == 0 || top_k == 1; }
  bool has_penalties() const {
    return penalised_tokens != 0 && (repeat_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0);
  }
  void check(int64_t vocabulary) const;

  /// These defaults, under what the file recommends in 'general.sampling'. Warns of what kgen cannot follow.
  static Sampling for_model(const GgufFiles& files, const std::function<void(const std::string&)>& warn);
};

}  // namespace kgen
