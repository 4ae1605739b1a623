// The tiles of the wgmma GEMM over block weights.
#pragma once

#include "compiler/schedules/gemm/operands.h"
#include "compiler/tiles/accumulator.h"

namespace kgen {

struct BlockTiles {
  static constexpr int kStep = 256;  ///< Columns of the weights in a stage.
  /// Columns that are decoded at once. Their codes share bytes in some formats.
  static constexpr int kChunk = 128;

  const TokenOrder* order;
  int tokens;
  int slabs = 1;       ///< Of a warpgroup; a group of two matrices has one of each.
  int warpgroups = 2;  ///< Of a team.
  /// Two teams have the same rows, and a chunk of every step each. Their sums meet in shared memory, which is cheaper
  /// than splitting K among blocks.
  int teams = 1;
  int cluster = 1;     ///< The teams of two blocks can do the same, with half of the steps each.
  bool splits = true;  ///< K may be split among blocks, whose sums a second launch adds.

  int consumers() const { return warpgroups * teams; }
  int slab_rows() const { return kSlab * warpgroups; }
  int slabs_of(const Group& group) const { return group.anchors.size() == 1 ? slabs : 1; }
  /// In a plain product, only the tiles of 128 tokens serve more tokens than they hold.
  Expr across(const Products& p) const { return tokens < 128 && !p.grouped ? 1 : order->tiles(tokens); }
  Expr count(const Products& p, const Group& group, const Matrix& matrix) const {
    return ceil_div(Expr(matrix.outputs), slab_rows() * slabs_of(group)) * across(p);
  }
  Expr count(const Products& p) const {
    Expr total = 0;
    p.for_each_group([&](const Group& group, size_t first) { total = total + count(p, group, p.matrices[first]); });
    return total;
  }
};

void build_block_gemm(const Case& c, const Products& p, const Operands& operands, const BlockTiles& t);

}  // namespace kgen
