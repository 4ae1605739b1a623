#include "compiler/quant/block_reader.h"

#include "support/bytes.h"

namespace kgen {
namespace {

constexpr int64_t kEachByte = 0x01010101;

}  // namespace

BlockReader::BlockReader(Builder& k, DType type, const Address& start, const Value& element, int multiple)
    : k_(k),
      format_(block_format(type)),
      block_(element.constant() == 0 ? start
                                     : start.plus(element / format_.size() * format_.bytes(),
                                                  int64_t{std::max(multiple / format_.size(), 1)} * format_.bytes())),
      within_(multiple % format_.size() == 0 ? Value::u32(0) : (element % format_.size()).to(Type::kU32)) {}

/// `bytes` bytes at `offset` + `further` in a block; `further` is a multiple of `bytes`.
Values BlockReader::words(int block, int offset, const Value& further, int bytes) const {
  const Address base = further.constant() == 0 ? block_ : block_.plus(further, bytes);
  const int fixed = block * format_.bytes() + offset;
  if (bytes < 4 || base.alignment < 4 || fixed % 4 == 0) return load_words(k_, base.plus(fixed), bytes);
  // Known to start in the middle of a word.
  Values parts = load_words(k_, base.plus(fixed - 2), bytes);
  parts.push_back(load_words(k_, base.plus(fixed - 2 + bytes), 2)[0]);
  for (size_t i = 0; i + 1 < parts.size(); i++) parts[i] = k_.op("funnel", {parts[i], parts[i + 1], 16});
  parts.pop_back();
  return parts;
}

/// `count` consecutive items of a field, one to a byte. An item stands for `unit` elements.
Values BlockReader::gather(const Field& field, int block, int unit, int offset, int count) const {
  const Value moving = within_ / unit;
  const int fixed = offset / unit;
  Values result(ceil_div(count, 4), Value::u32(0));
  for (const Plane& plane : field) {
    const bool everywhere = plane.end - plane.first >= format_.size() / unit;
    const Value serves = everywhere ? Value(true) : (moving | fixed) - plane.first < plane.end - plane.first;
    const Value mask = select(serves, Value::u32((((1 << plane.bits) - 1) * kEachByte) << plane.position), 0);
    const auto read = [&](int item, int bytes) {
      Values raw = words(block, plane.offset + plane.byte_of(item), plane.byte_of(moving), bytes);
      for (Value& word : raw) word = word >> (plane.shift_of(moving) + (plane.shift_of(item) + plane.shift));
      return raw;
    };
    for (int i = 0; i < count;) {
      Values placed;
      int taken = std::min(count, plane.run);
      if (plane.run == 1 && plane.bits == 1 && count >= 4) {
        placed = {(read(fixed + i, 1)[0] & 15) * 0x204081};  // Four neighbouring bits, one to each byte.
        taken = 4;
      } else {
        placed = read(fixed + i, taken);
      }
      for (size_t w = 0; w < placed.size(); w++) {
        Value& word = result[i / 4 + w];
        const Value bits = placed[w] << plane.position & mask;
        word = word | (taken < std::min(count, 4) ? (bits & ((1 << taken * 8) - 1)) << i % 4 * 8 : bits);
      }
      i += taken;
    }
  }
  return result;
}

/// `permute` picks among eight bytes, so each half of the table is looked up, and the codes' top bits choose.
Value BlockReader::look_up(const Value& codes) const {
  const auto quarter = [&](size_t i) { return Value::u32(read_as<uint32_t>(&format_.table[i * 4])); };
  const Value nibbles = k_.op("permute", {codes | codes >> 4, 0, 0x4420});
  const Value low = k_.op("permute", {quarter(0), quarter(1), nibbles & 0x7777});
  const Value high = k_.op("permute", {quarter(2), quarter(3), nibbles & 0x7777});
  return k_.op("permute", {low, high, (nibbles & 0x8888) >> 1 | 0x3210});
}

Values BlockReader::levels(int offset, int count) const {
  Values codes = gather(format_.codes, offset / format_.size(), 1, offset % format_.size(), count);
  if (!format_.table.empty())
    for (Value& word : codes) word = look_up(word);
  return codes;
}

Value BlockReader::fragment_levels(int offset, const Value& quarter) const {
  const int item = offset % format_.size();
  Value codes = Value::u32(0);
  for (const Plane& plane : format_.codes) {
    const Value at = block_.value + (offset / format_.size() * format_.bytes() + plane.offset + plane.byte_of(item));
    Value placed;
    if (plane.run == 1) {
      const Value bits = k_.load_narrow(block_.space, 2, at) >> quarter * 2;
      placed = ((bits & 3) | (bits >> 6 & 12)) * 0x204081;
    } else {
      placed = k_.op("permute", {k_.load_narrow(block_.space, 2, at + quarter * 2),
                                 k_.load_narrow(block_.space, 2, at + quarter * 2 + 8), 0x5410}) >>
               plane.shift_of(item);
    }
    codes = codes | (placed & ((1 << plane.bits) - 1) * kEachByte) << plane.position;
  }
  return format_.table.empty() ? codes : look_up(codes);
}

Values BlockReader::small_integers(const Field& field, int offset, int count) const {
  const Values packed = gather(field, offset / format_.size(), format_.group, offset % format_.size(), count);
  Values result(count);
  for (int i = 0; i < count; i++) {
    const Value byte = packed[i / 4] >> i % 4 * 8 & 255;
    result[i] =
        (from_bits(k_, width_of(field) == 8 ? DType::kI8 : DType::kU8, byte) - format_.zero_of(field)).to(Type::kF32);
  }
  return result;
}

std::vector<BlockReader::Affine> BlockReader::affines(int offset, int count) const {
  const Values scales = format_.scales.empty() ? Values() : small_integers(format_.scales, offset, count);
  const Values minimums = format_.minimums.empty() ? Values() : small_integers(format_.minimums, offset, count);
  std::vector<Affine> result(count);
  for (int i = 0; i < count; i++) {
    // Where there is a minimum, it follows the scale.
    const Value halves =
        words((offset + i * format_.group) / format_.size(), format_.scale_at, 0, format_.has_minimum() ? 4 : 2)[0];
    const Value scale = k_.op("from_f16", {halves});
    result[i].scale = scales.empty() ? scale : scale * scales[i];
    if (format_.has_minimum())
      result[i].minimum =
          k_.op("from_f16", {halves >> 16}) * (minimums.empty() ? Value(format_.minimum_sign()) : minimums[i]);
  }
  return result;
}

Values BlockReader::elements(int offset, int count) const {
  constexpr int kPiece = 16;
  const int zero = format_.signed_levels() ? 128 : format_.zero();
  Values result;
  for (int first = offset; first < offset + count; first += kPiece) {
    const Affine affine = affines(first)[0];
    const Values packed = levels(first, std::min(count, kPiece));
    for (int i = 0; i < std::min(count, kPiece); i++) {
      // A byte under the exponent of 2^23 is that float plus the byte, which is cheaper than a conversion.
      const Value word = format_.signed_levels() ? packed[i / 4] ^ 0x80808080 : packed[i / 4];
      const Value level = k_.op("permute", {word, 0x4b000000, 0x7440 + i % 4}).as(Type::kF32) - (0x1p23 + zero);
      result.push_back(format_.has_minimum() ? fma(affine.scale, level, -affine.minimum) : affine.scale * level);
    }
  }
  return result;
}

Values decode_blocks(Builder& k, DType type, const Address& row, const Value& column, int count) {
  return BlockReader(k, type, row, column, count).elements(0, count);
}

}  // namespace kgen
