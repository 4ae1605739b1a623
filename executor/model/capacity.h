// How much a loaded model has room for.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "formats/model.h"

namespace kgen {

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

  /// The most rows of logits of one pass.
  int64_t rows() const { return std::max<int64_t>(sequences, 16); }
  /// A packed pass has one more sequence, for the tokens that pad it.
  int64_t packed_sequences() const { return std::min(sequences + 1, most_sequences); }
  /// The most edits of the logits in one pass. Any single row fits, and so do all rows with the usual settings.
  int64_t edits() const { return vocabulary + 1 + sequences * 256; }
  int64_t pool_of(int64_t window) const { return std::ranges::find(windows, window) - windows.begin(); }
  /// Each sequence needs its window, which may begin and end inside a page, and a pass needs its new tokens.
  int64_t pages(int64_t window) const {
    const int64_t all = ceil_div(context, kPageTokens);
    const int64_t each = ceil_div(window, kPageTokens) + 2;
    return window == 0 ? all : std::min(all, sequences * each + ceil_div(chunk, kPageTokens));
  }
  /// The most columns of a page table.
  int64_t table_columns() const { return static_cast<int64_t>(std::bit_ceil<uint64_t>(pages(0))); }
  int64_t state_slots() const { return recurrent ? sequences + checkpoints : 0; }
};

}  // namespace kgen
