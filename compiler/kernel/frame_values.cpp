// Prologues and epilogues: the elements of values that are not stored.
#include <utility>

#include "compiler/kernel/lowerings.h"

namespace kgen {

Frame::ReadKey Frame::key_of(NodeId id, const Index& at, int count) const {
  const Operand& row = at.row.operand();
  const Operand& column = at.column.operand();
  return {id, region_number(), row.id, row.bits, column.id, column.bits, count};
}

void Frame::share_reads(const Body& body) {
  std::map<ReadKey, Values> known;
  auto* outer = std::exchange(shared_reads_, &known);
  body();
  shared_reads_ = outer;
}

void Frame::provide(NodeId id, const Index& at, const Values& values) {
  (*shared_reads_)[key_of(id, at, static_cast<int>(values.size()))] = values;
}

Values Frame::read(NodeId id, const Index& at, int count) {
  if (const auto anchor = anchor_values_.find(id); anchor != anchor_values_.end())
    return part(anchor->second, at.first, count);
  if (given_values_.contains(id)) return given_values_.at(id)(at, count);
  Values values;
  if (!shared_reads_) {
    share_reads([&] { values = read(id, at, count); });
    return values;
  }
  if (const auto known = shared_reads_->find(key_of(id, at, count)); known != shared_reads_->end())
    return known->second;
  values = case_.lowering().fusion.stored[id] ? load_stored(id, at, count) : compute(id, at, count);
  // A constant that knows its builder can take part in arithmetic with other constants.
  for (Value& value : values) value = Value(this, value.operand());
  provide(id, at, values);
  return values;
}

bool Frame::is_constant(NodeId id) const {
  if (id == kAbsent) return true;
  if (!case_.lowering().fusion.stored[id])
    return std::ranges::all_of(node(id).operands, [&](NodeId operand) { return is_constant(operand); });
  const Storage& storage = case_.lowering().storage.at(id);
  return storage.is_const() || (storage.parameter && storage.parameter->scalar);
}

void Frame::with_value(NodeId id, const std::function<Values(const Index&, int)>& elements, const Body& body) {
  given_values_[id] = elements;
  body();
  given_values_.erase(id);
}

void Frame::with_value(NodeId id, const Value& element, const Body& body) {
  with_value(id, [&](const Index&, int count) { return Values(count, Value(this, element.operand())); }, body);
}

Values Frame::read(NodeId id, const Index& at, int count, Type type) {
  Values values = read(id, at, count);
  for (Value& value : values) value = value.to(type);
  return values;
}

Values Frame::read_broadcast(const Shape& shape, NodeId id, const Index& at, int count) {
  const Shape& own = node(id).shape;
  Values values = read(id, broadcast(shape, own, at), columns_of(own) == Dim(1) ? 1 : count);
  values.resize(count, Value(values[0]));
  return values;
}

Value Frame::setting(NodeId id, Type type, double fallback) {
  return id == kAbsent ? real(type, fallback) : read(id, {Value::u32(0), Value::u32(0)}).to(type);
}

Values Frame::load_stored(NodeId id, const Index& at, int count) {
  const DType type = node(id).type;
  const Storage& storage = case_.lowering().storage.at(id);
  if (storage.parameter && storage.parameter->scalar) {
    const int bytes = info(type).bytes;
    return {bytes >= 4 ? argument(storage.address, register_type(type))
                       : from_bits(*this, type, argument(storage.address, Type::kU32) & ((1 << bytes * 8) - 1))};
  }
  if (!is_block(type)) return load_elements(*this, type, address(id, at, count), count);
  const Value column = widened(at.column, saturating_product(case_.bound(columns_of(node(id).shape)), 2));
  return case_.lowering().decode_blocks(*this, type, row_address(id, at.row), column, count);
}

Values Frame::compute(NodeId id, const Index& at, int count) {
  const Node& op = node(id);
  if (op.is(ops::kExtent)) return {dim(op.dim("dim")).to(Type::kI64)};
  if (op.is(ops::kNumber)) return {is_integer(op.type) ? Value::of(Type::kI64, op.integer) : real(Type::kF64, op.real)};
  const int outer_line = set_line(op.line);
  Values values;
  switch (op.op->access) {
    case Access::kPointwise: values = compute_pointwise(op, at, count); break;
    case Access::kView: values = compute_view(id, at, count); break;
    case Access::kGather: values = gather_lowerings().at(op.op->name)(*this, op, at, count); break;
    default: bug(strf("a schedule reads {}, which is neither stored nor given", op.op->name));
  }
  set_line(outer_line);
  return values;
}

Values Frame::compute_view(NodeId id, const Index& at, int count) {
  Values values;
  through_view(id, at, count, [&](NodeId base, const Index& inner, int width) {
    extend(values, read(base, inner, width, register_type(node(id).type)));
  });
  return values;
}

Values Frame::compute_pointwise(const Node& op, const Index& at, int count) {
  std::vector<Values> elements(count);
  for (size_t i = 0; i < op.operands.size(); i++) {
    const bool converts = !op.is(ops::kCast) && op.op->operands[i].meaning != Meaning::kCondition;
    const Values operand = read_broadcast(op.shape, op.operands[i], at, count);
    for (int j = 0; j < count; j++)
      elements[j].push_back(converts ? operand[j].to(register_type(op.operand_type)) : operand[j]);
  }
  Values results;
  for (const Values& operands : elements) {
    if (op.is(ops::kCast)) {
      results.push_back(cast_element(*this, case_.lowering().features, op.type, operands[0]));
      continue;
    }
    const Value result = pointwise_lowerings().at(op.op->name)(*this, operands);
    const Value held = result.to(register_type(op.type));
    // A condition is 0 or 1, also after its bits have been turned.
    results.push_back(op.type == DType::kI1 && result.type() != Type::kI1 ? held & 1 : held);
  }
  return results;
}

void Frame::write(NodeId id, const Index& at, const Values& values) {
  through_view(id, {at.row, at.column}, static_cast<int>(values.size()),
               [&](NodeId base, const Index& inner, int count) {
                 const auto first = values.begin() + inner.first;
                 store_elements(*this, case_.lowering().features, node(id).type, address(base, inner, count),
                                {first, first + count});
               });
}

Values Frame::root_values(NodeId root, const Index& at, int count) {
  if (anchor_values_.contains(root) || given_values_.contains(root)) return read(root, at, count);
  Values values;
  // Writing casts anyway.
  const auto evaluate = [&] {
    values = node(root).is(ops::kCast) ? read(node(root).operands[0], at, count) : compute(root, at, count);
  };
  shared_reads_ ? evaluate() : share_reads(evaluate);
  return values;
}

void Frame::finish(NodeId root, const Index& at, int count) { write(root, at, root_values(root, at, count)); }

Values Frame::epilogue(const Group& group, const Index& at, const std::vector<Values>& anchors) {
  for (size_t i = 0; i < anchors.size(); i++) anchor_values_[group.anchors[i]] = anchors[i];
  const Shape& shape = node(group.root).shape;
  const int count = static_cast<int>(anchors[0].size());
  const int width = case_.vector(columns_of(shape), count);
  Values all;
  for (int i = 0; i < count; i += width)
    extend(all,
           root_values(group.root, reshaped(node(group.anchors[0]).shape, shape, {at.row, at.column + i, i}), width));
  anchor_values_.clear();
  return all;
}

void Frame::deliver(const Group& group, const Index& at, const Values& values) {
  const Shape& shape = node(group.root).shape;
  const int count = static_cast<int>(values.size());
  const int width = case_.vector(columns_of(shape), count);
  for (int i = 0; i < count; i += width)
    write(group.root, reshaped(node(group.anchors[0]).shape, shape, {at.row, at.column + i}), part(values, i, width));
}

void Frame::finish(const Group& group, const Index& at, const std::vector<Values>& anchors) {
  deliver(group, at, epilogue(group, at, anchors));
}

}  // namespace kgen
