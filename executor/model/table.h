// The shape of a pass, the table from which its kernels read the batch, and the record in which they leave their picks.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string_view>
#include <vector>

#include "executor/token.h"
#include "formats/model.h"

namespace kgen {

/// All that a pass's kernel calls depend on. The rest is read on the device, from the pass's table. The counts include
/// the padding that lets passes of nearly the same size share a graph.
struct PassShape {
  bool packed = false;  ///< Otherwise each sequence has one token.
  int64_t tokens = 0;
  int64_t sequences = 0;
  int64_t pages = 0;  ///< Columns of each page table.

  // The rest matters only to the stages after the layers.
  int64_t rows = 0;  ///< That get logits.
  int64_t edits = 0;
  bool draws = false;     ///< Otherwise all rows are greedy.
  bool ranks = false;     ///< Whether a row wants log-probabilities.
  bool verifies = false;  ///< Whether a sequence has drafts. Every token then has a row.
  int parity = 0;  ///< Which of two records takes the picks, so that the host reads one while the card fills the other.

  /// Such a pass leaves the next one's table on the card.
  bool is_decode() const { return !packed && rows == sequences; }
  /// Whether its graph has the stages after the layers too.
  bool is_replayed_whole() const { return is_decode() || verifies; }
  PassShape without_rows() const {
    return {.packed = packed, .tokens = tokens, .sequences = sequences, .pages = pages};
  }

  auto operator<=>(const PassShape&) const = default;
};

/// Where each list of the table starts, in words of 32 bits. Those of the layers come first, so that their places do
/// not depend on the rows.
class TableLayout {
 public:
  TableLayout(const PassShape& shape, int64_t pools);

  /// By its name in `fields`. Every pool of pages has its own slots and its own page table.
  std::optional<int64_t> find(std::string_view field, int64_t pool = 0) const;
  /// The first so many words go up by one from token to token.
  int64_t counters() const { return counters_; }
  int64_t size() const { return size_; }

 private:
  struct List {
    std::string_view field;
    int64_t pool;
    int64_t start;
  };

  std::vector<List> lists_;
  int64_t counters_ = 0;
  int64_t size_ = 0;
};

struct PickRecord {
  std::array<Token, kMostSequences> best;
  std::array<float, kMostSequences> best_logits;
  std::array<int32_t, kMostSequences> accepted;  ///< Only a pass that verifies fills this.
  // Only a pass that ranks fills the rest. A row has `alternatives_of` the vocabulary in the last two.
  std::array<float, kMostSequences> best_values;
  std::array<Token, size_t{kMostSequences} * kMostAlternatives> likeliest;
  std::array<float, size_t{kMostSequences} * kMostAlternatives> likeliest_values;

  /// The first so many bytes hold all that the pass has filled.
  static int64_t filled_bytes(const PassShape& shape);
  /// In bytes, by its name in `fields`.
  static std::optional<int64_t> find(std::string_view field);
};

}  // namespace kgen
