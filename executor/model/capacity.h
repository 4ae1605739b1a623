// How much a loaded model has room for.
#pragma once

#include <algorithm>
#include <vector>

#include "formats/model.h"

namespace kgen {

/// A pass that verifies drafts has this many tokens, after padding. Within that range its time grows slowly.
constexpr int64_t kFewestVerified = 4;
constexpr int64_t kMostVerified = 64;
/// A row has no more edits of its logits than this, unless its request has unusual settings.
constexpr int64_t kUsualEdits = 256;
/// A larger batch uses the card well enough with one token for each sequence.
constexpr int64_t kMostSpeculating = 8;

struct Capacity {
  int64_t context = 0;  ///< Tokens of all sequences together.
  int64_t chunk = 0;    ///< Tokens of one pass.
  int64_t sequences = 1;
  int64_t most_sequences = 1;  ///< That the kernels take.
  int64_t vocabulary = 0;
  /// That of each pool of pages. The first is 0, and its pages keep every token, even where no layer needs that.
  std::vector<int64_t> windows = {0};
  bool recurrent = false;
  int64_t checkpoints = 0;  ///< Recurrent states beyond one for each sequence.
  int64_t drafts = 0;       ///< Of one sequence in one pass.

  /// The most sequences of a pass that verifies drafts.
  int64_t speculating() const { return drafts == 0 ? 0 : std::min(sequences, kMostSpeculating); }
  /// The most tokens of such a pass.
  int64_t verified() const {
    const int64_t all = ceil_power_of_two(speculating() * (drafts + 1));
    return drafts == 0 ? 0 : std::min(std::clamp(all, kFewestVerified, kMostVerified), chunk);
  }
  /// The most rows of one pass that are drawn from.
  int64_t drawn_rows() const { return std::max(sequences, verified()); }
  /// The most rows of logits of one pass.
  int64_t rows() const { return std::max<int64_t>(drawn_rows(), 16); }
  /// A packed pass has one more sequence, for the tokens that pad it.
  int64_t packed_sequences() const { return std::min(sequences + 1, most_sequences); }
  /// The most edits of the logits in one pass. Any single row fits, and so do all rows with the usual settings.
  int64_t edits() const { return vocabulary + 1 + drawn_rows() * kUsualEdits; }
  int64_t pool_of(int64_t window) const { return std::ranges::find(windows, window) - windows.begin(); }
  /// Each sequence needs its window, which may begin and end inside a page, and a pass needs its new tokens.
  int64_t pages(int64_t window) const {
    const int64_t all = ceil_div(context, kPageTokens);
    const int64_t each = ceil_div(window, kPageTokens) + 2;
    return window == 0 ? all : std::min(all, sequences * each + ceil_div(chunk, kPageTokens));
  }
  /// The most columns of a page table.
  int64_t table_columns() const { return ceil_power_of_two(pages(0)); }
  int64_t state_slots() const { return recurrent ? sequences + checkpoints : 0; }
};

}  // namespace kgen
