// Index arithmetic: reshapes, views, broadcasting and addresses.
#include "compiler/kernel/lowerings.h"

namespace kgen {

Index Frame::index_of(const Shape& shape, const Value& position) {
  if (rows_of(shape) == Dim(1)) return {Value::u32(0), position};
  const Value columns = dim(columns_of(shape));
  return {widened(position / columns, case_.bound(rows_of(shape))),
          widened(position % columns, case_.bound(columns_of(shape)))};
}

Value Frame::position_of(const Shape& shape, const Index& at) {
  return widened(at.row, case_.bound(product(shape))) * dim(columns_of(shape)) + at.column;
}

Index Frame::reshaped(const Shape& from, const Shape& to, const Index& at) {
  if (columns_of(from) == columns_of(to)) return at;
  Index result = index_of(to, position_of(from, at));
  result.first = at.first;
  return result;
}

Index Frame::broadcast(const Shape& from, const Shape& to, const Index& at) {
  Index result{at.row, columns_of(to) == Dim(1) ? Value::u32(0) : at.column, at.first};
  if (rows_of(from) == rows_of(to)) return result;
  result.row = Value::u32(0);
  Dim inner_from;
  Dim inner_to;
  for (size_t back = 2; back <= to.size(); back++) {
    const Dim& extent = to[to.size() - back];
    if (extent != Dim(1))
      result.row =
          result.row + widened(at.row / dim(inner_from) % dim(extent), case_.bound(rows_of(to))) * dim(inner_to);
    inner_from = inner_from * from[from.size() - back];
    inner_to = inner_to * extent;
  }
  return result;
}

/// Calls `piece` for each run of the elements that is a legal vector in the value under the view.
void Frame::through_view(NodeId id, const Index& at, int count, const Piece& piece) {
  const Node& view = node(id);
  if (!view.is(Access::kView)) {
    piece(id, at, count);
    return;
  }
  const ViewLowering& lowering = view_lowerings().at(view.op->name);
  const Shape& source = node(view.operands[0]).shape;
  const int width = lowering.width(case_, view, case_.vector(columns_of(source), count));
  for (int i = 0; i < count; i += width) {
    Index inner = lowering.map(*this, view, {at.row, at.column + i});
    inner.first = at.first + i;
    through_view(view.operands[0], inner, width, piece);
  }
}

Address Frame::row_address(NodeId id, const Value& row) {
  const Storage storage =
      node(id).is(Access::kView) ? case_.dense_storage(id).value() : case_.lowering().storage.at(id);
  const Parameter* parameter = storage.parameter;
  const Shape& shape = node(id).shape;
  const TypeInfo& type = info(node(id).type);
  const bool constant = parameter && parameter->role == Parameter::kConst;
  const Address base{
      constant ? Space::kConst : Space::kGlobal,
      argument(storage.address, Type::kU64, constant ? ThreadParameter::kConstPointer : ThreadParameter::kPointer),
      alignment_of(type.type)};
  if (row.constant() == 0) return base;
  if (!parameter || parameter->stride_count() == 0) {
    const int64_t bound = saturating_product(case_.bound(product(shape)) / type.block, type.bytes);
    const Value pitch = widened(dim(columns_of(shape)) / type.block, bound) * type.bytes;
    return base.plus(widened(row, bound) * pitch,
                     int64_t{case_.vector(columns_of(shape), 16 * type.block)} / type.block * type.bytes);
  }
  Value elements = Value::u32(0);
  Value rest = row;
  for (size_t axis = parameter->stride_count(); axis-- > 0; rest = rest / dim(shape[axis]))
    elements = elements + (axis == 0 ? rest : rest % dim(shape[axis])) *
                              argument(Expr::named(parameter->stride_name(axis)), Type::kU64);
  return base.plus(elements / type.block * type.bytes,
                   int64_t{type.block == 1 ? case_.stride_vector(16) : 1} * type.bytes);
}

Address Frame::address(NodeId id, const Index& at, int multiple) {
  const TypeInfo& type = info(node(id).type);
  std::vector<Address> pieces;
  const Piece add = [&](NodeId base, const Index& inner, int count) {
    const Address row = row_address(base, inner.row);
    const int64_t bound = saturating_product(case_.bound(columns_of(node(base).shape)), 8);
    pieces.push_back(inner.column.constant() == 0 ? row
                                                  : row.plus(widened(inner.column / type.block, bound) * type.bytes,
                                                             bytes_of(type.type, count)));
  };
  const int count = std::max(multiple, type.block);
  // A contiguous view is a tensor at an offset, whose rows are as well aligned as those of any other.
  if (case_.dense_storage(id)) {
    add(id, at, case_.vector(columns_of(node(id).shape), count));
  } else {
    through_view(id, at, count, add);
  }
  return pieces[0];
}

}  // namespace kgen
