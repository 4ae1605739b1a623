#include "formats/expr.h"

#include <array>

#include "support/error.h"

namespace kgen {
namespace {

constexpr int kAtom = 9;
constexpr std::array<ExprSyntax, Expr::kOpCount> kSyntax = {{
    {"", kAtom},
    {"", kAtom},
    {"+", 5},
    {"-", 5},
    {"*", 6},
    {"/", 6},
    {"%", 6},
    {"min", 0},
    {"max", 0},
    {"<=", 4},
    {"<", 4},
    {"==", 3},
    {"!=", 3},
    {"&&", 2},
    {"||", 1},
}};

int64_t compute(Expr::Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Expr::kAdd: return __builtin_add_overflow(a, b, &result) ? kUnbounded : result;
    case Expr::kSub: return __builtin_sub_overflow(a, b, &result) ? kUnbounded : result;
    case Expr::kMul: return __builtin_mul_overflow(a, b, &result) ? kUnbounded : result;
    case Expr::kDiv: return b <= 0 ? 0 : a / b;
    case Expr::kMod: return b <= 0 ? 0 : a % b;
    case Expr::kMin: return std::min(a, b);
    case Expr::kMax: return std::max(a, b);
    case Expr::kLe: return a <= b;
    case Expr::kLt: return a < b;
    case Expr::kEq: return a == b;
    case Expr::kNe: return a != b;
    case Expr::kAnd: return a != 0 && b != 0;
    default: return a != 0 || b != 0;
  }
}

bool is_condition(const Expr& e) { return e.terms().back().op >= Expr::kLe; }

}  // namespace

const ExprSyntax& syntax_of(Expr::Op op) { return kSyntax[op]; }

Expr::Expr(const Dim& dim) : Expr(std::max<int64_t>(dim.number, 0)) {
  Expr taken = std::max<int64_t>(-dim.number, 0);
  for (const DimTerm& term : dim.terms) {
    Expr value = std::abs(term.factor);
    for (const std::string& name : term.names) value = value * named(name);
    for (const auto& [dividend, divisor] : term.quotients) value = value * (Expr(dividend) / Expr(divisor));
    Expr& sum = term.factor > 0 ? *this : taken;
    sum = sum + value;
  }
  *this = *this - taken;
}

Expr Expr::named(std::string name) {
  Expr e;
  e.terms_[0] = {kName, 0, std::move(name)};
  return e;
}

Expr Expr::apply(Op op, const Expr& a, const Expr& b) {
  const std::optional<int64_t> x = a.number();
  const std::optional<int64_t> y = b.number();
  if (x && y) return compute(op, *x, *y);
  if ((op == kMul || op == kAnd) && (x == 0 || y == 0)) return 0;
  if ((op == kOr && (x == 1 || y == 1))) return 1;
  if (((op == kAdd || op == kSub) && y == 0) || ((op == kMul || op == kDiv) && y == 1)) return a;
  if ((op == kAdd && x == 0) || (op == kMul && x == 1)) return b;
  if (((op == kAnd && y == 1) || (op == kOr && y == 0)) && is_condition(a)) return a;
  if (((op == kAnd && x == 1) || (op == kOr && x == 0)) && is_condition(b)) return b;
  Expr result = a;
  result.terms_.insert(result.terms_.end(), b.terms_.begin(), b.terms_.end());
  result.terms_.push_back({op, 0, ""});
  return result;
}

std::optional<Expr> Expr::from_terms(std::vector<Term> terms) {
  int depth = 0;
  for (const Term& term : terms) {
    depth += term.op <= kName ? 1 : -1;
    if (term.op >= kOpCount || depth < 1 || depth > kMaxDepth) return std::nullopt;
  }
  if (depth != 1) return std::nullopt;
  Expr e;
  e.terms_ = std::move(terms);
  return e;
}

std::optional<int64_t> Expr::number() const {
  if (terms_.size() != 1 || terms_[0].op != kNumber) return std::nullopt;
  return terms_[0].value;
}

std::string Expr::text() const {
  struct Piece {
    std::string text;
    int precedence;
    std::string within(int outer) const { return precedence < outer ? "(" + text + ")" : text; }
  };
  std::vector<Piece> stack;
  for (const Term& term : terms_) {
    if (term.op <= kName) {
      stack.push_back({term.op == kName ? term.name : strf("{}", term.value), kAtom});
      continue;
    }
    const auto [symbol, precedence] = syntax_of(term.op);
    const Piece b = stack.back();
    stack.pop_back();
    Piece& a = stack.back();
    a = precedence == 0 ? Piece{strf("{}({}, {})", symbol, a.text, b.text), kAtom}
                        : Piece{strf("{} {} {}", a.within(precedence), symbol, b.within(precedence + 1)), precedence};
  }
  return stack.back().text;
}

Expr Expr::with_values(const std::function<std::optional<int64_t>(const std::string&)>& value_of) const {
  std::vector<Expr> stack;
  for (const Term& term : terms_) {
    if (term.op <= kName) {
      const std::optional<int64_t> value = term.op == kName ? value_of(term.name) : term.value;
      stack.push_back(value ? Expr(*value) : named(term.name));
      continue;
    }
    const Expr b = std::move(stack.back());
    stack.pop_back();
    stack.back() = apply(term.op, stack.back(), b);
  }
  return stack.back();
}

void Expr::bind(const std::function<size_t(const std::string&)>& slot_of) {
  ensure(from_terms(terms_).has_value(), "a plan's expression is too deep");
  for (Term& term : terms_)
    if (term.op == kName) term.value = static_cast<int64_t>(slot_of(term.name));
}

int64_t Expr::evaluate(std::span<const int64_t> slots) const {
  std::array<int64_t, kMaxDepth> stack;  // NOLINT(*-member-init): on the launch path; every read follows a write.
  stack[0] = 0;
  size_t depth = 0;
  for (const Term& term : terms_) {
    if (term.op <= kName) {
      stack[depth++] = term.op == kName ? slots[term.value] : term.value;
    } else {
      depth--;
      stack[depth - 1] = compute(term.op, stack[depth - 1], stack[depth]);
    }
  }
  return stack[0];
}

}  // namespace kgen
