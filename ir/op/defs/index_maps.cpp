// Ops that only move elements. They are computed where they are read, so they cost no launch.
#include <numeric>

#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

/// A view keeps its operand's type, unless it would cut through blocks: then it has their decoded elements.
DType view_type(const Typing& t, bool keeps_rows) {
  int depth = 0;
  for (const Node* view = &t.in(0); view->is(Access::kView); view = &t.kernel[view->operands[0]]) depth++;
  if (depth >= kMaxNesting)
    Typing::reject(0, strf("this is a view of more than the limit of {} views", kMaxNesting),
                   "merge the reshapes and slices");
  return t.in(0).is_literal() || (is_block(t.in(0).type) && !keeps_rows) ? DType::kF32 : t.in(0).type;
}

/// A dimension of -1 takes what the others leave.
void settle_open_dimension(Typing& t, Shape& shape) {
  const auto open = std::ranges::find(shape, Dim(-1));
  if (open == shape.end()) return;
  *open = 1;
  const std::optional<Dim> rest = divide(product(t.in(0).shape), product(shape));
  if (!rest || std::ranges::count(shape, Dim(-1)) > 0)
    Typing::reject(0, strf("the size of {} does not settle the -1 in this shape", describe(t.in(0))),
                   "write that dimension out");
  *open = *rest;
}

void reshape(Typing& t) {
  auto& shape = std::get<Shape>(t.node.attribute("dims"));
  Signature scratch = {.symbols = t.kernel.signature.symbols};
  Shape known = shape;
  std::erase(known, Dim(-1));
  check_tensor(DType::kF32, known, scratch);  // Before anything multiplies it out.
  settle_open_dimension(t, shape);
  const Dim before = product(t.in(0).shape);
  const Dim after = product(shape);
  // Whether a quotient leaves a remainder is known only at launch.
  const bool may_agree = before.has_quotient() || after.has_quotient();
  if (before != after && !(may_agree && t.require_at_most(before, after) && t.require_at_most(after, before)))
    Typing::reject(
        0, strf("{} has {} elements, but {} has {}", describe(t.in(0)), before.text(), shape_text(shape), after.text()),
        "reshape keeps the number of elements");
  t.result(view_type(t, true), shape);
}

void slice(Typing& t) {
  const size_t axis = t.axis();
  Shape shape = t.in(0).shape;
  const Dim& from = t.node.dim("from");
  const Dim& to = t.node.dim("to");
  for (const auto& [smaller, larger] : {std::pair{Dim(0), from}, {from, to}, {to, shape[axis]}}) {
    if (t.proves_at_most(smaller, larger)) continue;
    if ((larger - smaller).has_quotient() && t.require_at_most(smaller, larger)) continue;
    Typing::reject(
        0, strf("the range from {} to {} is not known to lie within {}", from.text(), to.text(), shape[axis].text()),
        (larger - smaller).is_fixed()
            ? "use 0 <= from <= to <= the dimension"
            : strf("bound the names with `where`, so that {} <= {}", smaller.text(), larger.text()));
  }
  shape[axis] = to - from;
  const int block = info(t.in(0).type).block;
  if (axis + 1 == shape.size() && !t.require_multiple(from, block))
    Typing::reject(0, strf("{} is not at the start of a {} block", from.text(), name_of(t.in(0).type)),
                   strf("slice at multiples of {}", block));
  t.result(view_type(t, true), shape);
}

void transpose(Typing& t) {
  const Shape& source = t.in(0).shape;
  const int64_t rank = std::ssize(source);
  if (!t.node.has("axes")) {
    Shape reversed;
    for (int64_t axis = rank; axis-- > 0;) reversed.emplace_back(axis);
    t.node.attribute("axes") = reversed;
  }
  auto& axes = std::get<Shape>(t.node.attribute("axes"));
  for (Dim& axis : axes)
    if (axis.is_fixed() && axis.number < 0) axis = axis + rank;
  Shape shape(source.size());
  for (int64_t axis = 0; axis < rank; axis++) {
    if (axes.size() != source.size() || std::ranges::count(axes, Dim(axis)) != 1)
      Typing::reject(0, strf("{} is not an order of the axes of {}", shape_text(axes), describe(t.in(0))),
                     strf("list each of 0 to {} once", rank - 1));
    shape[std::ranges::find(axes, Dim(axis)) - axes.begin()] = source[axis];
  }
  if (axes.size() != source.size()) Typing::reject(0, t.subject(0), "it has no axes to order");
  t.result(view_type(t, rank == 0 || axes.back() == Dim(rank - 1)), shape);
}

