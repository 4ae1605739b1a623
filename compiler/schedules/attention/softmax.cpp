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
  const bool natural = a.has(kBias);
  for (int half = 0; half < 2; half++) {
    const Value unit = a.has(kSoftcap) ? k.setting(a.operand(kSoftcap), Type::kF32, 0) : scale_[half];
    const Value rate = (natural ? k.real(Type::kF32, 1) : unit) * std::numbers::log2e;
    rate_[half] = select(rate < 0x1p-120, 0x1p-120, rate);
    if (a.has(kBias) || a.has(kMask))
      score_rows_[half] = score_row(k, a.op, tile.tensor_row(first_row + fragment_row(k, half)));
  }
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
    scale_[half] = k_.op("abs", {scale});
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
      scale_[half] = scale_[half] * power.as(Type::kF32);
      words = pack_elements(k_, c.lowering().features, a_.type, x);
    }
    for (size_t i = 0; i < words.size(); i++) queries_[i / 2 * 4 + i % 2 * 2 + half] = words[i] ^ (sign | sign >> 16);
  }
}

/// Leaves tanh(score / cap). Most scores are far below the cap, where four terms of the series are exact in f32.
void Softmax::cap(Vars& scores) {
  constexpr std::array kSeries = {1.0, -1.0 / 3, 2.0 / 15, -17.0 / 315};
  constexpr double kSmall = 0.2;
  const Value inverse = 1 / k_.setting(a_.operand(kSoftcap), Type::kF32, 0);
  const std::array<Value, 2> factors = {scale_[0] * inverse, scale_[1] * inverse};
  Values x;
  std::array<Value, 2> tops = {Value::f32(0), Value::f32(0)};
  for (size_t i = 0; i < scores.size(); i++) {
    x.push_back(scores[i] * factors[half_of(i)]);
    tops[i % 2] = max(k_.op("abs", {x[i]}), tops[i % 2]);
  }
  const auto apply = [&](const std::function<Value(const Value&)>& tanh) {
    for (size_t i = 0; i < scores.size(); i++) scores[i] = tanh(x[i]);
  };
  k_.when(
      k_.op("vote.any", {max(tops[0], tops[1]) > kSmall}),
      [&] { apply([&](const Value& v) { return hyperbolic_tangent(k_, v); }); },
      [&] { apply([&](const Value& v) { return v * polynomial(v * v, kSeries); }); });
}

/// Changes each score by its element of a bias or a mask. Keys past the last are not seen, so they may read any.
void Softmax::for_each_score(NodeId operand, Vars& scores, const Value& first_key,
                             const std::function<Value(size_t, const Value&)>& changed) {
  const Case& c = k_.facts();
  const Shape shape = scores_shape(c.kernel(), a_.op);
  const int keys = static_cast<int>(scores.size()) * 2;
  const int width = c.vector(a_.capacity, 2);
  const bool whole_steps = c.vector(a_.capacity, kPanel) % keys == 0;
  const Value capacity = k_.narrow(a_.capacity);
  const Value first = (whole_steps ? min(first_key, capacity - keys) : first_key) + quarter(k_) * 2;
  for (size_t i = 0; i < scores.size(); i += width) {
    const Value key = first + (i / 4 * 8 + i % 2);
    const Index at{score_rows_[half_of(i)], whole_steps ? key : min(key, capacity - width)};
    const Values elements = k_.read_broadcast(shape, operand, at, width);
    for (int j = 0; j < width; j++) scores[i + j] = changed(i + j, elements[j]);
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
  if (a_.has(kSoftcap)) cap(scores);
  if (a_.has(kBias)) {
    const Value limit = k_.setting(a_.operand(kSoftcap), Type::kF32, 0);
    for_each_score(a_.operand(kBias), scores, first_key, [&](size_t i, const Value& bias) {
      return fma(scores[i], a_.has(kSoftcap) ? limit : scale_[half_of(i)], bias.to(Type::kF32));
    });
  }
  if (a_.has(kMask))
    for_each_score(a_.operand(kMask), scores, first_key,
                   [&](size_t i, const Value& visible) { return select(visible != 0, scores[i], -HUGE_VAL); });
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

Value Softmax::exponent(int half) const {
  const Value exponent = top_[half] * rate_[half];
  // The lowest float is a usual bias for padding. It must not overflow into the exponent of a row that saw nothing.
  return a_.has(kBias) ? select(top_[half] == -HUGE_VAL, exponent, max(exponent, -0x1p127)) : exponent;
}

Value Softmax::total(int half) const { return across_lanes(k_, total_[half], add, 4); }

Value normaliser(Frame& k, const AttentionShape& a, const Value& row, const Value& exponent, const Value& total) {
  Value all = total;
  if (a.has(kSinks)) {
    const Value sink = k.read_flat(a.operand(kSinks), row % k.narrow(a.heads)).to(Type::kF32);
    all = all + k.op("ex2.approx", {fma(sink, std::numbers::log2e, -exponent)});
  }
  return select(total == 0, 0, reciprocal(k, all));
}

/// Neighbouring lanes swap half of their sums, so that each has four columns in a row and a quad fills a sector.
void Softmax::finish(const Vars& sums) {
  const Value odd = k_.lane() % 2 == 1;
  for (int half = 0; half < 2; half++) {
    const Value row = first_row_ + fragment_row(k_, half);
    const Value factor = normaliser(k_, a_, tile_.tensor_row(row), exponent(half), total(half));
    std::vector<Values> quads;
    for (int first = 2 * half; first < a_.value_size / 2; first += 8) {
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
