// Decodes blocks in thread IR, from global or shared memory.
#pragma once

#include "compiler/kernel/elements.h"
#include "compiler/quant/block_format.h"

namespace kgen {

/// A place in a run of blocks. Each method takes a further, fixed `offset` in elements, which within a block must have
/// no bit in common with the place; all address arithmetic is then done once for each reader. Bytes that two calls both
/// need are loaded twice here and merged by LLVM.
class BlockReader {
 public:
  /// The place is `element`, a multiple of `multiple`, counted from the block at `start`.
  BlockReader(Builder& k, DType type, const Address& start, const Value& element, int multiple);

  const BlockFormat& format() const { return format_; }

  /// The levels of `count` elements, up to 16, four to a word.
  Values levels(int offset, int count) const;
  /// Of the 16 elements at `offset`, the levels that a lane of a tensor-core fragment holds: 2 q, 2 q + 1, 2 q + 8 and
  /// 2 q + 9, where q is its quarter. The place must start a block.
  Value fragment_levels(int offset, const Value& quarter) const;

  struct Affine {
    Value scale;
    Value minimum;  ///< Only if the format has one.
  };
  /// Of `count` consecutive groups.
  std::vector<Affine> affines(int offset, int count = 1) const;

  /// The elements themselves, as f32.
  Values elements(int offset, int count) const;

 private:
  Values words(int block, int offset, const Value& further, int bytes) const;
  Values gather(const Field& field, int block, int unit, int offset, int count) const;
  Values small_integers(const Field& field, int offset, int count) const;
  Value look_up(const Value& codes) const;

  Builder& k_;
  const BlockFormat& format_;
  Address block_;
  Value within_;
};

/// `count` elements as f32, from a column that is a multiple of that.
Values decode_blocks(Builder& k, DType type, const Address& row, const Value& column, int count);

}  // namespace kgen
