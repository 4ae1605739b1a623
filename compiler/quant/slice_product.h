// The integer dot product of the plain cores: block weights times activations that are rounded to 8 bits.
#pragma once

#include "compiler/quant/block_reader.h"

namespace kgen {

/// Activations that share a scale.
constexpr int kActivationGroup = 32;

/// Activations as 8-bit values, four to a word, with the scale of their group.
struct Quantised {
  Values words;
  Value scale;
};
/// `lanes` neighbouring lanes share a scale. A NaN or an infinity makes it NaN.
Quantised quantise(Builder& k, const Values& x, int lanes);
/// The sum of the 8-bit values.
Value total_of(Builder& k, const Values& words);

/// A thread keeps a slice of each token's activations in registers, and multiplies it with row after row.
class SliceProduct {
 public:
  /// Gives `count` activations of a token, from a column that is a multiple of that.
  using Read = std::function<Quantised(int token, const Value& column, int count)>;

  /// `slice` is the number of the slice in its row, and `width` is 32 or 64 columns.
  SliceProduct(Builder& k, const Blocks& blocks, const Value& slice, int width, int tokens, const Read& read);

  /// One sum for each token.
  Values multiply(const Address& row) const;

 private:
  /// A token's activations under one group of weights.
  struct Span {
    Quantised x;
    Value total;
  };
  int offset_of(size_t group) const { return static_cast<int>(group) * (spread_ ? 2 : 1) * blocks_.format.group; }
  Value dot(const BlockReader& reader, int offset, const Span& span) const;
  Value table_dot(const BlockReader& reader, int offset, const Values& x) const;

  Builder& k_;
  Blocks blocks_;
  int width_;
  bool spread_;  ///< It takes every other group, since those are the ones whose codes share bytes.
  Value start_;
  std::vector<std::vector<Span>> spans_;  ///< By token and group.
};

}  // namespace kgen
