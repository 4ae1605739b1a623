#include "compiler/sequences.h"

namespace kgen {

using enum AttentionOperand::Index;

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

Sequences::Keys Sequences::keys_of(const Value& query) {
  const Value batch = k_.dim(batch_).to(Type::kU64);
  const Value at = query.to(Type::kI64);
  Var sequence = k_.variable(batch);
  Var after = k_.variable(at);  // The first query of the next sequence.
  if (operand(kStarts) == kAbsent) {
    const Value each = k_.dim(attention_.shape[1]);
    sequence = (query / each).to(Type::kU64);
    after = ((sequence + 1) * each).to(Type::kI64);
  } else {
    k_.loop(0, batch, 1, [&](const Value& b) {
      const Value next = start_of(b + 1);
      k_.when((start_of(b) <= at) & (at < next), [&] { sequence = b, after = next; });
    });
  }
  const Value capacity = k_.dim(pages_each_ * keys_[1]).to(Type::kI64);
  const Value length = k_.guarded(sequence < batch, Value::of(Type::kI64, 0), 1, [&] {
    return Values{operand(kLengths) == kAbsent ? capacity : clamped(operand(kLengths), sequence, capacity)};
  })[0];
  const Value own_end = length - (after - at) + 1;
  const Value end = attention_.chosen() ? min(max(own_end, 0), length) : length;
  Value begin = Value::of(Type::kI64, 0);
  if (operand(kWindow) != kAbsent)
    begin = max(own_end - min(max(k_.setting(operand(kWindow), Type::kI64, 0), 0), kMaxElements), 0);
  return {sequence, begin.to(Type::kU64), end.to(Type::kU64)};
}

Sequences::Slot Sequences::slot_of(const Value& sequence, const Value& position) {
  const Value size = k_.dim(keys_[1]);
  if (operand(kPages) == kAbsent) return {true, sequence * size + position};
  const Value page = k_.read(operand(kPages), {sequence, position / size}).to(Type::kU64);
  return {page < k_.dim(keys_[0]), page * size + position % size};
}

}  // namespace kgen
