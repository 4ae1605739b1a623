// Decodes blocks into the 16-bit A fragments of the tensor cores.
#pragma once

#include "compiler/quant/block_reader.h"
#include "compiler/tiles/register_tile.h"

namespace kgen {

/// For a lane's two rows, each from the start of a block.
class FragmentDecoder {
 public:
  /// Columns from `valid` on are another row's, or nothing.
  FragmentDecoder(Frame& k, const Blocks& blocks, DType type, const std::array<Address, 2>& rows, const Value& valid)
      : k_(k), blocks_(blocks), format_(blocks.format), type_(type), rows_(rows), valid_(valid) {}

  /// Of `count` columns from `offset`, both multiples of 128. Calls go in order.
  Values fragments(int offset, int count) {
    Values all;
    std::array<std::array<Value, 2>, 2> levels;
    for (int first = offset; first < offset + count; first += 16) {
      share_scales(first);
      for (size_t h = 0; h < 2 && first % 32 == 0; h++)
        levels[h] = BlockReader(k_, blocks_, rows_[h], Value::u32(0), format_.size()).fragment_levels(first);
      extend(all, scaled({levels[0][first / 16 % 2], levels[1][first / 16 % 2]}));
    }
    return all;
  }

 private:
  void share_scales(int offset) {
    if (offset % (4 * format_.group) == 0) decode_scales(offset);
    for (size_t i = 0; i < own_.size() && offset % format_.group == 0; i++)
      shared_[i] = from_quarter(k_, own_[i], offset / format_.group % 4);
  }

  /// The fragment of 16 columns, from each row's four levels.
  Values scaled(const RowVector& levels) {
    const bool offset_too = format_.has_minimum();
    Values result(4);
    for (size_t h = 0; h < 2; h++) {
      const Value scale = k_.op(offset_too || h == 0 ? "spread.low" : "spread.high", {shared_[offset_too ? h : 0]});
      const Value base = offset_too ? k_.op("spread.high", {shared_[h]}) : Value::u32(0x80008000);
      for (size_t pair = 0; pair < 2; pair++)
        result[2 * pair + h] = fused(centred(levels[h], static_cast<int>(pair)), scale, base);
    }
    return result;
  }

  Value fused(const Value& a, const Value& b, const Value& c) {
    return k_.op(strf("fma.{}x2", name_of(type_)), {a, b, c});
  }
  Value both(const Value& low, const Value& high) { return k_.op(strf("to_{}x2", name_of(type_)), {low, high}); }

  /// Each quarter decodes one of the next four groups' scales for the others.
  void decode_scales(int offset) {
    std::array<BlockReader::Affine, 2> rows;
    for (size_t h = 0; h < 2; h++)
      rows[h] = BlockReader(k_, blocks_, rows_[h], quarter(k_) * format_.group, format_.group).affines(offset)[0];
    own_ = format_.has_minimum() ? Values{both(rows[0].scale, -rows[0].minimum), both(rows[1].scale, -rows[1].minimum)}
                                 : Values{both(rows[0].scale, rows[1].scale)};
    if (valid_.constant()) return;
    for (Value& word : own_) word = select(quarter(k_) * format_.group + offset < valid_, word, 0);
  }

  /// Two levels less their zero. A byte under the right exponent is a power of two plus that byte.
  Value centred(const Value& levels, int pair) {
    const int zero = !format_.signed_levels() ? format_.zero() : format_.wide_levels() ? 128 : 64;
    const int64_t each_zero = zero * int64_t{0x01010101};
    const Value bytes = format_.signed_levels() ? (levels ^ each_zero) & (2 * each_zero - 0x01010101) : levels;
    if (type_ == DType::kBf16 && format_.wide_levels()) {  // Its mantissa is a bit short of a byte.
      const auto one = [&](int i) {
        return k_.op("permute", {bytes, 0x4b000000, 0x7440 + i}).as(Type::kF32) - (0x1p23 + zero);
      };
      return k_.op("permute", {one(2 * pair).as(Type::kU32), one(2 * pair + 1).as(Type::kU32), 0x7632});
    }
    const bool half = type_ == DType::kF16;
    const int64_t exponent = half ? 0x64 : 0x43;
    return fused(k_.op("permute", {bytes, exponent, 0x4140 + pair * 0x202}), half ? 0x3c003c00 : 0x3f803f80,
                 (0x8000 + (exponent << 8) + zero) * 0x10001);
  }

  Frame& k_;
  Blocks blocks_;
  const BlockFormat& format_;
  DType type_;
  std::array<Address, 2> rows_;
  Value valid_;
  Values own_;
  std::array<Value, 2> shared_;
};

}  // namespace kgen
