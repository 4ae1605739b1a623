#include "ir/op/typing.h"

#include <algorithm>
#include <numeric>

namespace kgen {
namespace {

void add_once(std::vector<std::pair<Dim, Dim>>& conditions, const Dim& first, const Dim& second) {
  if (std::ranges::count(conditions, std::pair(first, second)) == 0) conditions.emplace_back(first, second);
}

bool add_multiple(const Dim& whole, const Dim& part, Signature& signature) {
  if (whole == Dim(0) || divide(whole, part)) return true;
  if (part == Dim(0) || (whole.is_fixed() && part.is_fixed())) return false;
  if (part.is_fixed() && known_multiple(whole, signature.symbols) % part.number == 0) return true;
  if (part.is_fixed() && whole.is_product() && whole.names().size() == 1) {
    Symbol& symbol = *std::ranges::find(signature.symbols, whole.names()[0], &Symbol::name);
    const int64_t step = part.number / std::gcd(part.number, whole.terms[0].factor);
    symbol.multiple = saturating_product(symbol.multiple / std::gcd(symbol.multiple, step), step);
    return symbol.multiple <= std::min(symbol.max, kMaxElements);
  }
  add_once(signature.multiples, whole, part);
  return true;
}

bool add_order(const Dim& smaller, const Dim& larger, Signature& signature) {
  const Dim room = larger - smaller;
  if (upper_bound(room, signature.symbols) < 0) return false;
  if (lower_bound(room, signature.symbols) < 0) add_once(signature.orders, smaller, larger);
  return true;
}

}  // namespace

std::string describe(const Node& node) { return std::string(name_of(node.type)) + shape_text(node.shape); }

void Typing::result(DType type, Shape shape) {
  node.type = type;
  node.operand_type = type;
  node.shape = std::move(shape);
}

std::string Typing::subject(size_t i) const {
  return strf("'{}' of {} is {}", node.op->operands[i].name, node.op->name, describe(in(i)));
}

void Typing::reject(size_t operand, std::string message, std::string hint) {
  throw RuleError(std::move(message), std::move(hint), {}, static_cast<int>(operand));
}

void Typing::expect_shape(size_t i, const Shape& shape) const {
  if (in(i).shape != shape) reject(i, subject(i), strf("it must have the shape {}", shape_text(shape)));
}

void Typing::expect_rank(size_t i, size_t lowest, size_t highest, std::string_view form) const {
  if (in(i).shape.size() < lowest || in(i).shape.size() > highest)
    reject(i, subject(i), strf("it must have the shape {}; reshape() costs nothing", form));
}

void Typing::expect_broadcast(size_t i, const Shape& shape, std::string_view form) const {
  const Shape& own = in(i).shape;
  const auto fits = [](const Dim& from, const Dim& to) { return from == to || from == Dim(1); };
  if (own.size() > shape.size() || !std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits))
    reject(i, subject(i), strf("it must broadcast to {}, which is {}", form, shape_text(shape)));
}

void Typing::expect_indices(size_t i) const {
  if (!is_integer(in(i).type) || in(i).is_literal()) reject(i, subject(i), "it must be an integer type, such as i32");
}

void Typing::expect_condition(size_t i) const {
  if (!is_integer(in(i).type)) reject(i, subject(i), "it must be i1 or an integer type; compare it, as in x != 0");
}

void Typing::expect_setting(size_t i, double lowest) const {
  if (!has(i)) return;
  if (!in(i).shape.empty()) reject(i, subject(i), "it must be a number or a scalar parameter");
  if (in(i).is(ops::kNumber) && in(i).real < lowest)
    reject(i, strf("'{}' of {} is {}", node.op->operands[i].name, node.op->name, in(i).real),
           lowest == 0 ? "it must not be negative" : "it must be greater than 0");
}

DType Typing::common_type(const std::vector<size_t>& which) const {
  const std::string_view name = node.op->name;
  std::optional<DType> common;
  for (const size_t i : which) {
    if (!has(i) || in(i).is_literal()) continue;
    const DType type = compute_type(in(i).type);
    if (common && is_integer(type) != is_integer(*common))
      reject(i, strf("{} cannot mix {} with {}", name, name_of(type), name_of(*common)),
             "convert the integer side with cast(x, f32)");
    if (common && is_integer(type) && type != *common && info(type).bytes == info(*common).bytes)
      reject(i, strf("{} cannot mix {} with {}", name, name_of(type), name_of(*common)),
             "cast one side to the other's type");
    if (!common || info(type).bytes > info(*common).bytes) common = type;
  }
  for (const size_t i : which)
    if (common && is_integer(*common) && has(i) && in(i).is_literal() && !is_integer(in(i).type))
      reject(i, strf("{} cannot mix the real number {} with {}", name, in(i).real, name_of(*common)),
             "convert the integer side with cast(x, f32)");
  return common.value_or(DType::kF32);
}

