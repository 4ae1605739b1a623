// Rotary position embedding, as part of a prologue.
#include <cmath>
#include <numbers>

#include "compiler/kernel/lowerings.h"
#include "compiler/kernel/math.h"

namespace kgen {
namespace {

using enum RopeOperand::Index;

/// theta^(-2 i / D) in f64, for `count` pairs from `pair` on.
Values frequencies(Frame& k, const Node& rope, const Value& pair, int count) {
  const Dim& size = rope.shape.back();
  const NodeId theta = rope.operands[kTheta];
  Values result(count);
  if (!size.is_fixed() || (theta != kAbsent && !k.node(theta).is(ops::kNumber))) {
    const Value slope = logarithm(k, k.setting(theta, Type::kF64, kDefaultTheta)) * -2 / k.dim(size).to(Type::kF64);
    for (int i = 0; i < count; i++) result[i] = exponential(k, (pair + i).to(Type::kF64) * slope);
    return result;
  }
  // One constant factor for each bit of the index.
  const auto rate_of = [&](int64_t i) {
    return std::pow(theta == kAbsent ? kDefaultTheta : k.node(theta).real,
                    -2 * static_cast<double>(i) / static_cast<double>(size.number));
  };
  Value first = k.real(Type::kF64, 1);
  for (int64_t bit = count; bit < size.number / 2; bit *= 2)
    first = first * select((pair & bit) != 0, Value::of(Type::kF64, rate_of(bit)), 1);
  for (int i = 0; i < count; i++) result[i] = first * rate_of(i);
  return result;
}

std::vector<SineCosine> turns(Frame& k, const Node& rope, const Value& row, const Value& pair, int count) {
  const Value position = k.read_flat(rope.operands[kPositions], row / k.dim(rope.shape[rope.shape.size() - 2]));
  const Value scaled =
      position.to(Type::kF64) * (k.setting(rope.operands[kScale], Type::kF64, 1) * (0.5 / std::numbers::pi));
  Values rates = frequencies(k, rope, pair, count);
  std::vector<SineCosine> result;
  for (int i = 0; i < count; i++) {
    if (rope.operands[kFactors] != kAbsent)
      rates[i] = rates[i] / k.read_flat(rope.operands[kFactors], pair + i).to(Type::kF64);
    result.push_back(sine_cosine(k, scaled, rates[i], register_type(rope.type)));
  }
  return result;
}

/// Pairs are neighbours.
Values rotate_neighbours(Frame& k, const Node& rope, const Index& at, int count) {
  const int pairs = std::max(count / 2, 1);
  Values x = k.read(rope.operands[kX], {at.row, count == 1 ? at.column / 2 * 2 : at.column}, pairs * 2);
  size_t i = 0;
  for (const auto& [sine, cosine] : turns(k, rope, at.row, at.column / 2, pairs)) {
    std::tie(x[i], x[i + 1]) = std::pair(fma(x[i], cosine, -x[i + 1] * sine), fma(x[i + 1], cosine, x[i] * sine));
    i += 2;
  }
  return count == 1 ? Values{select(at.column % 2 == 0, x[0], x[1])} : x;
}

/// Pairs are half a head apart.
Values rotate_halves(Frame& k, const Node& rope, const Index& at, int count) {
  const int width = std::max(k.facts().vector(rope.shape.back(), 2 * count) / 2, 1);
  const Value half = k.dim(rope.shape.back()) / 2;
  Values result;
  for (int first = 0; first < count; first += width) {
    const Value column = at.column + first;
    const Value lower = column < half;
    const Values own = k.read(rope.operands[kX], {at.row, column}, width);
    const Values other = k.read(rope.operands[kX], {at.row, select(lower, column + half, column - half)}, width);
    const std::vector<SineCosine> turn = turns(k, rope, at.row, select(lower, column, column - half), width);
    for (int i = 0; i < width; i++)
      result.push_back(fma(own[i], turn[i].cosine, other[i] * select(lower, -turn[i].sine, turn[i].sine)));
  }
  return result;
}

}  // namespace

Values compute_rope(Frame& k, const Node& rope, const Index& at, int count) {
  return rope.word("style") == "neox" ? rotate_halves(k, rope, at, count) : rotate_neighbours(k, rope, at, count);
}

}  // namespace kgen
