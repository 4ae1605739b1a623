// Turns the entries of a codebook into signed levels.
#pragma once

#include <map>

#include "compiler/quant/block_format.h"
#include "ir/thread/builder.h"

namespace kgen {

/// A block format as one GPU function decodes it.
struct Blocks {
  const BlockFormat& format;
  std::optional<int> staged_grid = {};  ///< In shared memory. Without it, entries come from global memory.
};

/// The lanes of a warp look up unrelated entries, which shared memory serves several times as fast as L1 does.
class StagedGrids {
 public:
  /// The whole block calls it. It ends with a barrier if any of the types has a codebook.
  StagedGrids(Builder& k, const std::vector<DType>& types);
  static int bytes(const std::vector<DType>& types);

  Blocks blocks(DType type) const;

 private:
  std::map<const Grid*, int> addresses_;
};

/// Four levels of an entry. `signs` is the item of their eight elements, and `first` is 0 or 4 within those.
Value codebook_levels(Builder& k, const Blocks& blocks, const Value& index, const Value& signs, const Value& first);

}  // namespace kgen
