#include "compiler/schedules/attention/softmax.h"

#include <cmath>
#include <numbers>

#include "compiler/kernel/math.h"
#include "compiler/tiles/shared_tile.h"

namespace kgen {

using enum AttentionOperand::Index;

Softmax::Softmax(Frame& k, const AttentionShape& a, const QueryTile& tile, const Value& first_row, const HeadPart& part)
    : k_(k),
      a_(a),
      tile_(tile),
      first_row_(first_row),
      part_(part),
      top_(k.variables(2, Value::f32(-HUGE_VAL))),
      total_(k.variables(2, Value::f32(0))) {
  for (int half = 0; half < 2; half++) visible_[half] = tile.visible(first_row + fragment_row(k, half));
  const Value scale = k.setting(a.operand(kScale), Type::kF32, 1 / std::sqrt(a.size));
  queries_ = Fragments::of_rows({read_query(0, scale), read_query(1, scale)});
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
Values Softmax::read_query(int half, const Value& scale) {
  const NodeId q = a_.operand(kQ);
  const Case& c = k_.facts();
  const int columns = a_.size / part_.count;
  const Value row = tile_.tensor_row(first_row_ + fragment_row(k_, half));
  const auto start = [&](const Value& part) { return Index{row, part * columns + quarter(k_) * 2}; };
  const auto read_part = [&](const Value& part) {
    Values x;
    for (int first = 0; first < columns; first += 8)
      extend(x, k_.read(q, {row, start(part).column + first}, 2, Type::kF32));
    return x;
  };
  scale_[half] = k_.op("abs", {scale});
  Values words;
  if (k_.node(q).type == a_.type && c.dense_storage(q)) {
    const Address first = k_.address(q, start(part_.number), 2);
    for (int i = 0; i < columns / 8; i++) extend(words, load_words(k_, first.plus(int64_t{i} * kUnit), 4));
  } else {
    Values x = read_part(part_.number);
    Var top = k_.variable(Value::f32(0x1p-100));
    const auto raise_top = [&](const Values& elements) {
      for (const Value& element : elements) top = max(top, k_.op("abs", {element}));
    };
    raise_top(x);
    // The parts' scores are added, so they need the same power.
    k_.loop(1, part_.count, 1, [&](const Value& i) { raise_top(read_part((part_.number + i) % part_.count)); });
    const Value power = min(across_lanes(k_, top, larger, 4), 0x1p126).as(Type::kU32) & 0x7f800000;
    for (Value& element : x) element = element * (0x7f000000 - power).as(Type::kF32);
    scale_[half] = scale_[half] * power.as(Type::kF32);
    words = pack_elements(k_, c.lowering().features, a_.type, x);
  }
  const Value sign = a_.has(kScale) ? scale.as(Type::kU32) & 0x80000000 : Value::u32(0);
  for (Value& word : words) word = word ^ (sign | sign >> 16);
  return words;
}

/// Leaves tanh(score / cap). Most scores are far below the cap, where four terms of the series are exact in f32.
void Softmax::cap(RegisterTile& scores) {
  constexpr std::array kSeries = {1.0, -1.0 / 3, 2.0 / 15, -17.0 / 315};
  constexpr double kSmall = 0.2;
  const Value inverse = 1 / k_.setting(a_.operand(kSoftcap), Type::kF32, 0);
  scores.scale_rows({scale_[0] * inverse, scale_[1] * inverse});
  std::array<Value, 2> tops = {Value::f32(0), Value::f32(0)};
  for (const Cell cell : scores.cells())
    tops[cell.column % 2] = max(k_.op("abs", {scores[cell]}), tops[cell.column % 2]);
  k_.when(
      k_.op("vote.any", {max(tops[0], tops[1]) > kSmall}),
      [&] { scores.transform([&](const Value& x, Cell) { return hyperbolic_tangent(k_, x); }); },
      [&] { scores.transform([&](const Value& x, Cell) { return x * polynomial(x * x, kSeries); }); });
}

/// Changes each score by its element of a bias or a mask. Keys past the last are not seen, so they may read any.
void Softmax::for_each_score(NodeId operand, RegisterTile& scores, const Value& first_key,
                             const std::function<Value(Cell, const Value&)>& changed) {
  const Case& c = k_.facts();
  const Shape shape = scores_shape(c.kernel(), a_.op);
  const int width = c.vector(a_.capacity, 2);
  const bool whole_steps = c.vector(a_.capacity, kPanel) % scores.columns() == 0;
  const Value capacity = k_.narrow(a_.capacity);
  const Value first = (whole_steps ? min(first_key, capacity - scores.columns()) : first_key) + quarter(k_) * 2;
  Values elements;
  scores.transform([&](const Value&, Cell cell) {
    if (cell.column % width == 0) {
      const Value key = first + cell.column;
      const Index at{score_rows_[cell.half], whole_steps ? key : min(key, capacity - width)};
      elements = k_.read_broadcast(shape, operand, at, width);
    }
    return changed(cell, elements[cell.column % width]);
  });
}

/// The soft cap, then the bias, then the mask that the caller gives.
void Softmax::adjust(RegisterTile& scores, const Value& first_key) {
  if (a_.has(kSoftcap)) cap(scores);
  if (a_.has(kBias)) {
    const Value limit = k_.setting(a_.operand(kSoftcap), Type::kF32, 0);
    for_each_score(a_.operand(kBias), scores, first_key, [&](Cell cell, const Value& bias) {
      return fma(scores[cell], a_.has(kSoftcap) ? limit : scale_[cell.half], bias.to(Type::kF32));
    });
  }
  if (a_.has(kMask))
    for_each_score(a_.operand(kMask), scores, first_key,
                   [&](Cell cell, const Value& visible) { return select(visible != 0, scores[cell], -HUGE_VAL); });
}

void Softmax::mask(RegisterTile& scores, const Value& first_key, const Presence& presence) {
  Value partial = false;
  for (const auto& [begin, end] : visible_)
    partial = partial | (first_key + scores.columns() > end) | (a_.has(kWindow) ? first_key < begin : Value(false));
  for (const Value& word : presence.words) partial = partial | (word != 0xffffffff);
  k_.when(k_.op("vote.any", {partial}), [&] {
    const Value own = (first_key + quarter(k_) * 2).to(Type::kI32);
    scores.transform([&](const Value& score, Cell cell) {
      const auto& [begin, end] = visible_[cell.half];
      Value seen = end.to(Type::kI32) - own > cell.column;
      if (a_.has(kWindow)) seen = seen & (begin.to(Type::kI32) - own <= cell.column);
      if (!presence.words.empty()) {
        const Value bits = presence.words[cell.column / presence.run] >> quarter(k_) * 2;
        seen = seen & ((bits & 1 << cell.column % presence.run) != 0);
      }
      return select(seen, score, -HUGE_VAL);
    });
  });
}

RowVector Softmax::weigh(RegisterTile& scores, const Value& first_key, const Presence& presence) {
  adjust(scores, first_key);
  mask(scores, first_key, presence);
  const RowVector top = scores.row_max({top_[0], top_[1]});
  RowVector fades;
  RowVector shifts;
  Vars offsets = k_.variables(2, Value::f32(0));
  for (size_t half = 0; half < 2; half++) {
    shifts[half] = select(top[half] == -HUGE_VAL, 0, top[half]);
    fades[half] = k_.op("ex2.approx", {(top_[half] - shifts[half]) * rate_[half]});
    top_[half] = top[half];
    offsets[half] = shifts[half] * -rate_[half];
  }
  // One fma takes a score to its exponent, but a large offset's rounding would show. So those are subtracted first.
  constexpr double kLargeOffset = 256;
  k_.when(k_.op("vote.any", {max(k_.op("abs", {offsets[0]}), k_.op("abs", {offsets[1]})) > kLargeOffset}), [&] {
    scores.transform([&](const Value& score, Cell cell) { return score - shifts[cell.half]; });
    for (Var& offset : offsets) offset = Value::f32(0);
  });
  for (size_t half = 0; half < 2; half++) total_[half] = total_[half] * fades[half];
  scores.transform([&](const Value& score, Cell cell) {
    const Value weight = k_.op("ex2.approx", {fma(score, rate_[cell.half], offsets[cell.half])});
    total_[cell.half] += weight;
    return weight;
  });
  return fades;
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

RowVector Softmax::normalisers() const {
  RowVector factors;
  for (int half = 0; half < 2; half++)
    factors[half] =
        normaliser(k_, a_, tile_.tensor_row(first_row_ + fragment_row(k_, half)), exponent(half), total(half));
  return factors;
}

void Softmax::finish(const RegisterTile& sums) {
  finish_sums(k_, a_, tile_, {first_row_, part_.number * sums.columns()}, sums, normalisers());
}

/// Neighbouring lanes swap half of their sums, so that each has four columns in a row and a quad fills a sector.
void finish_sums(Frame& k, const AttentionShape& a, const QueryTile& tile, const Index& first, const RegisterTile& sums,
                 const RowVector& factors) {
  const Value odd = k.lane() % 2 == 1;
  for (int half = 0; half < 2; half++) {
    const Value row = first.row + fragment_row(k, half);
    const Value& factor = factors[half];
    std::vector<Values> quads;
    for (int column = 0; column < sums.columns(); column += 16) {
      Values& quad = quads.emplace_back(4);
      for (int i = 0; i < 2; i++) {
        const Value low = sums[{.half = half, .column = column + i}] * factor;
        const Value high = sums[{.half = half, .column = column + 8 + i}] * factor;
        const Value other = k.shuffle("xor", select(odd, low, high), 1);
        quad[i] = select(odd, other, low);
        quad[2 + i] = select(odd, high, other);
      }
    }
    k.when(row < tile.live_rows, [&] {
      const Index at{tile.tensor_row(row), first.column + k.lane() % 2 * 8 + quarter(k) / 2 * 4};
      for (size_t i = 0; i < quads.size(); i++) k.finish(a.group, {at.row, at.column + i * 16}, {quads[i]});
    });
  }
}

}  // namespace kgen
