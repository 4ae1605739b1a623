// A tensor as the copy engine sees it, which moves a box of it at a time.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

struct TileSource {
  Value map;
  Value box_bytes;

  static TileSource of(Frame& k, const Expr& address, bool constant, const TensorMap& description) {
    int bytes = description.element == TensorMap::kB8 ? 1 : description.element == TensorMap::kB16 ? 2 : 4;
    for (const TensorMap::Axis& axis : description.axes) bytes *= axis.box;
    return {.map = k.tensor_map(address, constant, description), .box_bytes = Value::u32(bytes)};
  }

  /// This source where `condition` holds, and `other` elsewhere.
  TileSource or_else(const Value& condition, const TileSource& other) const {
    return {.map = select(condition, map, other.map), .box_bytes = select(condition, box_bytes, other.box_bytes)};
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
  Value active = true;
};

}  // namespace kgen
