#include "compiler/quant/block_reader.h"

#include "support/bytes.h"

namespace kgen {

BlockReader::BlockReader(Builder& k, const Blocks& blocks, const Address& start, const Value& element, int multiple)
    : k_(k),
      blocks_(blocks),
      format_(blocks.format),
      block_(element.constant() == 0 ? start
                                     : start.plus(element / format_.size() * format_.bytes(),
                                                  int64_t{std::max(multiple / format_.size(), 1)} * format_.bytes())),
      within_(multiple % format_.size() == 0 ? Value::u32(0) : (element % format_.size()).to(Type::kU32)),
      multiple_(multiple) {}

/// `bytes` bytes at `offset` + `further` in a block; `further` is a multiple of `bytes`.
Values BlockReader::words(int block, int offset, const Value& further, int bytes) const {
  const Address base = further.constant() == 0 ? block_ : block_.plus(further, bytes);
  const int fixed = block * format_.bytes() + offset;
  if (bytes < 4 || base.alignment < 4 || fixed % 4 != 2) return load_words(k_, base.plus(fixed), bytes);
  // Known to start in the middle of a word.
  Values parts = load_words(k_, base.plus(fixed - 2), bytes);
  parts.push_back(load_words(k_, base.plus(fixed - 2 + bytes), 2)[0]);
  for (size_t i = 0; i + 1 < parts.size(); i++) parts[i] = k_.op("funnel", {parts[i], parts[i + 1], 16});
  parts.pop_back();
  return parts;
}

/// `count` consecutive items of a field, one to a byte. An item stands for `unit` elements.
Values BlockReader::gather(const Field& field, int offset, int unit, int count) const {
  const int block = offset / format_.size();
  const Value moving = within_ / unit;
  const int fixed = offset % format_.size() / unit;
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

/// One item, which stands for `unit` elements, at its position.
Value BlockReader::unpack(const Packed& packed, int offset, int unit) const {
  const Value moving = within_ / unit;
  const int fixed = offset % format_.size() / unit;
  const Value word = words(offset / format_.size(), packed.offset + fixed / packed.per_word * packed.stride,
                           moving / packed.per_word * packed.stride, packed.word)[0];
  const Value moving_shift =
      multiple_ >= unit * packed.per_word ? Value::u32(0) : moving % packed.per_word * packed.step;
  const Value item = word >> moving_shift >> (fixed % packed.per_word * packed.step + packed.shift);
  return (item & ((1 << packed.bits) - 1)) << packed.position;
}

/// `permute` picks among eight bytes, and for a pick of 8 or more it gives a byte's sign. So each half of the table is
/// held as magnitudes, whose sign is zero, and answers only to its own codes. `half` says which four nibbles count.
BlockReader::Magnitudes BlockReader::look_up(const Value& codes, int half) const {
  std::array<uint8_t, 16> magnitudes = {};
  std::ranges::transform(format_.table, magnitudes.begin(), [](int8_t level) { return std::abs(level); });
  const auto quarter = [&](size_t i) { return Value::u32(read_as<uint32_t>(&magnitudes[i * 4])); };
  const Value low = k_.op("permute", {quarter(0), quarter(1), codes >> 16 * half});
  const Value high = k_.op("permute", {quarter(2), quarter(3), (codes ^ 0x88888888) >> 16 * half});
  if (format_.table.back() > 0) return {.positive = high, .negative = low};
  return {.positive = low, .negative = high};
}

Value BlockReader::table_levels(const Value& codes, int half) const {
  const Magnitudes magnitudes = look_up(codes, half);
  return magnitudes.positive + format_.zero() * kEachByte - magnitudes.negative;
}

std::vector<BlockReader::Magnitudes> BlockReader::group_magnitudes(int offset) const {
  const Plane& plane = format_.codes[0];
  const int first = plane.offset + plane.byte_of(offset % format_.size());
  std::vector<Magnitudes> all;
  for (const Value& codes : words(offset / format_.size(), first, plane.byte_of(within_), plane.run))
    for (int half = 0; half < 2; half++) all.push_back(look_up(codes, half));
  return all;
}

/// Both nibbles of each byte are looked up, since the elements of the others are nearly always wanted too.
Values BlockReader::levels_from_table(int offset, int count) const {
  const Plane& plane = format_.codes[0];
  const int taken = std::min(count, plane.run);
  Values result;
  for (int i = 0; i < count; i += taken) {
    const int item = offset % format_.size() + i;
    const Value picks = (plane.shift_of(within_) + plane.shift_of(item)) / 4 * 0x1111 + 0x6420;
    for (const Value& codes :
         words(offset / format_.size(), plane.offset + plane.byte_of(item), plane.byte_of(within_), taken))
      result.push_back(k_.op("permute", {table_levels(codes, 0), table_levels(codes, 1), picks}));
  }
  return result;
}

Values BlockReader::levels_from_codebook(int offset, int count) const {
  const Codebook& codebook = format_.codebook.value();
  Values result;
  for (int first = offset; first < offset + count; first += 4) {
    Value index = Value::u32(0);
    for (const Packed& packed : codebook.entries) index = index | unpack(packed, first, codebook.grid->width);
    const Value within_eight = multiple_ >= 8 ? Value::u32(first % 8) : (within_ | first) & 4;
    const Value four = codebook_levels(k_, blocks_, index, unpack(codebook.signs, first, 8), within_eight);
    result.push_back(count >= 4 ? four : four >> (within_ | first) % 4 * 8);
  }
  return result;
}

Values BlockReader::levels(int offset, int count) const {
  if (format_.codebook) return levels_from_codebook(offset, count);
  if (!format_.table.empty()) return levels_from_table(offset, count);
  return gather(format_.codes, offset, 1, count);
}

Values BlockReader::centred_levels(int offset, int count) const {
  Values all = levels(offset, count);
  if (format_.zero() == 0) return all;
  // The sum stays within each byte, so there is no carry between them.
  for (Value& word : all) word = (word + (0x80 - format_.zero()) * kEachByte) ^ 0x80808080;
  return all;
}

Values BlockReader::small_integers(const Field& field, int offset, int count) const {
  const Values packed = gather(field, offset, format_.group, count);
  Values result(count);
  for (int i = 0; i < count; i++) {
    const Value byte = packed[i / 4] >> i % 4 * 8 & 255;
    if (format_.scale_type == ScaleType::kE4m3) {
      // In the place of an f16's bits it is 2^-8 of its value. The pattern of a NaN stands for zero.
      result[i] = k_.op("from_f16", {select(byte == 0x7f, 0, (byte & 0x7f) << 7)}) * 128;
      continue;
    }
    const Value integer = from_bits(k_, width_of(field) == 8 ? DType::kI8 : DType::kU8, byte);
    result[i] = (integer - format_.zero_of(field)).to(Type::kF32);
  }
  return result;
}

Value BlockReader::block_scale(int block) const {
  if (format_.scale_type == ScaleType::kE8m0) {
    // The second number is the larger for the two lowest exponents, whose halves are subnormal.
    const Value exponent = words(block, format_.scale_at, 0, 1)[0].as(Type::kI32);
    return max((exponent - 1) << 23, (exponent + 1) << 21).as(Type::kF32);
  }
  if (format_.scale_type == ScaleType::kScatteredF16) {
    const Values parts = words(block, format_.scale_at, 0, 8);
    const Value nibbles = k_.op("permute", {parts[0], parts[1], 0x7531}) >> 4 & 0x0f0f0f0f;
    return k_.op("from_f16", {k_.op("permute", {nibbles | nibbles >> 4, 0, 0x4420})});
  }
  // Where there is a minimum it follows the scale, and one load serves both.
  return k_.op("from_f16", {words(block, format_.scale_at, 0, format_.has_minimum() ? 4 : 2)[0]});
}

Values BlockReader::group_scales(int offset, int count) const {
  Values scales = format_.scales.empty() ? Values() : small_integers(format_.scales, offset, count);
  if (format_.scale_type == ScaleType::kE4m3) return scales;
  scales.resize(count);
  for (int i = 0; i < count; i++) {
    const int first = offset + i * format_.group;
    const Value scale = block_scale(first / format_.size());
    if (format_.codebook) {
      // Under the exponent of 2^23 an integer is that float plus the integer, and the fma takes 2^23 away again.
      const Value odd = unpack(format_.codebook->scales, first, format_.group) << 1 | 0x4b000001;
      const Value unit = scale * format_.scale_factor;
      scales[i] = fma(odd.as(Type::kF32), unit, unit * -0x1p23);
    } else {
      scales[i] = format_.scales.empty() ? scale : scale * scales[i];
    }
  }
  return scales;
}

std::vector<BlockReader::Affine> BlockReader::affines(int offset, int count) const {
  const Values scales = group_scales(offset, count);
  const Values minimums = format_.minimums.empty() ? Values() : small_integers(format_.minimums, offset, count);
  std::vector<Affine> result(count);
  for (int i = 0; i < count; i++) {
    result[i].scale = scales[i];
    if (!format_.has_minimum()) continue;
    const Value halves = words((offset + i * format_.group) / format_.size(), format_.scale_at, 0, 4)[0];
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
  return BlockReader(k, {.format = block_format(type)}, row, column, count).elements(0, count);
}

}  // namespace kgen
