// A launch that prepares the input of products row by row, and runs its prologue.
//
// A block takes a row. A power of two brings the row's largest element to 2^14, so that f16 neither overflows nor
// loses small ones. The row's factor undoes that, and holds the input's own scale.
#pragma once

#include "compiler/schedules/gemm/token_order.h"

namespace kgen {

struct RowPacking {
  int width;     ///< The most elements that a thread gets at once.
  Expr length;   ///< That each row is padded to with zeros. Whole warps call `write` if it is a multiple of 32 widths.
  Expr factors;  ///< Where those go, an f32 for each row.
  /// Gets a place in the packed matrix, and the scaled elements there.
  std::function<void(Frame&, const Index&, const Values&)> write;
};

void pack_rows(const Case& c, const Products& p, const TokenOrder& order, const RowPacking& packing);

}  // namespace kgen
