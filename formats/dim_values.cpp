// The value of a dimension in one call, and what is known of its values in all calls.
#include <algorithm>
#include <numeric>

#include "formats/dim.h"

namespace kgen {
namespace {

const Symbol& symbol_of(const std::string& name, std::span<const Symbol> symbols) {
  static const Symbol kFree;
  const auto symbol = std::ranges::find(symbols, name, &Symbol::name);
  return symbol == symbols.end() ? kFree : *symbol;
}

int64_t largest_quotient(const DimQuotient& quotient, std::span<const Symbol> symbols) {
  const int64_t dividend = upper_bound(quotient.dividend, symbols);
  return dividend == kUnbounded ? kUnbounded : dividend / std::max<int64_t>(lower_bound(quotient.divisor, symbols), 1);
}

int64_t smallest_quotient(const DimQuotient& quotient, std::span<const Symbol> symbols) {
  if (lower_bound(quotient.divisor, symbols) < 1) return 0;
  return lower_bound(quotient.dividend, symbols) / upper_bound(quotient.divisor, symbols);
}

/// The largest value of `sign` × `dim`. Names and quotients are never negative, so each term has it at one end.
int64_t largest(const Dim& dim, int sign, std::span<const Symbol> symbols) {
  int64_t total = sign * dim.number;
  for (const DimTerm& term : dim.terms) {
    const bool grows = sign * term.factor > 0;
    int64_t value = sign * term.factor;
    for (const std::string& name : term.names)
      value = saturating_product(value, grows ? symbol_of(name, symbols).max : symbol_of(name, symbols).min);
    for (const DimQuotient& quotient : term.quotients)
      value = saturating_product(value, (grows ? largest_quotient : smallest_quotient)(quotient, symbols));
    total = saturating_sum(total, value);
  }
  return total;
}

}  // namespace

int64_t evaluate(const Dim& dim, const std::function<int64_t(const std::string&)>& value_of) {
  int64_t total = dim.number;
  for (const DimTerm& term : dim.terms) {
    int64_t value = term.factor;
    for (const std::string& name : term.names) value = saturating_product(value, value_of(name));
    for (const DimQuotient& quotient : term.quotients) {
      const int64_t dividend = evaluate(quotient.dividend, value_of);
      const int64_t divisor = evaluate(quotient.divisor, value_of);
      if (dividend == kUnbounded) return kUnbounded;
      value = saturating_product(value, divisor <= 0 ? 0 : dividend / divisor);
    }
    total = saturating_sum(total, value);
  }
  return total;
}

int64_t upper_bound(const Dim& dim, std::span<const Symbol> symbols) { return largest(dim, 1, symbols); }

int64_t lower_bound(const Dim& dim, std::span<const Symbol> symbols) { return -largest(dim, -1, symbols); }

int64_t known_multiple(const Dim& dim, std::span<const Symbol> symbols) {
  int64_t common = std::abs(dim.number);
  for (const DimTerm& term : dim.terms) {
    int64_t multiple = std::abs(term.factor);
    for (const std::string& name : term.names)
      multiple = saturating_product(multiple, symbol_of(name, symbols).multiple);
    for (const auto& [dividend, divisor] : term.quotients) {
      const int64_t whole = known_multiple(dividend, symbols);
      if (divisor.is_fixed() && whole % divisor.number == 0)
        multiple = saturating_product(multiple, whole / divisor.number);
    }
    common = std::gcd(common, multiple == kUnbounded ? 1 : multiple);
  }
  return common;
}

}  // namespace kgen
