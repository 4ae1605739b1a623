// Ops along one axis. Only the last axis is lowered, and any other is moved there first.
#include <cmath>

#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

Shape reduced_shape(Typing& t) {
  t.expect_rank(0, 1, kMaxRank, "[..., N]");
  Shape shape = t.in(0).shape;
  const auto axis = shape.begin() + static_cast<ptrdiff_t>(t.axis());
  *axis = 1;
  if (!t.node.flag("keep")) shape.erase(axis);
  return shape;
}

DType index_type(const Typing& t, const Dim& length) {
  return lower_bound(length, t.kernel.signature.symbols) > INT32_MAX ? DType::kI64 : DType::kI32;
}

void reduction(Typing& t) { t.result(t.common_type({0}), reduced_shape(t)); }

void mean(Typing& t) { t.result(t.float_type({0}), reduced_shape(t)); }

void argmax(Typing& t) {
  const Shape shape = reduced_shape(t);
  t.result(index_type(t, t.in(0).shape[t.axis()]), shape);
}

void cumsum(Typing& t) {
  t.axis();
  t.result(t.common_type({0}), t.in(0).shape);
}

void softmax(Typing& t) {
  t.expect_rank(0, 1, kMaxRank, "[..., N]");
  t.axis();
  t.result(t.float_type({0}), t.in(0).shape);
}

void rmsnorm(Typing& t) {
  t.expect_rank(0, 1, kMaxRank, "[..., N]");
  if (t.has(1)) t.expect_shape(1, {t.in(0).shape.back()});
  t.expect_setting(2, 0);
  t.result(t.float_type({0, 1}), t.in(0).shape);
}

void topk(Typing& t) {
  t.expect_rank(0, 1, kMaxRank, "[..., N]");
  Shape shape = t.in(0).shape;
  const Dim& k = t.node.dim("k");
  if (!t.require_at_most(k, shape.back()))
    Typing::reject(0, strf("{}, so its rows do not have {} elements", t.subject(0), k.text()), "take a smaller k");
  const DType type = t.node.result == 0 ? t.common_type({0}) : index_type(t, shape.back());
  shape.back() = k;
  t.result(type, shape);
}

void nucleus(Typing& t) {
  using enum NucleusOperand::Index;
  t.expect_rank(kX, 1, kMaxRank, "[..., N]");
  if (t.float_type({kX}) != DType::kF32) Typing::reject(kX, t.subject(kX), "cast it to f32");
  Shape by_row = t.in(kX).shape;
  if (!t.require_at_most(by_row.back(), Dim(INT32_MAX)))
    Typing::reject(kX, t.subject(kX), strf("make its rows at most {} long", INT32_MAX));
  by_row.back() = 1;
  for (const auto which : {kTopK, kTopP, kMinP}) {
    if (!t.has(which)) continue;
    if (which == kTopK && !is_integer(t.in(which).type))
      Typing::reject(which, t.subject(which), "give a whole number, or an integer type such as i32");
    t.expect_broadcast(which, by_row, "[..., 1]");
  }
  t.result(DType::kI1, t.in(kX).shape);
}

/// Runs the op along the last axis of a transposed operand, and puts the result's axes back.
NodeId along_last_axis(OpBuilder& b, const Node& node) {
  const int64_t rank = std::ssize(b.kernel()[node.operands[0]].shape);
  const int64_t axis = node.setting("axis");
  if (axis == rank - 1) return kAbsent;
  Shape there;
  Shape back;
  for (int64_t i = 0; i < rank; i++) {
    there.emplace_back(i == rank - 1 ? axis : i + (i >= axis ? 1 : 0));
    back.emplace_back(i == axis ? rank - 1 : i - (i > axis ? 1 : 0));
  }
  Node moved = node;
  moved.operands[0] = b.add(ops::kTranspose, {node.operands[0]}, {{"axes", there}});
  moved.attribute("axis") = rank - 1;
  const NodeId result = b.add(moved);
  return node.is(Access::kReduction) ? b.reshape(result, node.shape)
                                     : b.add(ops::kTranspose, {result}, {{"axes", back}});
}

NodeId for_each_row(OpBuilder& b, std::string_view reduction, NodeId x) {
  return b.add(reduction, {x}, {{"keep", int64_t{1}}});
}

NodeId expand_mean(OpBuilder& b, const Node& node) {
  const Dim count = b.kernel()[node.operands[0]].shape[node.setting("axis")];
  const NodeId total =
      b.add(ops::kSum, node.operands, {{"axis", node.attribute("axis")}, {"keep", node.attribute("keep")}});
  if (!count.is_fixed() || count.number == 0) return b.add(ops::kDivide, {total, b.extent(count)});
  return b.add(ops::kMultiply, {total, b.real(1 / static_cast<double>(count.number))});
}

