// The order in which a GEMM takes its tiles. It goes down a band of them before it moves across, so that the blocks at
// work share few rows and columns, and find those in L2. Only the first band may be short. With bands of 2:
//
//   0 1 2
//   3 5 7
//   4 6 8
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

struct TileOrder {
  Expr down;
  Expr across;
  Expr band;

  Expr count() const { return down * across; }

  /// In tiles.
  Index place(Frame& k, const Value& tile) const {
    const Value first_height = k.narrow((down - 1) % band + 1);
    const Value in_first = first_height * k.narrow(across);
    const Value is_first = tile < in_first;
    const Value height = select(is_first, first_height, k.narrow(band));
    const Value counted = select(is_first, tile, tile - in_first);
    const Value column = counted / height;
    return {.row = select(is_first, 0, first_height) + column / k.narrow(across) * height + counted % height,
            .column = column % k.narrow(across)};
  }
};

}  // namespace kgen
