// The producers of the wgmma GEMM over block weights: a ring and a warp for each operand.
//
// The weights' bytes arrive by tile copies. A row need not start on 16 bytes, as a copy must, so the map's rows are
// each `period` rows of the matrix, and each residue gets a copy and a box of its own. A lane's two rows are
// neighbours, and so lie in neighbouring boxes.
#pragma once

#include "compiler/schedules/gemm/block_tiles.h"
#include "compiler/schedules/gemm/fragment_decoder.h"
#include "compiler/tiles/ring.h"

namespace kgen {

/// How one matrix lies in a stage.
struct Boxes {
  Boxes(const Case& c, const Products& p, const Matrix& matrix);
  /// For each matrix. Those of one group share the longest of their periods.
  static std::vector<Boxes> of(const Case& c, const Products& p);

  int step_bytes;
  int period;
  int alignment;  ///< Of a step of a row.
  int pitch;      ///< An odd number of units, so that the rows of a fragment lie in different banks.
};

/// What a block works on.
struct BlockWork {
  struct Slab {
    size_t matrix;
    int index;   ///< Among that matrix's.
    int offset;  ///< Of that matrix in a stage.
  };

  size_t group;
  std::vector<Slab> slabs;  ///< Of a warpgroup.
  int rows;                 ///< Of each matrix.
  TokenTile tokens;
  Value row, split, first_step, end_step;
};

class BlockFeed {
 public:
  /// The whole block constructs it. The rings take the shared memory that is left.
  BlockFeed(Frame& k, const Products& p, const Operands& operands, const BlockTiles& t);

  /// For a group whose matrices start at `first`.
  std::vector<BlockWork::Slab> slabs_of(const Group& group, size_t first) const;

  void fetch_weights(const BlockWork& work);
  void fetch_input(const BlockWork& work);

  /// The consumers' side. A stage of the input is a chunk, or a whole step where there are teams.
  Ring& weights() { return *weights_; }
  SharedTile acquire_input() { return {.address = input_->acquire(), .layout = input_layout_}; }
  void release_input() { input_->release(); }

  /// The first of a lane's two rows within the tile. `warp` counts within the team.
  Value own_row(const Value& warp, const BlockWork::Slab& slab) const;
  FragmentDecoder decoder(const Value& warp, const BlockWork::Slab& slab, const Value& stage, const Value& step) const;

 private:
  Expr row_bytes(size_t m) const { return bytes_of(p_.matrices[m].type, {p_.depth}); }
  /// Where a step of a residue starts in the map's row.
  Value start_of(size_t m, const Value& residue, const Value& step) const;
  TileSource weight_source(size_t m, int rows) const;
  void make_rings(int weight_bytes);

  Frame& k_;
  const Products& p_;
  const Operands& operands_;
  BlockTiles t_;
  std::vector<Boxes> boxes_;
  StagedGrids grids_;
  TileLayout input_layout_;
  TileSource input_source_;
  std::vector<TileSource> weight_sources_;
  std::optional<Ring> input_, weights_;
};

}  // namespace kgen