void windows(Typing& t) {
  const size_t axis = t.axis();
  Shape shape = t.in(0).shape;
  const Dim& size = t.node.dim("size");
  const int64_t stride = t.node.setting("stride");
  if (stride < 1 || !t.require_at_most(1, size))
    throw RuleError(strf("windows of size {} and stride {} cannot exist", size.text(), stride), "both are at least 1");
  if (!t.require_at_most(size, shape[axis]))
    Typing::reject(0, strf("a window of {} is longer than axis {} of {}", size.text(), axis, describe(t.in(0))),
                   "pad() the axis first");
  const bool keeps_rows = axis + 1 < shape.size();
  shape[axis] = floor_divide(shape[axis] - size, stride).value_or(0) + 1;
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis) + 1, size);
  t.result(view_type(t, keeps_rows), shape);
}

/// Elements keep a narrow type, so that a padded or joined f16 tensor still goes to the tensor cores.
DType moved_type(const Node& x) { return is_block(x.type) || x.is_literal() ? DType::kF32 : x.type; }

void concat(Typing& t) {
  const size_t axis = t.axis();
  Shape shape = t.in(0).shape;
  if (t.in(1).shape.size() == shape.size()) shape[axis] = t.in(1).shape[axis];
  if (t.in(1).shape != shape)
    Typing::reject(1, strf("{}, and {}", t.subject(0), t.subject(1)), strf("they may differ only along axis {}", axis));
  shape[axis] = shape[axis] + t.in(0).shape[axis];
  t.result(t.in(0).type == t.in(1).type ? moved_type(t.in(0)) : t.common_type({0, 1}), shape);
}

void pad(Typing& t) {
  const size_t axis = t.axis();
  Shape shape = t.in(0).shape;
  for (const char* side : {"before", "after"}) {
    if (!t.require_at_most(0, t.node.dim(side)))
      throw RuleError(strf("'{}' of pad is {}", side, t.node.dim(side).text()), "use slice() to take elements away");
    shape[axis] = shape[axis] + t.node.dim(side);
  }
  t.result(moved_type(t.in(0)), shape);
}

void iota(Typing& t) {
  const Dim& count = t.node.dim("count");
  if (!t.require_at_most(count, int64_t{1} << 31))
    throw RuleError(strf("iota({}) does not fit i32", count.text()), "it counts up to 2^31");
  t.result(DType::kI32, {count});
}

void embed(Typing& t) {
  t.expect_rank(0, 2, 2, "[rows, width]");
  t.expect_indices(1);
  Shape shape = t.in(1).shape;
  shape.push_back(t.in(0).shape[1]);
  t.result(compute_type(t.in(0).type), shape);
}

void take(Typing& t) {
  t.expect_rank(0, 1, kMaxRank, "[..., N]");
  t.expect_indices(1);
  if (t.in(1).shape.empty() || leading(t.in(1).shape, 1) != leading(t.in(0).shape, 1))
    Typing::reject(1, strf("{}, and {}", t.subject(0), t.subject(1)), "they may differ only in their last dimension");
  t.result(compute_type(t.in(0).type), t.in(1).shape);
}

OpDef moving(std::string_view name, Access access, std::vector<OperandDef> operands,
             std::vector<AttributeDef> attributes, void (*rule)(Typing&)) {
  return {.name = name,
          .access = access,
          .operands = std::move(operands),
          .attributes = std::move(attributes),
          .results = {{.errors = Errors::kCopies}},
          .of_numbers = access == Access::kView ? OfNumbers::kWhole : OfNumbers::kTensor,
          .rule = rule};
}

}  // namespace

std::vector<OpDef> index_map_ops() {
  using enum AttributeDef::Kind;
  const OperandDef x{.name = "x"};
  const AttributeDef axis{.name = "axis", .kind = kInteger};
  const AttributeDef stride{.name = "stride", .kind = kInteger, .given = Given::kOptional, .fallback = 1};
  const auto dim = [](std::string_view name) { return AttributeDef{.name = name, .kind = kDim}; };
  return {
      moving(ops::kReshape, Access::kView, {x}, {{.name = "dims", .kind = kList}}, reshape),
      moving(ops::kSlice, Access::kView, {x}, {axis, dim("from"), dim("to")}, slice),
      moving(ops::kTranspose, Access::kView, {x}, {{.name = "axes", .kind = kList, .given = Given::kOptional}},
             transpose),
      moving("windows", Access::kView, {x}, {axis, dim("size"), stride}, windows),
      moving("concat", Access::kGather, {{.name = "a"}, {.name = "b"}}, {axis}, concat),
      moving("pad", Access::kGather, {x}, {axis, dim("before"), dim("after")}, pad),
      moving("iota", Access::kGather, {}, {dim("count")}, iota),
      moving("embed", Access::kGather, {{.name = "table"}, {.name = "ids", .meaning = Meaning::kRowId}}, {}, embed),
      moving("take_along_axis", Access::kGather, {x, {.name = "ids", .meaning = Meaning::kColumnId}}, {}, take),
  };
}

}  // namespace kgen
