// The frequencies of rotary embeddings, by the keys and the tensors that GGUF has for them.
#pragma once

#include "formats/model.h"

namespace kgen {

struct RopeRecipe {
  int64_t dims = 0;      ///< Of a head that turn.
  std::string base_key;  ///< Without the architecture's name.
  double base = 0;       ///< Where the file lacks that key.
  bool scaled = false;   ///< Whether the file's scaling and its factors apply.

  auto operator<=>(const RopeRecipe&) const = default;
};

struct RopeTable {
  std::vector<double> divisors;  ///< Pair i turns by position / divisors[i].
  double gain = 1;               ///< Of the dimensions that turn, in both queries and keys.
};

constexpr std::string_view kRopeFactors = "rope_freqs.weight";
constexpr std::string_view kLongRopeFactors = "rope_factors_long.weight";
constexpr std::string_view kShortRopeFactors = "rope_factors_short.weight";

/// LongRoPE has other factors once `context` is past the length that the model was first trained on.
RopeTable rope_table(const Model& model, const RopeRecipe& recipe, int64_t context);

}  // namespace kgen
