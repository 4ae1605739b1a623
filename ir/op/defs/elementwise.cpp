// Ops that work on each element by itself, with NumPy's broadcasting.
#include <numeric>

#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

std::vector<size_t> all_operands(const Typing& t) {
  std::vector<size_t> all(t.node.operands.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Shape broadcast_all(const Typing& t) {
  Shape shape;
  for (const size_t i : all_operands(t)) shape = Typing::broadcast(shape, t.in(i).shape, i);
  return shape;
}

void of_any_type(Typing& t) { t.result(t.common_type(all_operands(t)), broadcast_all(t)); }

void of_floats(Typing& t) { t.result(t.float_type(all_operands(t)), broadcast_all(t)); }

bool all_are(const Typing& t, bool (*holds)(const Node&)) {
  return std::ranges::all_of(t.node.operands, [&](NodeId id) { return holds(t.kernel[id]); });
}

bool are_whole_numbers(const Typing& t) {
  return all_are(t, [](const Node& x) { return x.is_literal() && is_integer(x.type); });
}

void expect_integers(const Typing& t) {
  for (const size_t i : all_operands(t))
    if (!is_integer(t.in(i).type))
      Typing::reject(i, t.subject(i) + ", but it must be an integer type",
                     t.node.is("^") ? "^ is the exclusive or; a power is pow(x, y)"
                                    : "put a comparison in brackets, as in (a < b) & (c < d), or cast it");
}

void of_integers(Typing& t) {
  expect_integers(t);
  t.result(are_whole_numbers(t) ? DType::kI64 : t.common_type(all_operands(t)), broadcast_all(t));
}

/// Conditions stay conditions.
void of_bits(Typing& t) {
  of_integers(t);
  if (all_are(t, [](const Node& x) { return x.type == DType::kI1; })) t.node.type = DType::kI1;
}

void random_bits(Typing& t) {
  expect_integers(t);
  t.result(DType::kU64, broadcast_all(t));
  t.node.type = DType::kU32;
}

/// A number that the other side's type cannot hold must not wrap, so there both sides are widened.
void comparison(Typing& t) {
  of_any_type(t);
  const bool is_unsigned = info(t.node.type).kind == TypeInfo::kUnsigned;
  for (const NodeId id : t.node.operands) {
    const Node& x = t.kernel[id];
    if (!x.is_literal() || !is_integer(t.node.type) || info(t.node.type).bytes == 8) continue;
    const int64_t most = x.is(ops::kNumber) ? x.integer : upper_bound(x.dim("dim"), t.kernel.signature.symbols);
    if (most > INT32_MAX || x.integer < (is_unsigned ? 0 : INT32_MIN)) t.node.operand_type = DType::kI64;
  }
  if (all_are(t, [](const Node& x) { return x.is_literal(); }))
    t.node.operand_type = are_whole_numbers(t) ? DType::kI64 : DType::kF64;
  t.node.type = DType::kI1;
}

void choice(Typing& t) {
  t.expect_condition(0);
  t.result(t.common_type({1, 2}), broadcast_all(t));
  if (t.in(1).type == DType::kI1 && t.in(2).type == DType::kI1) t.node.type = DType::kI1;
}

void conversion(Typing& t) {
  const auto type = static_cast<DType>(t.node.setting("type"));
  if (!info(type).writable)
    Typing::reject(0, strf("kgen reads {}, but cannot quantise to it", name_of(type)),
                   "cast to a type such as q4_k or q8_0, or quantise the tensor with llama-quantize");
  t.result(type, t.in(0).shape);
}

NodeId expand_clamp(OpBuilder& b, const Node& node) {
  // The bounds take the result's type first, since two numbers alone would be combined as f32.
  const NodeId x = b.cast(node.operands[0], node.type);
  return b.add("minimum", {b.add("maximum", {x, node.operands[1]}), node.operands[2]});
}

/// The usual small powers need no logarithm.
NodeId expand_power(OpBuilder& b, const Node& node) {
  const NodeId x = node.operands[0];
  const Node exponent = b.kernel()[node.operands[1]];
  if (!exponent.is(ops::kNumber) || b.kernel()[x].is_literal()) return kAbsent;
  if (exponent.real == 2) return b.add(ops::kMultiply, {x, x});
  return exponent.real == 3 ? b.add(ops::kMultiply, {b.add(ops::kMultiply, {x, x}), x}) : kAbsent;
}

OpDef pointwise(std::string_view name, std::vector<OperandDef> operands, void (*rule)(Typing&), OfNumbers of_numbers,
                Errors errors = Errors::kSmooth) {
  return {.name = name,
          .access = Access::kPointwise,
          .operands = std::move(operands),
          .results = {{.errors = errors}},
          .of_numbers = of_numbers,
          .rule = rule};
}

OpDef expanded(OpDef def, OpDef::Rewrite expand) {
  def.expand = expand;
  return def;
}

}  // namespace

std::vector<OpDef> elementwise_ops() {
  using enum OfNumbers;
  const OperandDef x{.name = "x"};
  const OperandDef a{.name = "a"};
  const OperandDef b{.name = "b"};
  const OperandDef positive{.name = "x", .meaning = Meaning::kPositive};
  const OperandDef divisor{.name = "b", .meaning = Meaning::kPositive};
  std::vector<OpDef> all = {
      // A quotient of numbers is real, so that 1 / N scales a float.
      pointwise("/", {a, divisor}, of_any_type, kReal),
      pointwise("%", {a, divisor}, of_any_type, kWhole, Errors::kSteps),
      pointwise("~", {x}, of_bits, kTensor),
      pointwise("random_bits", {{.name = "seed"}, {.name = "counter"}}, random_bits, kTensor),
      pointwise("where", {{.name = "condition", .meaning = Meaning::kCondition}, a, b}, choice, kWhole),
      expanded(pointwise("pow", {positive, {.name = "y"}}, of_floats, kReal), expand_power),
      expanded(pointwise("clamp", {x, {.name = "low"}, {.name = "high"}}, of_any_type, kWhole), expand_clamp),
      {.name = ops::kCast,
       .access = Access::kPointwise,
       .operands = {x},
       .attributes = {{.name = "type", .kind = AttributeDef::kType}},
       .rule = conversion},
  };
  for (const char* name : {"+", "-", "*", "minimum", "maximum"})
    all.push_back(pointwise(name, {a, b}, of_any_type, kWhole));
  for (const char* name : {"<", "<=", ">", ">=", "==", "!="})
    all.push_back(pointwise(name, {a, b}, comparison, kTensor));
  for (const char* name : {"&", "|", "^"}) all.push_back(pointwise(name, {a, b}, of_bits, kTensor));
  for (const char* name : {"<<", ">>"}) all.push_back(pointwise(name, {a, b}, of_integers, kTensor));
  for (const char* name : {"relu", "abs"}) all.push_back(pointwise(name, {x}, of_any_type, kWhole));
  for (const char* name : {"floor", "ceil", "round"})
    all.push_back(pointwise(name, {x}, of_any_type, kWhole, Errors::kSteps));
  for (const char* name : {"sqrt", "rsqrt", "log"}) all.push_back(pointwise(name, {positive}, of_floats, kReal));
  for (const char* name : {"exp", "tanh", "sin", "cos", "erf", "sigmoid", "softplus", "silu", "gelu"})
    all.push_back(pointwise(name, {x}, of_floats, kReal));
  return all;
}

}  // namespace kgen
