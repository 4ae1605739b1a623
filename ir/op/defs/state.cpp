// The effects: ops that write an inout parameter.
#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

void store(Typing& t) {
  expect_state(t, 0);
  t.expect_indices(2);
  const Shape& cache = t.in(0).shape;
  const Shape& rows = t.in(1).shape;
  const Shape& slots = t.in(2).shape;
  if (rows.size() <= slots.size() || !std::equal(slots.begin(), slots.end(), rows.begin()))
    Typing::reject(2, strf("{}, and {}", t.subject(1), t.subject(2)),
                   "give one slot for each row: rows [T, ...] and slots [T]");
  const Shape row(rows.begin() + std::ssize(slots), rows.end());
  if (cache.size() <= row.size() || !std::equal(row.rbegin(), row.rend(), cache.rbegin()))
    Typing::reject(1, strf("{}, and {}", t.subject(0), t.subject(1)),
                   strf("the cache must end in the shape of a row, {}; reshape() costs nothing", shape_text(row)));
  t.result(t.in(0).type, rows);
}

void assign(Typing& t) {
  expect_state(t, 0);
  if (is_block(t.in(0).type)) t.expect_shape(1, t.in(0).shape);
  t.expect_broadcast(1, t.in(0).shape, "the shape of what is assigned");
  t.result(t.in(0).type, t.in(0).shape);
}

}  // namespace

void expect_state(const Typing& t, size_t operand) {
  const NodeId target = t.node.operands[operand];
  if (!t.kernel.is_state(target))
    Typing::reject(operand, strf("{} can only write an inout parameter", t.node.op->name),
                   "declare the cache as `inout name: type[...]`");
  for (const Node* view = &t.in(operand); view->is(Access::kView); view = &t.kernel[view->operands[0]])
    if (view->is("windows") || view->type != t.kernel[view->operands[0]].type)
      Typing::reject(operand, strf("this view of {} cannot be written", describe(t.kernel[t.kernel.viewed(target)])),
                     "write through reshapes, slices, and transposes that keep blocks whole");
}

std::vector<OpDef> state_ops() {
  return {
      {.name = ops::kStore,
       .access = Access::kEffect,
       .operands = {{.name = "cache"}, {.name = "rows"}, {.name = "slots", .meaning = Meaning::kSlot}},
       .rule = store},
      {.name = ops::kAssign,
       .access = Access::kEffect,
       .operands = {{.name = "state"}, {.name = "value"}},
       .rule = assign},
  };
}

}  // namespace kgen
