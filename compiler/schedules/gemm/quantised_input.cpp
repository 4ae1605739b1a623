#include "compiler/schedules/gemm/quantised_input.h"

#include "compiler/kernel/math.h"
#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemm/pack_rows.h"

namespace kgen {
namespace {

constexpr int kWidth = 8;
constexpr int kWarpColumns = kWidth * kWarpSize;

}  // namespace

QuantisedInput::QuantisedInput(const Case& c, const Products& p, const TokenOrder& order)
    : case_(c),
      rows_(order.packed_rows()),
      length_(ceil_div(Expr(p.depth), kWarpColumns) * kWarpColumns),
      slot_(c.lowering().workspace.take(records() * (kRecordBytes + kTotalsBytes) + rows_ * 4)) {
  pack_rows(c, p, order,
            {.width = kWidth,
             .length = length_,
             .factors = factors(),
             .write = [this](Frame& k, const Index& at, const Values& x) { write(k, at, x); }});
}

QuantisedInput::~QuantisedInput() { case_.lowering().workspace.release(slot_); }

Value QuantisedInput::number(Frame& k, const Value& chunk, const Value& row) const {
  return chunk.to(Type::kU64) * k.narrow(rows_) + row;
}

Address QuantisedInput::record(Frame& k, const Value& chunk, const Value& row) const {
  return k.pointer(slot_.address).plus(number(k, chunk, row) * kRecordBytes, kRecordBytes);
}

Address QuantisedInput::totals(Frame& k, const Value& chunk, const Value& row) const {
  return k.pointer(slot_.address + records() * kRecordBytes).plus(number(k, chunk, row) * kTotalsBytes, kTotalsBytes);
}

void QuantisedInput::write(Frame& k, const Index& at, const Values& x) const {
  const Quantised q = quantise(k, x, kActivationGroup / kWidth);
  const Value total = across_lanes(k, total_of(k, q.words), add, kMeanOf / kWidth);
  const Value chunk = at.column / kChunk;
  const Value column = at.column % kChunk;
  const Value own = record(k, chunk, at.row).value;
  k.store(Space::kGlobal, own + column, q.words);
  k.when(column % kActivationGroup == 0,
         [&] { k.store(Space::kGlobal, own + kChunk + column / kActivationGroup * 4, {q.scale}); });
  k.when(column % kMeanOf == 0, [&] {
    const Value mean = total.to(Type::kF32) * q.scale * (1.0 / kMeanOf);
    store_elements(k, {}, DType::kF16, totals(k, chunk, at.row).plus(column / kMeanOf * 2, 2), {mean});
  });
}

}  // namespace kgen
