// A tensor as the copy engine sees it, which moves a box of it at a time.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

struct TileSource {
  Value map;
  int box_bytes = 0;
  int box_rows = 0;  ///< Along the second axis.

  static TileSource of(Frame& k, const Expr& address, bool constant, const TensorMap& description) {
    int bytes = description.element == TensorMap::kB8 ? 1 : description.element == TensorMap::kB16 ? 2 : 4;
    for (const TensorMap::Axis& axis : description.axes) bytes *= axis.box;
    return {.map = k.tensor_map(address, constant, description), .box_bytes = bytes, .box_rows = description.axes[1].box};
  }
};

struct TileCopy {
  enum Mode : uint8_t {
    kPlain,
    kOnce,    ///< Nobody will read it again, so it should be the first to leave L2.
    kShared,  ///< All blocks of the cluster want it, and take turns to fetch such boxes for all.
  };

  TileSource source;
  Values at;  ///< The coordinates of the box's first element, innermost first.
  Value to;
  Mode mode = kPlain;
  /// So many boxes, perhaps none, follow one another along the second axis, and in shared memory.
  Value boxes = Value::u32(1);
};

}  // namespace kgen
