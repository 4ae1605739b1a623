// Operators on the builder's values: type promotion and folding.
#include "ir/thread/builder.h"

namespace kgen {
namespace {

enum class Binary : uint8_t {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kRem,
  kAnd,
  kOr,
  kXor,
  kShl,
  kShr,
  kMin,
  kMax,
  kLt,
  kLe,
  kEq,
  kNe
};
constexpr std::array kNames = {"add", "sub", "mul", "div", "rem", "and", "or", "xor",
                               "shl", "shr", "min", "max", "lt",  "le",  "eq", "ne"};
using enum Binary;

Type promoted(const Value& a, const Value& b) {
  if (!a.typed() && !b.typed()) return is_float(a.type()) ? a.type() : b.type();
  if (!a.typed() || !b.typed()) {
    const Type type = (a.typed() ? a : b).type();
    const int64_t number = (a.typed() ? b : a).constant().value_or(0);
    return type == Type::kU32 && number > 0xffffffff ? Type::kU64 : type;
  }
  if (a.type() == b.type()) return a.type();
  if (is_float(a.type()) || is_float(b.type()) || is_wide(a.type()) == is_wide(b.type()))
    bug(strf("a schedule mixes {} with {}", name_of(a.type()), name_of(b.type())));
  return is_wide(a.type()) ? a.type() : b.type();
}

int64_t fold_integers(Binary op, int64_t a, int64_t b, bool with_sign) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool less = with_sign ? a < b : x < y;
  switch (op) {
    case kAdd: return static_cast<int64_t>(x + y);
    case kSub: return static_cast<int64_t>(x - y);
    case kMul: return static_cast<int64_t>(x * y);
    case kDiv: return b == 0 ? 0 : with_sign ? a / b : static_cast<int64_t>(x / y);
    case kRem: return b == 0 ? 0 : with_sign ? a % b : static_cast<int64_t>(x % y);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kShl: return static_cast<int64_t>(x << (y & 63));
    case kShr: return with_sign ? a >> (y & 63) : static_cast<int64_t>(x >> (y & 63));
    case kMin: return less ? a : b;
    case kMax: return less ? b : a;
    case kLt: return less;
    case kLe: return less || a == b;
    case kEq: return a == b;
    default: return a != b;
  }
}

/// The result where one integer operand settles it.
std::optional<Value> shortcut(Binary op, const Value& a, const Value& b) {
  const std::optional<int64_t> y = b.constant();
  const bool truth = a.type() == Type::kI1;
  if (y == 0 && (op == kAdd || op == kSub || op == kOr || op == kXor || op == kShl || op == kShr)) return a;
  if (y == 0 && (op == kMul || op == kAnd || op == kDiv || op == kRem)) return b;
  if (y == 1 && (op == kMul || op == kDiv || (truth && op == kAnd))) return a;
  if (y == 1 && truth && op == kOr) return b;
  if (y == 1 && op == kRem) return Value::of(a.type(), 0);
  return std::nullopt;
}

Value apply(Binary op, const Value& left, const Value& right) {
  const Type type = op == kShl || op == kShr ? (left.typed() ? left : right).type() : promoted(left, right);
  const Value a = left.to(type);
  const Value b = right.to(type);
  const std::optional<int64_t> x = a.constant();
  const std::optional<int64_t> y = b.constant();
  Builder* builder = left.builder() ? left.builder() : right.builder();
  if (x && y) {
    const int64_t result = fold_integers(op, *x, *y, is_signed(type));
    if (op >= kLt) return result != 0;
    return left.typed() || right.typed() ? Value(builder, Operand::integer(type, result)) : Value(result);
  }
  if (const std::optional<Value> known = shortcut(op, a, b)) return *known;
  if (op == kAdd || op == kMul || op == kAnd || op == kOr || op == kXor)
    if (const std::optional<Value> known = shortcut(op, b, a)) return *known;
  ensure(builder != nullptr, "arithmetic on two float constants needs Builder::op");
  return builder->op(kNames[static_cast<size_t>(op)], {a, b});
}

}  // namespace

std::optional<int64_t> Value::constant() const {
  return operand_.is_constant() && !is_float(type()) ? std::optional(operand_.as_integer()) : std::nullopt;
}

// A typed constant keeps the builder that it came from, if any, so that float arithmetic on it can be emitted.
Value Value::to(Type target) const {
  if (typed_ && target == type()) return *this;
  if (const std::optional<int64_t> number = constant())
    return {builder_, is_float(target) && type() == Type::kU64
                          ? Operand::real(target, static_cast<double>(operand_.bits))
                          : Operand::integer(target, *number)};
  if (operand_.is_constant() && is_float(target)) return {builder_, Operand::real(target, operand_.as_real())};
  ensure(typed_ && builder_ != nullptr, "a real number is used as an integer");
  return builder_->emit("convert", {*this}, {target})[0];
}

Value Value::as(Type target) const {
  if (target == type()) return *this;
  if (operand_.is_constant()) return {builder_, {target, -1, operand_.bits}};
  return builder_->emit("bitcast", {*this}, {target})[0];
}

Value operator+(const Value& a, const Value& b) { return apply(kAdd, a, b); }
Value operator-(const Value& a, const Value& b) { return apply(kSub, a, b); }
Value operator*(const Value& a, const Value& b) { return apply(kMul, a, b); }
Value operator/(const Value& a, const Value& b) { return apply(kDiv, a, b); }
Value operator%(const Value& a, const Value& b) { return apply(kRem, a, b); }
Value operator&(const Value& a, const Value& b) { return apply(kAnd, a, b); }
Value operator|(const Value& a, const Value& b) { return apply(kOr, a, b); }
Value operator^(const Value& a, const Value& b) { return apply(kXor, a, b); }
Value operator<<(const Value& a, const Value& b) { return apply(kShl, a, b); }
Value operator>>(const Value& a, const Value& b) { return apply(kShr, a, b); }
Value operator<(const Value& a, const Value& b) { return apply(kLt, a, b); }
Value operator<=(const Value& a, const Value& b) { return apply(kLe, a, b); }
Value operator>(const Value& a, const Value& b) { return apply(kLt, b, a); }
Value operator>=(const Value& a, const Value& b) { return apply(kLe, b, a); }
Value operator==(const Value& a, const Value& b) { return apply(kEq, a, b); }
Value operator!=(const Value& a, const Value& b) { return apply(kNe, a, b); }
Value operator-(const Value& a) { return is_float(a.type()) ? a * -1.0 : 0 - a; }
Value operator!(const Value& a) { return a ^ Value(true); }
Value min(const Value& a, const Value& b) { return apply(kMin, a, b); }
Value max(const Value& a, const Value& b) { return apply(kMax, a, b); }

Value select(const Value& condition, const Value& a, const Value& b) {
  const Type type = promoted(a, b);
  if (condition.constant()) return (condition.constant() != 0 ? a : b).to(type);
  return condition.builder()->op("select", {condition, a.to(type), b.to(type)});
}

Value fma(const Value& a, const Value& b, const Value& c) {
  Builder* builder = a.builder() ? a.builder() : b.builder() ? b.builder() : c.builder();
  if (!builder || !is_float(promoted(a, b))) return a * b + c;
  return builder->op("fma", {a, b, c});
}

}  // namespace kgen
