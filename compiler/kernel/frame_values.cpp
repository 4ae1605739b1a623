// Prologues and epilogues: the elements of values that are not stored.
#include <utility>

#include "compiler/kernel/frame.h"
#include "compiler/kernel/math.h"
#include "compiler/quant/block_reader.h"

namespace kgen {

Values Frame::read(NodeId id, const Index& at, int count) {
  if (const auto anchor = anchor_values_.find(id); anchor != anchor_values_.end())
    return {anchor->second.begin() + at.first, anchor->second.begin() + at.first + count};
  if (given_values_.contains(id)) return given_values_.at(id)(at, count);
  if (!case_.lowering().fusion.stored[id]) return compute(id, at, count);
  return remember(is_constant(id), register_type(node(id).type), count, [&] { return load_stored(id, at, count); });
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

void Frame::rehearse(Pass pass, const Body& body) {
  pass_ = pass, pass_region_ = region(), turn_ = 0;
  body();
  pass_ = Pass::kNone;
}

Values Frame::remember(bool constant, Type type, int count, const std::function<Values()>& compute) {
  if (pass_ == Pass::kNone) return compute();
  const int turn = turn_++;
  if (remembered_.contains(turn)) return remembered_.at(turn);
  if (pass_ == Pass::kBeforeWait && !constant) return Values(count, Value(this, Operand::integer(type, 0)));
  const Pass pass = std::exchange(pass_, Pass::kNone);
  Values values = compute();
  pass_ = pass;
  if (pass == Pass::kLast || region() != pass_region_) return values;
  for (Value& value : values)
    if (!is_wide(type)) value = op("pin", {value});
  return remembered_[turn] = values;
}

Values Frame::read(NodeId id, const Index& at, int count, Type type) {
  Values values = read(id, at, count);
  for (Value& value : values) value = value.to(type);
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
  return BlockReader(*this, type, row_address(id, at.row), column, count).elements(0, count);
}

Values Frame::compute(NodeId id, const Index& at, int count) {
  const Node& op = node(id);
  switch (op.op) {
    case Op::kNumber:
      return {Value(
          this, is_integer(op.type) ? Operand::integer(Type::kI64, op.integer) : Operand::real(Type::kF64, op.real))};
    case Op::kExtent: return {dim(op.from).to(Type::kI64)};
    case Op::kEmbed: return compute_embed(op, at, count);
    case Op::kRope: return compute_rope(*this, op, at, count);
    case Op::kReshape:
    case Op::kSlice: {
      Values values;
      through_view(id, at, count, [&](NodeId base, const Index& inner, int n) {
        for (const Value& value : read(base, inner, n, register_type(op.type))) values.push_back(value);
      });
      return values;
    }
    default: return compute_elementwise(op, at, count);
  }
}

Values Frame::compute_elementwise(const Node& op, const Index& at, int count) {
  std::vector<Values> operands;
  for (const NodeId operand : op.operands) {
    const Shape& shape = node(operand).shape;
    Values values = read(operand, broadcast(op.shape, shape, at), columns_of(shape) == Dim(1) ? 1 : count);
    values.resize(count, Value(values[0]));
    operands.push_back(values);
  }
  const Type type = register_type(op.type);
  Values result(count);
  for (int i = 0; i < count; i++)
    result[i] = op.op == Op::kCast
                    ? cast_element(*this, case_.lowering().features, op.type, operands[0][i])
                    : apply_elementwise(*this, op.op, operands.front()[i].to(type), operands.back()[i].to(type));
  return result;
}

/// The gather is remembered as a whole. Its row comes from the id, which an early pass may not know yet, so even a load
/// from a const table cannot be kept by itself.
Values Frame::compute_embed(const Node& op, const Index& at, int count) {
  const NodeId table = op.operands[0];
  const NodeId ids = op.operands[1];
  const Dim& rows = node(table).shape[0];
  const Type type = register_type(op.type);
  return remember(is_constant(table) && is_constant(ids), type, count, [&] {
    const Value id = read_flat(ids, at.row).to(Type::kU64);  // A negative id becomes a huge one.
    return guarded(id < dim(rows), Value::of(type, 0), count,
                   [&] { return read(table, {widened(id, case_.bound(rows)), at.column}, count); });
  });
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
  if (anchor_values_.contains(root)) return read(root, at, count);
  // Writing casts anyway.
  return node(root).op == Op::kCast ? read(node(root).operands[0], at, count) : compute(root, at, count);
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
