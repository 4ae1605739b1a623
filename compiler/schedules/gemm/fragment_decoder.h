// Decodes blocks into the 16-bit A fragments of the tensor cores.
#pragma once

#include "compiler/quant/block_reader.h"
#include "compiler/tiles/tiles.h"

namespace kgen {

/// For a lane's two rows, each from the start of a block.
class FragmentDecoder {
 public:
  /// Columns from `valid` on are another row's, or nothing.
  FragmentDecoder(Frame& k, DType blocks, DType type, const std::array<Address, 2>& rows, const Value& valid)
      : k_(k), format_(block_format(blocks)), type_(type), rows_(rows), valid_(valid) {}

  /// Of the 16 columns from `offset`. Calls go in order.
  Values fragment(int offset) {
    const int group = offset / format_.group;
    if (offset % (4 * format_.group) == 0) decode_scales(offset);
    if (offset % format_.group == 0) {
      for (size_t i = 0; i < own_.size(); i++) shared_[i] = k_.shuffle("from", own_[i], (k_.lane() & ~3) + group % 4);
    }
    Values result(4);
    for (size_t h = 0; h < 2; h++) {
      const bool offset_too = format_.has_minimum();
      const Value scale = k_.op(offset_too || h == 0 ? "spread.low" : "spread.high", {shared_[offset_too ? h : 0]});
      const Value base = offset_too ? k_.op("spread.high", {shared_[h]}) : Value::u32(0x80008000);
      const Value levels =
          BlockReader(k_, format_.type, rows_[h], Value::u32(0), format_.size()).fragment_levels(offset, quarter(k_));
      for (size_t pair = 0; pair < 2; pair++)
        result[2 * pair + h] = fused(centred(levels, static_cast<int>(pair)), scale, base);
    }
    return result;
  }

 private:
  Value fused(const Value& a, const Value& b, const Value& c) {
    return k_.op(strf("fma.{}x2", name_of(type_)), {a, b, c});
  }
  Value both(const Value& low, const Value& high) { return k_.op(strf("to_{}x2", name_of(type_)), {low, high}); }

  /// Each quarter decodes one of the next four groups' scales for the others.
  void decode_scales(int offset) {
    std::array<BlockReader::Affine, 2> rows;
    for (size_t h = 0; h < 2; h++)
      rows[h] = BlockReader(k_, format_.type, rows_[h], quarter(k_) * format_.group, format_.group).affines(offset)[0];
    own_ = format_.has_minimum() ? Values{both(rows[0].scale, -rows[0].minimum), both(rows[1].scale, -rows[1].minimum)}
                                 : Values{both(rows[0].scale, rows[1].scale)};
    if (valid_.constant()) return;
    for (Value& word : own_) word = select(quarter(k_) * format_.group + offset < valid_, word, 0);
  }

  /// Two levels less their zero. A byte under the right exponent is a power of two plus that byte.
  Value centred(const Value& levels, int pair) {
    const Value bytes = format_.signed_levels() ? levels ^ 0x80808080 : levels;
    const int zero = format_.signed_levels() ? 128 : format_.zero();
    if (type_ == DType::kBf16 && format_.signed_levels()) {  // Its mantissa is a bit short of a byte.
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
  const BlockFormat& format_;
  DType type_;
  std::array<Address, 2> rows_;
  Value valid_;
  Values own_;
  std::array<Value, 2> shared_;
};

}  // namespace kgen
