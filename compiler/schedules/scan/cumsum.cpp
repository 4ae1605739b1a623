// Running sums. The block goes over its row in stretches of one vector for each thread, and carries their total.
#include <bit>

#include "compiler/kernel/frame.h"
#include "compiler/kernel/reduction.h"
#include "compiler/schedules/scan/scan.h"

namespace kgen {
namespace {

void build(const Case& c, const Group& group) {
  const Node& op = c.kernel()[group.anchors[0]];
  const Type type = register_type(op.type);
  const int width = c.vector(op.shape.back(), 8);
  Frame k(c, "cumsum", threads_for_row(c, op.shape.back(), width));
  const Value columns = k.dim(op.shape.back());
  k.release_next();
  k.await_previous();
  k.launch(k.for_each_block(rows_of(op.shape), c.bound(rows_of(op.shape)), [&](const Value& row) {
    Var carried = k.variable(Value::of(type, 0));
    k.loop(0, columns, k.threads() * width, [&](const Value& first) {
      const Index at{row, first + k.thread() * width};
      const Value live = at.column < columns;
      Values sums = k.guarded(live, Value::of(type, 0), width, [&] { return k.read(op.operands[0], at, width, type); });
      for (int i = 1; i < width; i++) sums[i] = sums[i - 1] + sums[i];
      const Prefix prefix = prefix_across_block(k, sums.back());
      const Value before = carried + prefix.before;
      for (Value& sum : sums) sum = before + sum;
      k.when(live, [&] { k.finish(group, at, {sums}); });
      carried += prefix.total;
    });
  }));
}

}  // namespace

int threads_for_row(const Case& c, const Dim& columns, int each) {
  if (c.bound(columns) == kUnbounded) return 256;
  const int64_t wanted = std::clamp<int64_t>(ceil_div(c.bound(columns), each), kWarpSize, kMaxBlockThreads);
  return static_cast<int>(std::bit_ceil<uint64_t>(wanted));
}

Offer running_sums(const Case& c, const Step& step) {
  const Node& op = c.kernel()[step[0].anchors[0]];
  if (!op.is(kCumsum)) return Offer::decline("it is for cumsum");
  return Offer::take([group = step[0], columns = op.shape.back()](const Case& calls) {
    for (const Case& variant : calls.by_alignment({columns})) build(variant, group);
  });
}

}  // namespace kgen