NodeId expand_rmsnorm(OpBuilder& b, const Node& node) {
  // With f64 weights the statistic is taken in f64 too.
  const bool widens = compute_type(b.kernel()[node.operands[0]].type) != node.type;
  const NodeId x = widens ? b.cast(node.operands[0], node.type) : node.operands[0];
  NodeId epsilon = node.has_operand(2) ? node.operands[2] : b.real(kDefaultEpsilon);
  if (!b.kernel()[epsilon].is_literal() && b.kernel()[epsilon].type != node.type) epsilon = b.cast(epsilon, node.type);
  const NodeId mean_square = for_each_row(b, "mean", b.add(ops::kMultiply, {x, x}));
  const NodeId scaled = b.add(ops::kMultiply, {x, b.add("rsqrt", {b.add(ops::kAdd, {mean_square, epsilon})})});
  return node.has_operand(1) ? b.add(ops::kMultiply, {scaled, node.operands[1]}) : scaled;
}

/// A row that is all -inf gives zeros.
NodeId expand_softmax(OpBuilder& b, const Node& node) {
  if (const NodeId moved = along_last_axis(b, node); moved != kAbsent) return moved;
  const NodeId x = node.operands[0];
  const NodeId zero = b.integer(0);
  const NodeId top = for_each_row(b, "max", x);
  const NodeId shift = b.add("where", {b.add("==", {top, b.real(-HUGE_VAL)}), zero, top});
  const NodeId powers = b.add("exp", {b.add(ops::kSubtract, {x, shift})});
  const NodeId total = for_each_row(b, ops::kSum, powers);
  const NodeId factor = b.add("where", {b.add("==", {total, zero}), zero, b.add(ops::kDivide, {b.integer(1), total})});
  return b.add(ops::kMultiply, {powers, factor});
}

/// Only the ids are searched for. The values are gathered where they are read.
NodeId expand_topk(OpBuilder& b, const Node& node) {
  if (node.result == 1) return kAbsent;
  Node ids = node;
  ids.result = 1;
  return b.add("take_along_axis", {node.operands[0], b.add(ids)});
}

}  // namespace

std::vector<OpDef> row_ops() {
  const OperandDef x{.name = "x"};
  const AttributeDef axis{.name = "axis", .kind = AttributeDef::kInteger, .given = Given::kOptional, .fallback = -1};
  const auto reducing = [&](std::string_view name, Errors errors, void (*rule)(Typing&), OpDef::Rewrite expand) {
    return OpDef{.name = name,
                 .access = Access::kReduction,
                 .operands = {x},
                 .attributes = {axis, AttributeDef::flag("keep", false)},
                 .results = {{.errors = errors}},
                 .rule = rule,
                 .expand = expand};
  };
  return {
      reducing(ops::kSum, Errors::kSums, reduction, along_last_axis),
      reducing("max", Errors::kSmooth, reduction, along_last_axis),
      reducing("min", Errors::kSmooth, reduction, along_last_axis),
      reducing("argmax", Errors::kPicks, argmax, along_last_axis),
      reducing("mean", Errors::kSums, mean, expand_mean),
      {.name = "cumsum",
       .access = Access::kRow,
       .operands = {x},
       .attributes = {axis},
       .results = {{.errors = Errors::kSums}},
       .rule = cumsum,
       .expand = along_last_axis},
      {.name = "topk",
       .access = Access::kRow,
       .operands = {x},
       .attributes = {{.name = "k", .kind = AttributeDef::kDim}},
       .results = {{.name = "values"}, {.name = "ids", .errors = Errors::kPicks}},
       .rule = topk,
       .expand = expand_topk},
      {.name = "nucleus",
       .access = Access::kRow,
       .operands = {x,
                    {.name = "top_k", .given = Given::kOptional, .meaning = Meaning::kColumnId},
                    {.name = "top_p", .given = Given::kOptional, .meaning = Meaning::kFraction},
                    {.name = "min_p", .given = Given::kOptional, .meaning = Meaning::kFraction}},
       .results = {{.errors = Errors::kSums}},
       .rule = nucleus},
      {.name = "softmax",
       .access = Access::kRow,
       .operands = {x},
       .attributes = {axis},
       .rule = softmax,
       .expand = expand_softmax},
      {.name = "rmsnorm",
       .access = Access::kRow,
       .operands = {x,
                    {.name = "gamma", .given = Given::kOptional, .meaning = Meaning::kGain},
                    {.name = "eps", .given = Given::kOptional, .meaning = Meaning::kEpsilon}},
       .rule = rmsnorm,
       .expand = expand_rmsnorm},
  };
}

}  // namespace kgen
