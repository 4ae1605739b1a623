// The shapes of the dense wgmma GEMM's tiles, and the choice among them.
#pragma once

#include "compiler/schedules/gemm/operands.h"
#include "compiler/tiles/accumulator.h"

namespace kgen {

/// wgmma takes rows in slabs of 64, and columns in almost any number. The tokens are usually its rows. In a swapped
/// tile they are its columns, so that a count such as 16 or 200 wastes little.
struct WgmmaTiles {
  int tokens;
  int columns;  ///< Of each matrix.
  int matrices = 1;
  bool swapped = false;
  int cluster = 1;
  bool shares_input = false;  ///< A cluster's blocks have the same tokens, and not the same columns.
  bool splits = false;        ///< K may be split for the tiles of a last wave that is thin.
  /// The workspace of a block that splits. It is the same for all of a product's tiles, so that they share one slot.
  int reserved_sums = 0;

  int sums() const { return tokens * columns * matrices; }
  int slabs() const { return (swapped ? columns * matrices : tokens) / kSlab; }
  int warpgroups() const {
    const int own = (swapped ? columns : tokens) / kSlab;
    return own == 4 ? 2 : own;
  }
  int cluster_tokens() const { return tokens * (shares_input ? 1 : cluster); }
  int cluster_columns() const { return columns * (shares_input ? cluster : 1); }
  /// Of one product.
  int width() const { return swapped ? tokens : columns * matrices; }
  /// A stage holds 128 bytes of each of its rows: the tokens', and then each matrix's.
  TileLayout stage() const { return {.rows = tokens + columns * matrices, .row_bytes = kPanel}; }
};

void build_wgmma_gemm(const Case& c, const Products& p, const Operands& operands, const WgmmaTiles& t);

struct GemmSize {
  int64_t tokens, outputs, depth;
};

/// What a GEMM of 16-bit operands takes on an H100, in microseconds, to within some 5%.
double estimate_microseconds(const WgmmaTiles& t, const GemmSize& size);

}  // namespace kgen
