// The lowerings of views and gathers.
#include "compiler/kernel/lowerings.h"

namespace kgen {
namespace {

const Shape& source_of(const Case& c, const Node& op) { return c.kernel()[op.operands[0]].shape; }

bool is_along_rows(const Case& c, const Node& op) { return op.setting("axis") + 1 == std::ssize(source_of(c, op)); }

/// The index along each axis.
Values coordinates_of(Frame& k, const Shape& shape, const Index& at) {
  if (shape.empty()) return {};
  Values all(shape.size(), at.column);
  Value rest = at.row;
  for (size_t axis = shape.size() - 1; axis-- > 0; rest = rest / k.dim(shape[axis]))
    all[axis] = shape[axis] == Dim(1) ? Value::u32(0) : axis == 0 ? rest : rest % k.dim(shape[axis]);
  return all;
}

Index index_at(Frame& k, const Shape& shape, const Values& coordinates) {
  const Case& c = k.facts();
  if (shape.empty()) return {Value::u32(0), Value::u32(0)};
  const int64_t rows = c.bound(rows_of(shape));
  Value row = k.widened(Value::u32(0), rows);
  for (size_t axis = 0; axis + 1 < shape.size(); axis++)
    row = row * k.widened(k.dim(shape[axis]), rows) + k.widened(coordinates[axis], rows);
  return {row, k.widened(coordinates.back(), c.bound(shape.back()))};
}

/// A place, taken apart at one axis only, which needs fewer divisions than all coordinates do.
class AxisPlace {
 public:
  AxisPlace(Frame& k, const Shape& shape, size_t axis, const Index& at) : k_(k), axis_(axis), at_(at) {
    if (axis + 1 == shape.size()) {
      along = at.column;
      return;
    }
    below_ = product(std::span(shape).subspan(axis + 1, shape.size() - axis - 2));
    const Value lines = at.row / k.dim(below_);
    along = axis == 0 ? lines : lines % k.dim(shape[axis]);
    outer_ = axis == 0 ? Value::u32(0) : lines / k.dim(shape[axis]);
  }

  /// The place at `position` along the axis, in a shape that differs only there.
  Index moved(const Shape& shape, const Value& position) const {
    const Case& c = k_.facts();
    if (axis_ + 1 == shape.size()) return {at_.row, k_.widened(position, c.bound(shape.back()))};
    const auto wide = [&](const Value& value) { return k_.widened(value, c.bound(rows_of(shape))); };
    const Value below = k_.dim(below_);
    return {(wide(outer_) * wide(k_.dim(shape[axis_])) + wide(position)) * wide(below) + wide(at_.row % below),
            at_.column};
  }

  Value along;

