#include "compiler/schedules/gemm/pack_rows.h"

#include <bit>

#include "compiler/kernel/math.h"
#include "compiler/kernel/row.h"

namespace kgen {
namespace {

RowLayout layout_for(int width, int64_t columns) {
  constexpr int64_t kMostHeld = 4096;
  const int64_t vectors = ceil_div(columns, width);
  if (vectors > kMostHeld) return {.width = width, .team = 256, .vectors = 0};
  const int64_t wanted = std::max<int64_t>(ceil_div(vectors, vectors > 1024 ? 4 : 2), kWarpSize);
  const auto team = static_cast<int>(std::bit_ceil<uint64_t>(wanted));
  return {.width = width, .team = team, .vectors = static_cast<int>(ceil_div(vectors, team))};
}

void build(const Case& c, const Products& p, const TokenOrder& order, const RowPacking& packing) {
  const int width = c.vector(p.depth, packing.width);
  const RowLayout layout = layout_for(width, packing.length.number().value_or(kUnbounded));
  Frame k(c, "pack_rows", layout.team);
  k.release_next();
  k.prefetch_constants(p.step);
  k.await_previous();
  Var statistic = k.variable(Value::f32(0));
  const Value from = order.source_row(k, k.block());
  Row row(k, layout, from, Value::u32(0), k.narrow(packing.length));
  const Row::Source input = row.source(Type::kF32, [&](const Index& at) {
    const Value inside = packing.length == Expr(p.depth) ? Value(true) : at.column < k.narrow(p.depth);
    return k.guarded(inside, Value::f32(0), width, [&] { return p.read_input(k, at, width, statistic); });
  });

  Var top = k.variable(Value::f32(0));
  row.for_each(input, [&](const Index&, const Values& x) {
    for (const Value& element : x) top = max(top, k.op("abs", {element}));
  });
  const Reducer both{.combine = [](const Values& a, const Values& b) { return Values{max(a[0], b[0]), a[1] + b[1]}; }};
  const Values totals = reduce_across(k, both, {top, statistic}, layout.team);
  const HalfScale scale(totals[0]);
  const Value to_halves = scale.factor();

  row.for_each(input, [&](const Index& at, Values x) {
    for (Value& element : x) element = element * to_halves;
    packing.write(k, {k.block(), at.column}, x);
  });
  k.when(k.thread() == 0, [&] {
    const Value factor = scale.inverse();
    k.store(Space::kGlobal, k.pointer(packing.factors).value + k.block().to(Type::kU64) * 4,
            {p.scales() ? factor * p.row_factor(k, from, totals[1]) : factor});
  });
  k.launch(order.packed_rows());
}

}  // namespace

void pack_rows(const Case& c, const Products& p, const TokenOrder& order, const RowPacking& packing) {
  for (const Case& variant : c.by_alignment({p.depth})) build(variant, p, order, packing);
}

}  // namespace kgen
