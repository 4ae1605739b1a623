// The log-probabilities of a choice's tokens, in the forms of the two endpoints.
#pragma once

#include "tools/serve/served_model.h"

namespace kgen {

class ScoredTokens {
 public:
  bool empty() const { return tokens_.empty(); }
  void add(Token token, LogProbabilities scores) { tokens_.push_back({.token = token, .scores = std::move(scores)}); }
  /// The field `logprobs`, for those that were added since the last call.
  Json take(Endpoint endpoint, const ServedModel& model);

 private:
  struct Scored {
    Token token;
    LogProbabilities scores;
  };

  Json for_chat(const ServedModel& model) const;
  Json for_completion(const ServedModel& model);

  std::vector<Scored> tokens_;
  int64_t characters_ = 0;  ///< Of the tokens that have been taken.
};

}  // namespace kgen
