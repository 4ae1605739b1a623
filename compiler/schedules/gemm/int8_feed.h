// The int8 GEMM's shared memory, and the copies that fill it. Weights arrive as they lie, a step at a time: a block of
// each row, or as many as make a chunk. The input has buffers of its own, which for many tokens hold only a chunk.
#pragma once

#include "compiler/schedules/gemm/int8_product.h"
#include "compiler/schedules/gemm/quantised_input.h"
#include "compiler/tiles/stager.h"

namespace kgen {

struct Int8Tiles {
  /// A tile has two slabs of rows: both of one matrix, or one of each of two.
  static constexpr int kSlabRows = 64;
  static constexpr int kRowWarps = kSlabRows / kWarpRows;

  int tokens;
  int token_warps;
  /// With two, the next step arrives by cp.async during the products. Without cp.async it waits in registers.
  int buffers;

  int threads() const { return kRowWarps * token_warps * kWarpSize; }
};

/// The sizes for one group of products.
struct Int8Layout {
  Int8Layout(const Case& c, const Products& p, const Int8Tiles& t);

  struct Slab {
    Matrix matrix;
    int first_row;  ///< Within the tile.
    int step_bytes;
    int alignment;  ///< Of a step of a row. A copy starts at the unit that holds its first byte.
    int units;      ///< That cover a step.
    int offset;     ///< In a buffer of weights.

    /// An odd number of units, so that the rows of a fragment lie in different banks.
    int pitch() const { return (units | 1) * kUnit; }
  };

  int rows() const { return slabs[1].first_row + Int8Tiles::kSlabRows; }
  int chunk_bytes() const;
  int input_bytes() const { return input_chunks * chunk_bytes(); }
  int bytes() const { return tiles.buffers * (weight_bytes + input_bytes()); }

  Int8Tiles tiles;
  std::vector<Slab> slabs;
  int step = QuantisedInput::kChunk;  ///< Columns.
  int input_chunks;                   ///< In a buffer.
  int weight_bytes = 0;               ///< Of a buffer.
  bool has_totals = false;
};

class Int8Feed {
 public:
  /// For the tile whose first column of the result is `column`. Its buffers are at `memory`.
  Int8Feed(Frame& k, const Products& p, const Int8Layout& layout, const QuantisedInput& input, const TokenOrder& order,
           const TokenTile& tokens, const Value& column, int memory);

  void fetch_weights(Stager& stager, const Value& step, const Value& wanted) const;
  /// A buffer's worth, from a chunk that starts one.
  void fetch_input(Stager& stager, const Value& chunk, const Value& wanted) const;

  /// What the calling warp multiplies. A lane's two rows are neighbours in the matrix.
  std::vector<WeightRows> weights(const StagedGrids& grids, const Value& step) const;
  TokenChunk tokens(const Value& step, int chunk_of_step) const;

 private:
  Value weight_buffer(const Value& step) const;
  Value chunk_at(const Value& chunk) const;
  /// The start of a step of the row that lies at a place of a slab.
  Address source(const Int8Layout::Slab& slab, const Value& place, const Value& step) const;
  void fetch_run(Stager& stager, const Value& to, const Address& from, int pitch, const Value& wanted) const;

  Frame& k_;
  const Products& p_;
  const Int8Layout& layout_;
  const QuantisedInput& input_;
  TokenTile tokens_;
  Value input_row_;
  Value column_;
  int memory_;
};

}  // namespace kgen