 private:
  Frame& k_;
  size_t axis_;
  Index at_;
  Dim below_;
  Value outer_;
};

constexpr ViewLowering kReshape = {
    .width = [](const Case&, const Node&, int most) { return most; },
    .map = [](Frame& k, const Node& view,
              const Index& at) { return k.reshaped(view.shape, source_of(k.facts(), view), at); }};

constexpr ViewLowering kSlice = {
    .width = [](const Case& c, const Node& view,
                int most) { return is_along_rows(c, view) ? c.vector(view.dim("from"), most) : most; },
    .map =
        [](Frame& k, const Node& view, const Index& at) {
          const Shape& source = source_of(k.facts(), view);
          const int64_t axis = view.setting("axis");
          const AxisPlace place(k, view.shape, axis, at);
          return place.moved(source, k.widened(place.along, k.facts().bound(source[axis])) + k.dim(view.dim("from")));
        }};

constexpr ViewLowering kTranspose = {.width =
                                         [](const Case&, const Node& view, int most) {
                                           const Shape& axes = view.list("axes");
                                           return axes.empty() || axes.back() == Dim(std::ssize(axes) - 1) ? most : 1;
                                         },
                                     .map =
                                         [](Frame& k, const Node& view, const Index& at) {
                                           const Values own = coordinates_of(k, view.shape, at);
                                           Values source(own.size());
                                           for (size_t axis = 0; axis < own.size(); axis++)
                                             source[view.list("axes")[axis].number] = own[axis];
                                           return index_at(k, source_of(k.facts(), view), source);
                                         }};

constexpr ViewLowering kWindows = {
    .width = [](const Case& c, const Node& view,
                int most) { return is_along_rows(c, view) ? c.vector(view.setting("stride"), most) : most; },
    .map =
        [](Frame& k, const Node& view, const Index& at) {
          const Shape& source = source_of(k.facts(), view);
          const int64_t axis = view.setting("axis");
          Values place = coordinates_of(k, view.shape, at);
          place[axis] =
              k.widened(place[axis], k.facts().bound(source[axis])) * view.setting("stride") + place[axis + 1];
          place.erase(place.begin() + axis + 1);
          return index_at(k, source, place);
        }};

/// An operand that fills a stretch of an axis from `start` on.
struct Stretch {
  NodeId operand;
  Dim start;
};

/// The elements of the stretch that holds them, or zeros.
Values read_stretches(Frame& k, const Node& op, const Index& at, int count, const std::vector<Stretch>& stretches) {
  const Case& c = k.facts();
  const int64_t axis = op.setting("axis");
  const Type type = register_type(op.type);
  int width = count;
  for (const Stretch& stretch : stretches)
    if (is_along_rows(c, op)) width = c.vector(stretch.start, c.vector(k.node(stretch.operand).shape.back(), width));
  Values all;
  for (int i = 0; i < count; i += width) {
    const AxisPlace place(k, op.shape, axis, {at.row, at.column + i});
    Vars elements = k.variables(width, Value::of(type, 0));
    for (const Stretch& stretch : stretches) {
      const Shape& shape = k.node(stretch.operand).shape;
      // Before the start this wraps, and so is past the end.
      const Value position = k.widened(place.along, c.bound(op.shape[axis])) - k.dim(stretch.start);
      k.when(position < k.dim(shape[axis]), [&] {
        const Values own = k.read(stretch.operand, place.moved(shape, position), width, type);
        for (int j = 0; j < width; j++) elements[j] = own[j];
      });
    }
    extend(all, read_all(elements));
  }
  return all;
}

Values concat(Frame& k, const Node& op, const Index& at, int count) {
  const Dim& first = source_of(k.facts(), op)[op.setting("axis")];
  return read_stretches(k, op, at, count, {{op.operands[0], 0}, {op.operands[1], first}});
}

Values pad(Frame& k, const Node& op, const Index& at, int count) {
  return read_stretches(k, op, at, count, {{op.operands[0], op.dim("before")}});
}

Values iota(Frame& /*k*/, const Node& /*op*/, const Index& at, int count) {
  Values all;
  for (int i = 0; i < count; i++) all.push_back(at.column.to(Type::kI32) + i);
  return all;
}

Values embed(Frame& k, const Node& op, const Index& at, int count) {
  const Dim& rows = source_of(k.facts(), op)[0];
  const Value id = k.read_flat(op.operands[1], at.row).to(Type::kU64);  // A negative id becomes a huge one.
  return k.guarded(id < k.dim(rows), Value::of(register_type(op.type), 0), count,
                   [&] { return k.read(op.operands[0], {k.widened(id, k.facts().bound(rows)), at.column}, count); });
}

Values take_along_axis(Frame& k, const Node& op, const Index& at, int count) {
  const Dim& columns = source_of(k.facts(), op).back();
  Values all;
  for (const Value& id : k.read(op.operands[1], {at.row, at.column}, count, Type::kU64))
    extend(all, k.guarded(id < k.dim(columns), Value::of(register_type(op.type), 0), 1, [&] {
      return k.read(op.operands[0], {at.row, k.widened(id, k.facts().bound(columns))}, 1);
    }));
  return all;
}

}  // namespace

const std::map<std::string_view, ViewLowering>& view_lowerings() {
  static const std::map<std::string_view, ViewLowering> kAll = {
      {ops::kReshape, kReshape}, {ops::kSlice, kSlice}, {ops::kTranspose, kTranspose}, {"windows", kWindows}};
  return kAll;
}

const std::map<std::string_view, GatherLowering>& gather_lowerings() {
  static const std::map<std::string_view, GatherLowering> kAll = {
      {"concat", concat},        {"pad", pad}, {"iota", iota}, {"embed", embed}, {"take_along_axis", take_along_axis},
      {ops::kRope, compute_rope}};
  return kAll;
}

}  // namespace kgen
