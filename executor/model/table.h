// The shape of a pass, and the table of i32 from which its kernels read the batch.
#pragma once

#include <compare>
#include <cstdint>

namespace kgen {

/// All that a pass's kernel calls depend on. The rest is read on the device, from the pass's table.
struct PassShape {
  bool decode = false;  ///< One token of each sequence, taken from the other parity's picks.
  int64_t tokens = 0;
  int64_t sequences = 0;
  int64_t pages = 0;  ///< Columns of each page table.
  int64_t rows = 0;   ///< That get logits.
  /// Which of two places takes the picks, so that the host reads one while the card fills the other. It also says which
  /// of two lists has the slots that recurrent states go to, so that the table stays the same while they alternate.
  int parity = 0;

  auto operator<=>(const PassShape&) const = default;
};

/// Where each list starts. Every pool of pages has its own slots and its own page table.
class TableLayout {
 public:
  TableLayout(const PassShape& shape, int64_t pools) : shape_(shape), pools_(pools) {}

  static int64_t positions() { return 0; }
  int64_t slots(int64_t pool) const { return shape_.tokens * (1 + pool); }
  int64_t lengths() const { return slots(pools_); }
  /// The lists above go up by one from token to token, and this is their size.
  int64_t counters() const { return lengths() + shape_.sequences; }
  int64_t starts() const { return counters(); }
  int64_t from() const { return starts() + shape_.sequences * (1 + shape_.parity); }
  int64_t to() const { return starts() + shape_.sequences * (2 - shape_.parity); }
  int64_t rows() const { return starts() + shape_.sequences * 3; }
  int64_t row_starts() const { return rows() + shape_.rows; }
  int64_t pages(int64_t pool) const { return row_starts() + shape_.rows + pool * shape_.sequences * shape_.pages; }
  int64_t ids() const { return pages(pools_); }
  int64_t size() const { return ids() + (shape_.decode ? 0 : shape_.tokens); }

 private:
  PassShape shape_;
  int64_t pools_;
};

}  // namespace kgen
