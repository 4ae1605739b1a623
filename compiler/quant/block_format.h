// The one description of each block format. Every schedule that reads or writes blocks derives from it.
//
// An element is  scale × (level − zero) − minimum.  Its level is its code, the code's entry in a table, or a part of a
// codebook's entry. The scale and the minimum of its group are the block's numbers, each times a small integer of the
// group if the format has those.
//
// Codes and the small integers are assembled from planes. Q6_K keeps the low four bits of its codes in a plane with
// run = 64: bytes 0 to 63 hold elements 0 to 63 in their low nibbles and 64 to 127 in their high ones, and the next 64
// bytes do the same for the second half.
#pragma once

#include <vector>

#include "formats/types.h"
#include "ir/grids.h"

namespace kgen {

struct Plane {
  int offset;        ///< Of its first byte in the block.
  int bits;          ///< That it holds of each item.
  int run;           ///< Consecutive items in consecutive bytes, before the next bit position of the same bytes.
  int position = 0;  ///< Of its bits in the item.
  int per_byte = 8 / bits;
  int shift = 0;  ///< Of the first bit position.
  /// The items that it serves. The first is a multiple of their number.
  int first = 0;
  int end = 256;

  // Both maps only move the index's bits, so each is additive over indices with no bit in common.
  template <class Index>
  Index byte_of(const Index& i) const {
    return i % (end - first) / (run * per_byte) * run + i % run;
  }
  template <class Index>
  Index shift_of(const Index& i) const {
    return i / run % per_byte * bits;
  }
};

using Field = std::vector<Plane>;

/// The number of bits of an item.
int width_of(const Field& field);

/// Items that follow one another within little-endian words, as the codebook formats keep them.
struct Packed {
  int offset;       ///< Of the first word in the block.
  int bits;         ///< Of an item.
  int per_word;     ///< Items.
  int step = bits;  ///< In bits, from an item of a word to the next.
  int shift = 0;    ///< Of a word's first item.
  int word = 2;     ///< Bytes.
  int stride = word;
  int position = 0;  ///< Of its bits in a number that has several parts.
};

struct Codebook {
  /// What the item in `signs` says about its eight elements.
  enum Signs : uint8_t {
    kEach,    ///< Which are negative.
    kParity,  ///< The same for seven. The eighth makes the number of negative ones even.
    kOffset,  ///< Whether an eighth is added to them or taken away. Levels then count eighths.
  };

  const Grid* grid;
  std::vector<Packed> entries;
  Packed signs;
  Signs rule = kEach;
  Packed scales;  ///< A group's small integer is twice its item, plus one.
};

enum class ScaleType : uint8_t {
  kF16,
  kScatteredF16,  ///< In the top nibbles of four 16-bit words, the lowest first.
  kE8m0,          ///< Twice the scale, since the table of e2m1 holds doubled values.
  kE4m3,          ///< Likewise, with no sign, and one for each group.
};

struct BlockFormat {
  DType type;
  int group = 32;  ///< Elements that share a scale.
  ScaleType scale_type = ScaleType::kF16;
  int scale_at = 0;
  double scale_factor = 1;
  int minimum_at = -1;  ///< -1 for none.
  Field codes = {};
  Field scales = {};
  Field minimums = {};
  std::span<const int8_t> table = {};  ///< Of 16 levels. Each half of it has one sign.
  std::optional<Codebook> codebook = {};

  int size() const { return info(type).block; }
  int bytes() const { return info(type).bytes; }
  bool has_minimum() const { return minimum_at >= 0; }
  /// The formats with no small integers store what is added, the others what is taken away.
  double minimum_sign() const { return minimums.empty() ? -1 : 1; }

  /// What is taken from a field's items: without a minimum they are centred, and a whole byte is in two's complement.
  int zero_of(const Field& field) const {
    return has_minimum() || width_of(field) == 8 ? 0 : 1 << (width_of(field) - 1);
  }
  int zero() const;
  /// Whether levels are in two's complement.
  bool signed_levels() const { return codebook || width_of(codes) == 8; }
  /// Whether they range over more than 128 values.
  bool wide_levels() const;
  /// Where the levels of the 16 elements around `element` lie in their bytes, if one plane holds them as they are; else
  /// 0. Shifting them back there cancels a reader's shift, and leaves one instruction for each word.
  int shift_in_byte(int element) const;
};

const BlockFormat& block_format(DType type);

}  // namespace kgen
