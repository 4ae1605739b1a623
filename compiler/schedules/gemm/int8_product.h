// The heart of the int8 GEMM: a warp multiplies two runs of 16 rows of block weights with a chunk of its tokens.
//
// Levels go to the tensor cores as they are, and each group's sums are then scaled. No conversion is needed for that,
// since a sum that starts from the bits of 1.5 × 2^23 is that float plus the sum. Minimums take one f16 product.
#pragma once

#include "compiler/quant/block_reader.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {

struct WeightRows {
  Blocks blocks;
  std::array<Address, 2> halves;  ///< A lane's two rows in shared memory, each from the start of a block.
};

/// A warp's tokens in shared memory, as QuantisedInput lays them out.
struct TokenChunk {
  Value records;
  Value totals;
  int offset;   ///< Of its first column, from where the rows of weights start.
  Value valid;  ///< Weights from this column on are another row's. It is a constant if there are none.
};

/// What the integer sums start from. It is made once, before the loop.
Values starting_sums(Frame& k);

/// sums[i] += rows[i] × tokens. `at_half` runs before each half of the chunk, and gets its number.
void add_chunk(Frame& k, const Values& start, const std::vector<WeightRows>& rows, const TokenChunk& tokens,
               std::vector<RegisterTile>& sums, const std::function<void(const Value&)>& at_half);

}  // namespace kgen