DType Typing::float_type(const std::vector<size_t>& which) const {
  for (const size_t i : which)
    if (has(i) && !in(i).is_literal() && is_integer(in(i).type))
      reject(i, subject(i) + ", but it must be a float type", "convert it with cast(x, f32)");
  return common_type(which);
}

Shape Typing::broadcast(const Shape& a, const Shape& b, size_t blamed) {
  Shape shape = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); back++) {
    const Dim& x = a[a.size() - back];
    const Dim& y = b[b.size() - back];
    if (x != y && x != Dim(1) && y != Dim(1))
      reject(
          blamed,
          strf("the shapes {} and {} do not broadcast: {} is not {}", shape_text(a), shape_text(b), x.text(), y.text()),
          x.has_quotient() || y.has_quotient()
              ? "a quotient rounds down, so name the part: f32[2 * N] has two halves of N"
              : "from the last dimension back, each pair must be equal or hold a 1");
    shape[shape.size() - back] = x == Dim(1) ? y : x;
  }
  return shape;
}

size_t Typing::axis() {
  const int64_t rank = std::ssize(in(0).shape);
  const int64_t given = node.setting("axis");
  if (given < -rank || given >= rank)
    reject(0, strf("{} has no such axis", describe(in(0))), "axes count from 0, or back from -1");
  node.attribute("axis") = given < 0 ? given + rank : given;
  return node.setting("axis");
}

bool Typing::require_multiple(const Dim& whole, const Dim& part) { return add_multiple(whole, part, signature_); }

bool Typing::require_at_most(const Dim& smaller, const Dim& larger) { return add_order(smaller, larger, signature_); }

bool Typing::proves_at_most(const Dim& smaller, const Dim& larger) const {
  return lower_bound(larger - smaller, signature_.symbols) >= 0 ||
         std::ranges::count(signature_.orders, std::pair(smaller, larger)) > 0;
}

void check_tensor(DType type, const Shape& shape, Signature& signature) {
  if (shape.size() > kMaxRank)
    throw RuleError(strf("a tensor has at most {} dimensions", kMaxRank), "merge some into a product, such as B * S");
  int64_t least = 1;  // An empty dimension must not hide others whose product overflows.
  Dim count;
  for (const Dim& dim : shape) {
    if (!add_order(0, dim, signature))
      throw RuleError(strf("{} has a negative dimension", shape_text(shape)), "a dimension goes from 0 to 2^44");
    int64_t largest = std::max<int64_t>(std::abs(dim.number), 1);
    for (const DimTerm& term : dim.terms) largest = std::max(largest, std::abs(term.factor));
    least = saturating_product(least, largest);
    count = count * (dim.is_fixed() ? Dim(1) : dim);
    if (count.parts() > kMaxDimParts)
      throw RuleError(strf("multiplied out, this shape has more than the limit of {} terms and names", kMaxDimParts),
                      "fix some of its names with -D");
  }
  if (least > kMaxElements)
    throw RuleError(strf("{} is past the limit of 2^44 elements", shape_text(shape)), "use smaller dimensions");
  const int block = info(type).block;
  if (!add_multiple(columns_of(shape), block, signature))
    throw RuleError(strf("the last dimension of {}{} is not a multiple of its block of {}", name_of(type),
                         shape_text(shape), block),
                    block > 32
                        ? strf("pad it to a multiple of {}, or use a format with blocks of 32, such as q8_0", block)
                        : strf("pad it to a multiple of {}, or use f16", block));
}

void infer(Node& node, const OpKernel& kernel, Signature& signature) {
  if (node.is(Access::kLeaf)) return;
  Typing typing(node, kernel, signature);
  for (size_t i = 0; i < node.operands.size(); i++) {
    const OperandDef& operand = node.op->operands[i];
    if (operand.given == Given::kRequired && !typing.has(i))
      throw RuleError(strf("{} needs its argument '{}'", node.op->name, operand.name), "give it");
    if (typing.has(i) && typing.in(i).is(Access::kEffect))
      Typing::reject(i, strf("{} gives no value", typing.in(i).op->name), "use the tensor itself after it");
  }
  node.op->rule(typing);
  check_tensor(node.type, node.shape, signature);
}

}  // namespace kgen
