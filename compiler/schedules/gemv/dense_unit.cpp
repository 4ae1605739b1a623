// A product's order along K is free, so a lane takes eight consecutive columns of every 32 from both operands.
#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/schedules/gemv/unit_product.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

constexpr int kOwn = 8;
constexpr int kRun = 4 * kOwn;

bool is_held(const Frame& k, const Products& p) { return k.node(p.input).type == p.matrices[0].type && !p.scales(); }

/// Brings the largest of a quad's elements to 2^14, as f16 needs. Returns the factor that undoes it.
Value normalise(Frame& k, Values& x) {
  Value top = Value::f32(0);
  for (const Value& element : x) top = max(top, k.op("abs", {element}));
  const HalfScale scale(across_lanes(k, top, larger, 4));
  const Value factor = scale.factor();
  for (Value& element : x) element = element * factor;
  return scale.inverse();
}

/// As words, the smallest term first.
std::vector<Values> split_into_terms(Frame& k, DType type, Values x, int count) {
  std::vector<Values> terms;
  for (int term = 0; term < count; term++) {
    const Values words = pack_elements(k, k.facts().lowering().features, type, x);
    terms.insert(terms.begin(), words);
    for (size_t i = 0; i < x.size() && term + 1 < count; i++) {
      const Value held = from_bits(k, type, words[i / 2] >> i % 2 * 16 & 0xffff);
      x[i] = select(k.op("abs", {held}) < HUGE_VAL, x[i] - held, 0);
    }
  }
  return terms;
}

}  // namespace

int dense_terms(const Frame& k, const Products& p) {
  if (is_held(k, p) || std::ranges::all_of(p.matrices, &Matrix::fast)) return 1;
  return p.matrices[0].type == DType::kF16 ? 2 : 3;
}

UnitProduct dense_unit(Frame& k, const Products& p, int unit, const Value& column) {
  const DType type = p.matrices[0].type;
  const Index start{.row = min(k.lane() / 4, p.token_count(k) - 1), .column = column + quarter(k) * kOwn};
  // The last unit may be short. Its missing runs have zeros for an input, and repeat its last weights.
  const Value left = k.narrow(p.depth) - column;
  const bool is_whole = p.depth.number % unit == 0;
  const auto exists = [&](int first) { return is_whole || first == 0 ? Value(true) : first < left; };
  Var statistic = k.variable(Value::f32(0));
  std::vector<Values> terms(1);
  std::optional<std::array<Value, 2>> factors;
  if (is_held(k, p) && k.facts().dense_storage(p.input)) {
    const Address own = k.address(p.input, start, kOwn);
    for (int first = 0; first < unit; first += kRun)
      extend(terms[0], k.guarded(exists(first), Value::u32(0), 4,
                                 [&] { return load_words(k, own.plus(int64_t{first} * 2), kUnit); }));
  } else {
    Values x;
    for (int first = 0; first < unit; first += kRun)
      extend(x, k.guarded(exists(first), Value::f32(0), kOwn,
                          [&] { return p.read_input(k, {start.row, start.column + first}, kOwn, statistic); }));
    if (!is_held(k, p)) {
      // A lane's sums are those of two other quads' tokens.
      const Value factor = normalise(k, x);
      factors = {k.shuffle("from", factor, quarter(k) * 8), k.shuffle("from", factor, quarter(k) * 8 + 4)};
    }
    terms = split_into_terms(k, type, x, dense_terms(k, p));
  }

  const auto multiply = [=, &k](DType weights, const std::array<Address, 2>& rows) {
    std::array<Values, 2> words;
    for (size_t half = 0; half < 2; half++)
      for (int first = 0; first < unit; first += kRun) {
        const Value run = is_whole ? Value::u32(first) : min(left - kRun, first);
        extend(words[half], load_words(k, rows[half].plus(quarter(k) * kUnit + run * 2, kUnit), kUnit));
      }
    const Fragments a = Fragments::of_rows(words);
    Values sums(4, Value::f32(0));
    for (const Values& b : terms)
      for (int i = 0; i < a.slices(); i++) sums = multiply_add(k, weights, a.slice(i), part(b, 2 * i, 2), sums);
    for (size_t i = 0; i < sums.size() && factors; i++) sums[i] = sums[i] * (*factors)[i % 2];
    return sums;
  };
  return {.multiply = multiply, .statistic = p.scales() ? across_lanes(k, statistic, add, 4) : Value()};
}

}  // namespace kgen
