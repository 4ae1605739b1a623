// Decodes blocks in thread IR, from global or shared memory.
#pragma once

#include <array>

#include "compiler/kernel/elements.h"
#include "compiler/quant/codebook.h"

namespace kgen {

/// A place in a run of blocks. Each method takes a further, fixed `offset` in elements, which within a block must have
/// no bit in common with the place; all address arithmetic is then done once for each reader. Bytes that two calls both
/// need are loaded twice here and merged by LLVM.
class BlockReader {
 public:
  /// The place is `element`, a multiple of `multiple`, counted from the block at `start`.
  BlockReader(Builder& k, const Blocks& blocks, const Address& start, const Value& element, int multiple);

  /// The levels of `count` elements, up to 16, four to a word.
  Values levels(int offset, int count) const;
  /// The same less their zero, as signed bytes.
  Values centred_levels(int offset, int count) const;
  /// For each half of the 32 elements at `offset`, the levels that a lane of a 16-bit tensor-core fragment holds: 2 q,
  /// 2 q + 1, 2 q + 8 and 2 q + 9, where q is its quarter. The place must start a block. Whole warps call it.
  std::array<Value, 2> fragment_levels(int offset) const;

  /// Four levels of a table, as two words of magnitudes, of which one has a zero for each level.
  struct Magnitudes {
    Value positive;
    Value negative;
  };
  /// The whole group at `offset` of a format with a table, in the cheapest form. Elements come in the order of their
  /// nibbles: one of the group's first half, the same of its second half, and so on.
  std::vector<Magnitudes> group_magnitudes(int offset) const;

  struct Affine {
    Value scale;
    Value minimum;  ///< Only if the format has one.
  };
  /// Of `count` consecutive groups.
  std::vector<Affine> affines(int offset, int count = 1) const;

  /// The elements themselves, as f32.
  Values elements(int offset, int count) const;

 private:
  static constexpr int64_t kEachByte = 0x01010101;

  Values words(int block, int offset, const Value& further, int bytes) const;
  Values gather(const Field& field, int offset, int unit, int count) const;
  Value unpack(const Packed& packed, int offset, int unit) const;
  Values small_integers(const Field& field, int offset, int count) const;
  Value block_scale(int block) const;
  Values group_scales(int offset, int count) const;

  Magnitudes look_up(const Value& codes, int half) const;
  Value table_levels(const Value& codes, int half) const;
  Values levels_from_table(int offset, int count) const;
  Values levels_from_codebook(int offset, int count) const;
  Value plane_fragment(int offset) const;
  std::array<Value, 2> codebook_fragments(int offset) const;

  Builder& k_;
  Blocks blocks_;
  const BlockFormat& format_;
  Address block_;
  Value within_;
  int multiple_;
};

/// `count` elements as f32, from a column that is a multiple of that.
Values decode_blocks(Builder& k, DType type, const Address& row, const Value& column, int count);

}  // namespace kgen
