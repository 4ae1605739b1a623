#include "compiler/quant/slice_product.h"

#include <map>

#include "compiler/kernel/math.h"

namespace kgen {
namespace {

constexpr int kPiece = 16;  // Levels that a reader gives at once.

bool neighbours_lie_apart(const BlockFormat& format) {
  return format.group == kPiece && !format.codes.empty() && format.codes[0].run > kPiece;
}

}  // namespace

Quantised quantise(Builder& k, const Values& x, int lanes) {
  constexpr double kTiny = 1e-30;  // Keeps the reciprocal finite.
  Value top = Value::f32(kTiny);
  Value poison = Value::f32(0);
  for (const Value& element : x) {
    top = max(top, k.op("abs", {element}));
    poison = fma(element, 0, poison);
  }
  // As integers, so that a NaN wins.
  const Value bits = across_lanes(k, (top + poison).as(Type::kU32), larger, lanes);
  Quantised result{.scale = bits.as(Type::kF32) * (1.0 / 127)};
  const Value inverse = reciprocal(k, result.scale);
  // Adding 1.5 × 2^23 rounds to an integer and leaves it in the low byte.
  const auto pair = [&](size_t i) {
    return k.op("permute",
                {fma(x[i], inverse, 0x1.8p23).as(Type::kU32), fma(x[i + 1], inverse, 0x1.8p23).as(Type::kU32), 0x40});
  };
  for (size_t i = 0; i < x.size(); i += 4) result.words.push_back(k.op("permute", {pair(i), pair(i + 2), 0x5410}));
  return result;
}

Value total_of(Builder& k, const Values& words) {
  Value total = Value::i32(0);
  for (const Value& word : words) total = k.op("dp4a.s8", {0x01010101, word, total});
  return total;
}

SliceProduct::SliceProduct(Builder& k, const Blocks& blocks, const Value& slice, int width, int tokens,
                           const Read& read)
    : k_(k),
      blocks_(blocks),
      width_(width),
      spread_(neighbours_lie_apart(blocks.format)),
      start_(spread_ ? slice / 2 * (2 * width) + slice % 2 * kPiece : slice * width),
      spans_(tokens) {
  for (int token = 0; token < tokens; token++) {
    for (int group = 0; group < width / blocks.format.group; group++) {
      const Quantised x = read(token, start_ + offset_of(group), blocks.format.group);
      spans_[token].push_back({.x = x, .total = total_of(k, x.words)});
    }
  }
}

/// The activations are put in the order of the nibbles, which LLVM does once for all rows.
Value SliceProduct::table_dot(const BlockReader& reader, int offset, const Values& x) const {
  const std::vector<BlockReader::Magnitudes> levels = reader.group_magnitudes(offset);
  Value gains = Value::i32(0);
  Value losses = Value::i32(0);
  for (size_t i = 0; i < levels.size(); i++) {
    const Value paired = k_.op("permute", {x[i / 2], x[(x.size() + i) / 2], i % 2 == 0 ? 0x5140 : 0x7362});
    gains = k_.op("dp4a.u8", {levels[i].positive, paired, gains});
    losses = k_.op("dp4a.u8", {levels[i].negative, paired, losses});
  }
  return gains - losses;
}

Value SliceProduct::dot(const BlockReader& reader, int offset, const Span& span) const {
  const BlockFormat& format = blocks_.format;
  // That way saves decoding and doubles the products, which pays only for one token.
  if (!format.table.empty() && spans_.size() == 1) return table_dot(reader, offset, span.x.words);
  std::map<int, Value> sums = {{0, span.total * -format.zero()}};  // By the bits that their levels are shifted by.
  for (int first = 0; first < format.group; first += kPiece) {
    const Values levels = reader.levels(offset + first, kPiece);
    const int shift = format.shift_in_byte(offset + first);
    Value& sum = sums.try_emplace(shift, Value::i32(0)).first->second;
    for (int i = 0; i < kPiece / 4; i++)
      sum =
          k_.op(format.signed_levels() ? "dp4a.s8" : "dp4a.u8", {levels[i] << shift, span.x.words[first / 4 + i], sum});
  }
  Value total = Value::i32(0);
  for (const auto& [shift, sum] : sums) total = total + (sum >> shift);
  return total;
}

Values SliceProduct::multiply(const Address& row) const {
  const BlockReader reader(k_, blocks_, row, start_, spread_ ? kPiece : width_);
  const size_t groups = spans_[0].size();
  std::vector<BlockReader::Affine> affines;
  if (!spread_) affines = reader.affines(0, static_cast<int>(groups));
  Values sums(spans_.size(), Value::f32(0));
  for (size_t group = 0; group < groups; group++) {
    const BlockReader::Affine affine = spread_ ? reader.affines(offset_of(group))[0] : affines[group];
    for (size_t token = 0; token < sums.size(); token++) {
      const Span& span = spans_[token][group];
      Value& sum = sums[token];
      sum = fma(affine.scale, dot(reader, offset_of(group), span).to(Type::kF32) * span.x.scale, sum);
      if (blocks_.format.has_minimum()) sum = fma(affine.minimum, -span.x.scale * span.total.to(Type::kF32), sum);
    }
  }
  return sums;
}

}  // namespace kgen
