#include <cmath>
#include <numbers>

#include "compiler/kernel/math.h"
#include "compiler/schedules/attention/attention.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

Value larger(const Value& a, const Value& b) { return max(a, b); }

/// The row of a fragment's register.
size_t half_of(size_t index) { return index / 2 % 2; }

}  // namespace

Softmax::Softmax(Frame& k, const AttentionShape& a, const QueryTile& tile, const Value& first_row)
    : k_(k),
      a_(a),
      tile_(tile),
      first_row_(first_row),
      top_(k.variables(2, Value::f32(-HUGE_VAL))),
      total_(k.variables(2, Value::f32(0))) {
  for (int half = 0; half < 2; half++) visible_[half] = tile.visible(first_row + fragment_row(k, half));
  read_queries();
}

/// The scale's sign goes into the queries. Those of a wider type are brought near 1 first, by a power of two.
void Softmax::read_queries() {
  const NodeId q = a_.operand(kQ);
  const Value scale = k_.setting(a_.operand(kScale), Type::kF32, 1 / std::sqrt(a_.size));
  const Value sign = a_.has(kScale) ? scale.as(Type::kU32) & 0x80000000 : Value::u32(0);
  const Case& c = k_.facts();
  const bool verbatim = k_.node(q).type == a_.type && c.dense_storage(q);
  queries_.resize(a_.size / 4);
  for (int half = 0; half < 2; half++) {
    const Value row = tile_.tensor_row(first_row_ + fragment_row(k_, half));
    const auto at = [&](int i) { return Index{row, quarter(k_) * 2 + i * 8}; };
    Value rate = k_.op("abs", {scale}) * std::numbers::log2e;
    Values words;
    if (verbatim) {
      const Address first = k_.address(q, at(0), 2);
      for (int i = 0; i < a_.size / 8; i++) extend(words, load_words(k_, first.plus(int64_t{i} * kUnit), 4));
    } else {
      Values x;
      for (int i = 0; i < a_.size / 8; i++) extend(x, k_.read(q, at(i), 2, Type::kF32));
      Value top = Value::f32(0x1p-100);
      for (const Value& element : x) top = max(top, k_.op("abs", {element}));
      const Value power = min(across_lanes(k_, top, larger, 4), 0x1p126).as(Type::kU32) & 0x7f800000;
      for (Value& element : x) element = element * (0x7f000000 - power).as(Type::kF32);
      rate = rate * power.as(Type::kF32);
      words = pack_elements(k_, c.lowering().features, a_.type, x);
    }
    rate_[half] = select(rate < 0x1p-120, 0x1p-120, rate);
    for (size_t i = 0; i < words.size(); i++) queries_[i / 2 * 4 + i % 2 * 2 + half] = words[i] ^ (sign | sign >> 16);
  }
}

void Softmax::mask(Vars& scores, const Value& first_key, const Presence& presence) {
  const int keys = static_cast<int>(scores.size()) * 2;
  Value partial = false;
  for (const auto& [begin, end] : visible_)
    partial = partial | (first_key + keys > end) | (a_.has(kWindow) ? first_key < begin : Value(false));
  for (const Value& word : presence.words) partial = partial | (word != 0xffffffff);
  k_.when(k_.op("vote.any", {partial}), [&] {
    const Value own = (first_key + quarter(k_) * 2).to(Type::kI32);
    for (size_t i = 0; i < scores.size(); i++) {
      const auto column = static_cast<int>(i / 4 * 8 + i % 2);
      const auto& [begin, end] = visible_[half_of(i)];
      Value seen = end.to(Type::kI32) - own > column;
      if (a_.has(kWindow)) seen = seen & (begin.to(Type::kI32) - own <= column);
      if (!presence.words.empty())
        seen = seen & ((presence.words[column / presence.run] >> quarter(k_) * 2 & 1 << column % presence.run) != 0);
      scores[i] = select(seen, scores[i], -HUGE_VAL);
    }
  });
}

std::array<Value, 2> Softmax::weigh(Vars& scores, const Value& first_key, const Presence& presence) {
  mask(scores, first_key, presence);
  std::array<Value, 2> fades;
  std::array<Value, 2> shifts;
  Vars offsets = k_.variables(2, Value::f32(0));
  for (size_t half = 0; half < 2; half++) {
    std::array<Value, 2> tops = {top_[half], top_[half]};
    for (size_t i = 0; i < scores.size(); i++)
      if (half_of(i) == half) tops[i % 2] = max(tops[i % 2], scores[i]);
    const Value top = across_lanes(k_, max(tops[0], tops[1]), larger, 4);
    shifts[half] = select(top == -HUGE_VAL, 0, top);
    fades[half] = k_.op("ex2.approx", {(top_[half] - shifts[half]) * rate_[half]});
    top_[half] = top;
    offsets[half] = shifts[half] * -rate_[half];
  }
  // One fma takes a score to its exponent, but a large offset's rounding would show. So those are subtracted first.
  constexpr double kLargeOffset = 256;
  k_.when(k_.op("vote.any", {max(k_.op("abs", {offsets[0]}), k_.op("abs", {offsets[1]})) > kLargeOffset}), [&] {
    for (size_t i = 0; i < scores.size(); i++) scores[i] = scores[i] - shifts[half_of(i)];
    for (Var& offset : offsets) offset = Value::f32(0);
  });
  for (size_t half = 0; half < 2; half++) total_[half] = total_[half] * fades[half];
  for (size_t i = 0; i < scores.size(); i++) {
    scores[i] = k_.op("ex2.approx", {fma(scores[i], rate_[half_of(i)], offsets[half_of(i)])});
    total_[half_of(i)] += scores[i];
  }
  return fades;
}

Values Softmax::fragments(const Vars& weights) const {
  return pack_elements(k_, k_.facts().lowering().features, a_.type, read_all(weights));
}

void Softmax::fade(Vars& sums, const std::array<Value, 2>& by) {
  for (size_t i = 0; i < sums.size(); i++) sums[i] = sums[i] * by[half_of(i)];
}

Value Softmax::exponent(int half) const { return top_[half] * rate_[half]; }

Value Softmax::total(int half) const { return across_lanes(k_, total_[half], add, 4); }

Value normaliser(Builder& k, const Value& total) { return select(total == 0, 0, reciprocal(k, total)); }

/// Neighbouring lanes swap half of their sums, so that each has four columns in a row and a quad fills a sector.
void Softmax::finish(const Vars& sums) {
  const Value odd = k_.lane() % 2 == 1;
  for (int half = 0; half < 2; half++) {
    const Value factor = normaliser(k_, total(half));
    const Value row = first_row_ + fragment_row(k_, half);
    std::vector<Values> quads;
    for (int first = 2 * half; first < a_.size / 2; first += 8) {
      Values& quad = quads.emplace_back(4);
      for (int i = 0; i < 2; i++) {
        const Value low = sums[first + i] * factor;
        const Value high = sums[first + 4 + i] * factor;
        const Value other = k_.shuffle("xor", select(odd, low, high), 1);
        quad[i] = select(odd, other, low);
        quad[2 + i] = select(odd, high, other);
      }
    }
    k_.when(row < tile_.live_rows, [&] {
      const Index at{tile_.tensor_row(row), k_.lane() % 2 * 8 + quarter(k_) / 2 * 4};
      for (size_t i = 0; i < quads.size(); i++) k_.finish(a_.group, {at.row, at.column + i * 16}, {quads[i]});
    });
  }
}

}  // namespace kgen
