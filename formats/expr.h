// Integer expressions that a launch plan evaluates on the host.
#pragma once

#include <functional>

#include "formats/dim.h"

namespace kgen {

/// An expression in postfix order, so that evaluating it needs neither recursion nor allocation.
class Expr {
 public:
  /// Stored in bundles: only add at the end.
  enum Op : uint8_t {
    kNumber,
    kName,
    kAdd,
    kSub,
    kMul,
    kDiv,
    kMod,
    kMin,
    kMax,
    kLe,
    kLt,
    kEq,
    kNe,
    kAnd,
    kOr,
    kOpCount
  };
  struct Term {
    Op op = kNumber;
    int64_t value = 0;  ///< The number; for a name, its slot once bound.
    std::string name;

    bool operator==(const Term&) const = default;
  };
  static constexpr int kMaxDepth = 64;

  Expr(int64_t number = 0) : terms_{{kNumber, number, ""}} {}  // NOLINT(google-explicit-constructor)
  Expr(const Dim& dim);                                        // NOLINT(google-explicit-constructor)
  static Expr named(std::string name);
  /// Folds numbers and drops neutral operands.
  static Expr apply(Op op, const Expr& a, const Expr& b);
  /// Empty unless the terms form one expression within kMaxDepth.
  static std::optional<Expr> from_terms(std::vector<Term> terms);

  bool operator==(const Expr&) const = default;
  const std::vector<Term>& terms() const { return terms_; }
  std::optional<int64_t> number() const;
  std::string text() const;

  /// With numbers in the place of the names that have one, and folded as far as that allows.
  Expr with_values(const std::function<std::optional<int64_t>(const std::string&)>& value_of) const;

  /// Gives every name its slot.
  void bind(const std::function<size_t(const std::string&)>& slot_of);
  /// Sums and products saturate, and division by zero gives zero, so a hostile plan cannot trap the host.
  int64_t evaluate(std::span<const int64_t> slots) const;

 private:
  std::vector<Term> terms_;
};

/// An operator's spelling and binding strength; `min` and `max` are written as calls and have strength 0.
struct ExprSyntax {
  std::string_view text;
  int precedence;
};
const ExprSyntax& syntax_of(Expr::Op op);

inline Expr operator+(const Expr& a, const Expr& b) { return Expr::apply(Expr::kAdd, a, b); }
inline Expr operator-(const Expr& a, const Expr& b) { return Expr::apply(Expr::kSub, a, b); }
inline Expr operator*(const Expr& a, const Expr& b) { return Expr::apply(Expr::kMul, a, b); }
inline Expr operator/(const Expr& a, const Expr& b) { return Expr::apply(Expr::kDiv, a, b); }
inline Expr operator%(const Expr& a, const Expr& b) { return Expr::apply(Expr::kMod, a, b); }
inline Expr min(const Expr& a, const Expr& b) { return Expr::apply(Expr::kMin, a, b); }
inline Expr max(const Expr& a, const Expr& b) { return Expr::apply(Expr::kMax, a, b); }
inline Expr at_most(const Expr& a, const Expr& b) { return Expr::apply(Expr::kLe, a, b); }
inline Expr equal(const Expr& a, const Expr& b) { return Expr::apply(Expr::kEq, a, b); }
inline Expr both(const Expr& a, const Expr& b) { return Expr::apply(Expr::kAnd, a, b); }
inline Expr either(const Expr& a, const Expr& b) { return Expr::apply(Expr::kOr, a, b); }
inline Expr negation(const Expr& a) { return equal(a, 0); }
inline Expr ceil_div(const Expr& a, const Expr& b) { return (a + (b - 1)) / b; }

}  // namespace kgen
