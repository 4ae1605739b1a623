#include "compiler/schedules/attention/sequences.h"

namespace kgen {

using enum AttentionOperand::Index;

std::pair<Value, Value> visible_keys(const Node& attention, const Value& own_end, const Value& length,
                                     const Value& window) {
  const bool windowed = attention.operands[kWindow] != kAbsent;
  const Value begin = windowed ? max(own_end - window, 0) : Value::of(own_end.type(), 0);
  if (attention.flag("causal")) return {begin, max(own_end, 0)};
  return {begin, windowed ? min(max(own_end + max(window - 1, 0), 0), length) : length};
}

Value score_row(Frame& k, const Node& attention, const Value& row) {
  const Shape scores = scores_shape(k.facts().kernel(), attention);
  const Value heads = k.dim(scores[1]);
  const Value queries = k.dim(scores[2]);
  const Value query = row / heads;
  return (query / queries * heads + row % heads) * queries + query % queries;
}

Sequences::Sequences(Frame& k, const Node& attention)
    : k_(k),
      attention_(attention),
      keys_(k.node(operand(kK)).shape),
      batch_(k.node(operand(operand(kPages) == kAbsent ? kK : kPages)).shape[0]),
      queries_(product(std::span(attention.shape).first(attention.shape.size() - 2))),
      pages_each_(operand(kPages) == kAbsent ? Dim(1) : k.node(operand(kPages)).shape[1]) {}

Value Sequences::clamped(NodeId list, const Value& index, const Value& highest) {
  return min(max(k_.read_flat(list, index).to(Type::kI64), 0), highest.to(Type::kI64));
}

/// Sequences past the end of `starts` begin at the end of the queries.
Value Sequences::start_of(const Value& sequence) {
  const Value total = k_.dim(queries_).to(Type::kI64);
  return k_.guarded(sequence < k_.dim(k_.node(operand(kStarts)).shape[0]), total, 1,
                    [&] { return Values{clamped(operand(kStarts), sequence, total)}; })[0];
}

Sequences::Span Sequences::last_span(const std::function<Value(const Value&, const Value&)>& reached) {
  const Value batch = k_.dim(batch_).to(Type::kU64);
  Var from = k_.variable(start_of(Value::of(Type::kU64, 0)));
  Var number = k_.variable(Value::of(Type::kU64, 0));
  Var first = k_.variable(Value::of(Type::kI64, 0));
  Var end = k_.variable(from);
  k_.loop(0, batch + 1, 1, [&](const Value& b) {
    const Value next = select(b == batch, k_.dim(queries_).to(Type::kI64), max(from, start_of(b + 1)));
    k_.when(reached(b + 1, from), [&] { number = b + 1, first = from, end = next; });
    from = next;
  });
  return {number - 1, first, end, number};
}

Value Sequences::length_of(const Value& sequence) {
  const Value capacity = k_.dim(pages_each_ * keys_[1]).to(Type::kI64);
  const Value exists = operand(kStarts) == kAbsent ? Value(true) : sequence < k_.dim(batch_);
  return k_.guarded(exists, Value::of(Type::kI64, 0), 1, [&] {
    return Values{operand(kLengths) == kAbsent ? capacity : clamped(operand(kLengths), sequence, capacity)};
  })[0];
}

Value Sequences::window(int64_t highest) { return min(max(k_.setting(operand(kWindow), Type::kI64, 0), 0), highest); }

Sequences::Keys Sequences::keys_of(const Value& query) {
  const Value at = query.to(Type::kI64);
  Span span;
  if (operand(kStarts) == kAbsent) {
    const Value each = k_.dim(attention_.shape[1]);
    span.sequence = (query / each).to(Type::kU64);
    span.end = ((span.sequence + 1) * each).to(Type::kI64);
  } else {
    span = last_span([&](const Value&, const Value& first) { return first <= at; });
  }
  const Value length = length_of(span.sequence);
  const Value own_end = length - (span.end - at) + 1;
  const auto [begin, end] = visible_keys(attention_, own_end, length, window(kMaxElements));
  return {span.sequence, begin.to(Type::kU64), end.to(Type::kU64)};
}

Sequences::Slot Sequences::slot_of(const Value& sequence, const Value& position) {
  const Value size = k_.dim(keys_[1]);
  if (operand(kPages) == kAbsent) return {true, sequence * size + position};
  const Value page = k_.read(operand(kPages), {sequence, position / size}).to(Type::kU64);
  return {page < k_.dim(keys_[0]), page * size + position % size};
}

}  // namespace kgen
