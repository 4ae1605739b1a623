// How one row of logits becomes a token, in the form that the kernels of models/passes.kg take.
#pragma once

#include <span>

#include "executor/request.h"

namespace kgen {

/// What SplitMix64, and so the op `random_bits`, adds to its seed for each step of its counter.
constexpr uint64_t kSeedStep = 0x9e3779b97f4a7c15;

/// A token whose logit gets a bias or a penalty.
struct Edit {
  /// The row's newest token, which the host may not have seen. A later edit of the same token replaces this one.
  static constexpr Token kNewest = -1;

  Token token;
  float count;  ///< In the penalties' window, without the newest token.
  float bias;
};

/// The defaults take the largest logit.
struct Draw {
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::vector<Edit> edits;
  std::optional<int> alternatives;  ///< As in Request.

  bool is_plain() const { return temperature == 0 && edits.empty() && !alternatives; }
};

/// `earlier` and then `later` have the sequence's tokens before its newest.
Draw draw_for(const Request& request, std::span<const Token> earlier, std::span<const Token> later = {});

struct RowPick {
  Token token;
  float logit;  ///< If any logit of the row is not finite, this is one of them.
  std::optional<LogProbabilities> log_probabilities;
  /// How many drafts in a run were drawn by this row and those after it. So many of the later rows count too.
  int64_t accepted = 0;
};

}  // namespace kgen
