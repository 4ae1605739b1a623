// Tiles in shared memory, and the tensor cores that multiply them.
//
// In a fragment of sums, register 4 j + 2 h + e of a lane is row lane / 4 + 8 h and column 8 j + 2 (lane % 4) + e of
// its warp's 16 rows. That holds for mma and wgmma alike.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

constexpr int kUnit = 16;    ///< Bytes that move together.
constexpr int kPanel = 128;  ///< Bytes of a row within which units are swizzled.
constexpr int kWarpgroup = 128;

/// Rows whose units are swizzled, so that the same unit of eight rows lies in different banks. A row is 64 bytes, or
/// else cut into panels, which follow one another as tile copies write them and wgmma reads them.
struct TileLayout {
  int rows;
  int row_bytes;

  int panels() const { return static_cast<int>(ceil_div(row_bytes, kPanel)); }
  int bytes() const { return rows * (row_bytes == 64 ? 64 : panels() * kPanel); }
  Value at(const Value& row, const Value& unit) const {
    if (row_bytes == 64) return row * 64 + (unit ^ row / 2 % 4) * kUnit;
    return unit / 8 * (rows * kPanel) + row * kPanel + (unit % 8 ^ row % 8) * kUnit;
  }
};

/// Where fragments of operands and of sums lie.
inline Value fragment_row(Builder& k, int half) { return k.lane() / 4 + 8 * half; }
inline Value quarter(Builder& k) { return k.lane() % 4; }

/// Four 8 × 8 matrices of 16-bit elements. Lanes 8 i to 8 i + 7 give the rows of the i-th.
Values load_matrices(Builder& k, const Value& address, bool transposed = false);

/// sums[first..first + 3] += a × b, for 16 rows, 8 columns and 32 bytes along K, by what the target has. f32 is TF32.
void multiply_add(Frame& k, DType type, const Values& a, const Values& b, Vars& sums, int first);

/// The thread's warp, in a form that the assembler knows to be the same in all lanes.
inline Value uniform_warp(Builder& k) { return k.shuffle("from", k.warp(), 0); }

/// Runs `produce` in the warps after the first `consumers` warpgroups, and `consume` in those. With
/// `consumer_registers` the producers are a whole warpgroup, and give up their registers.
void split_roles(Frame& k, const Value& warp, int consumers, int consumer_registers, const Builder::Body& produce,
                 const Builder::Body& consume);

/// How wgmma names a place in a tile.
class Descriptor {
 public:
  /// `panel_bytes` matters only for a transposed operand.
  Descriptor(Builder& k, const Value& tile, int panel_bytes = kUnit);
  Value plus(int bytes) const { return low_ + bytes / kUnit; }

 private:
  Value low_;
};

/// 64 rows of sums of one warpgroup. From `add` until `settle`, after a wait, they are the tensor cores'.
class Accumulator {
 public:
  Accumulator(Builder& k, DType type, int columns);

  /// `a` is a descriptor or four registers. Without `keep`, the old sums are dropped.
  void add(const Values& a, const Value& b, bool keep = true, bool transposed = false);
  /// Also comes between a change to the sums and the next fence.
  Vars& settle();

 private:
  Builder& k_;
  DType type_;
  Vars sums_;
};

/// Makes sure that registers are computed before the next fence.
Values pinned(Builder& k, Values values);

}  // namespace kgen
