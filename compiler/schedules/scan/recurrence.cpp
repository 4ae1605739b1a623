#include "compiler/schedules/scan/recurrence.h"

namespace kgen {

void Recurrence::launch(const Dim& items, const Dim& per_item, const std::function<void(Value, Value)>& body) {
  const Case& c = k_.facts();
  k_.release_next();
  if (!k_.is_constant(op_.operand("starts")) || !k_.is_constant(op_.operand("from")) ||
      !k_.is_constant(op_.operand("to")))
    k_.await_previous();
  const int64_t bound = saturating_product(c.bound(items), c.bound(per_item));
  const Expr grid = k_.for_each_block(Expr(items) * per_item, bound, [&](const Value& block) {
    const Value parts = k_.dim(per_item);
    body(k_.widened(block / parts, c.bound(items)), k_.widened(block % parts, c.bound(per_item)));
  });
  // The body may stand in a loop, where its own wait does not count for every path.
  k_.await_previous();
  k_.launch(grid);
}

Recurrence::Span Recurrence::last_span(const std::function<Value(const Value&, const Value&)>& reached) {
  const Value tokens = k_.dim(op_.shape[0]);
  const Value count = k_.dim(batch());
  const Value zero = Value::of(tokens.type(), 0);
  Var sequence = k_.variable(Value::of(count.type(), 0));
  Var first = k_.variable(zero);
  Var end = k_.variable(zero);
  Var start = k_.variable(zero);
  k_.loop(0, count, 1, [&](const Value& b) {
    const Value given = k_.read_flat(op_.operand("starts"), min(b + 1, count - 1)).to(Type::kI64);
    const Value clamped = min(max(given, 0), tokens.to(Type::kI64)).to(tokens.type());
    const Value next = select(b + 1 == count, tokens, max(start, clamped));
    const Value taken = reached(b, start);
    sequence = select(taken, b, sequence);
    first = select(taken, start, first);
    end = select(taken, next, end);
    start = next;
  });
  return {.sequence = sequence, .first = first, .end = end};
}

Recurrence::Span Recurrence::span_of(const Value& sequence) {
  if (!is_packed()) return {.sequence = sequence, .first = sequence, .end = sequence + 1};
  return last_span([&](const Value& number, const Value&) { return number == sequence; });
}

Recurrence::Slot Recurrence::slot_of(std::string_view list, const Value& sequence) {
  const Value id = k_.read_flat(op_.operand(list), sequence).to(Type::kI64).to(Type::kU64);
  return {.valid = id < k_.dim(k_.node(op_.written()).shape[0]), .id = id};
}

Value Recurrence::row_of(NodeId tensor, const Value& outer, const Dim& run, const Value& inner) {
  const int64_t bound = k_.facts().bound(rows_of(k_.node(tensor).shape));
  return k_.widened(k_.widened(outer, bound) * k_.dim(run) + inner, bound);
}

}  // namespace kgen
