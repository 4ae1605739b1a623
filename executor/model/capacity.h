// How much a loaded model has room for.
#pragma once

#include <algorithm>
#include <vector>

#include "formats/model.h"

namespace kgen {

/// A windowed cache keeps this many tokens before its window, so that decode passes that ran ahead can be taken back.
constexpr int64_t kTokensToUndo = 2;

struct Capacity {
  int64_t context = 0;  ///< Tokens of all sequences together.
  int64_t chunk = 0;    ///< Tokens of one pass.
  int64_t sequences = 1;
  /// That of each pool of pages. The first is 0, and its pages keep every token, even where no layer needs that.
  std::vector<int64_t> windows = {0};
  bool recurrent = false;

  /// The most rows of logits of one pass.
  int64_t rows() const { return std::max<int64_t>(sequences, 16); }
  int64_t pool_of(int64_t window) const { return std::ranges::find(windows, window) - windows.begin(); }
  /// Each sequence needs its window, which may begin and end inside a page, and a pass needs its new tokens.
  int64_t pages(int64_t window) const {
    const int64_t all = ceil_div(context, kPageTokens);
    const int64_t each = ceil_div(window + kTokensToUndo, kPageTokens) + 2;
    return window == 0 ? all : std::min(all, sequences * each + ceil_div(chunk, kPageTokens));
  }
  /// With the spare one, a pass of one sequence can leave its old state as it is.
  int64_t state_slots() const { return recurrent ? sequences + 1 : 0; }
};

}  // namespace kgen
