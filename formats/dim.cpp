// The algebra of dimensions.
#include "formats/dim.h"

#include <algorithm>
#include <numeric>

#include "support/text.h"

namespace kgen {
namespace {

int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

std::string quotient_text(const DimQuotient& quotient) {
  const auto side = [](const Dim& dim) {
    return dim.is_fixed() || dim.is_name() ? dim.text() : strf("({})", dim.text());
  };
  return strf("{} / {}", side(quotient.dividend), side(quotient.divisor));
}

/// The term as if its factor were `factor`.
std::string term_text(const DimTerm& term, int64_t factor) {
  std::vector<std::string> factors = term.names;
  if (factor != 1) factors.insert(factors.begin(), strf("{}", factor));
  if (factors.empty() && term.quotients.size() == 1) return quotient_text(term.quotients[0]);
  for (const DimQuotient& quotient : term.quotients) factors.push_back(strf("({})", quotient_text(quotient)));
  return join(factors, " * ");
}

void add_term(Dim& dim, DimTerm term) {
  if (term.factor == 0) return;
  if (term.names.empty() && term.quotients.empty()) {
    dim.number = saturating_sum(dim.number, term.factor);
    return;
  }
  const auto key = [](const DimTerm& each) { return term_text(each, 1); };
  const auto place = dim.terms.empty() ? dim.terms.end() : std::ranges::lower_bound(dim.terms, key(term), {}, key);
  if (place == dim.terms.end() || place->names != term.names || place->quotients != term.quotients) {
    dim.terms.insert(place, std::move(term));
    return;
  }
  place->factor = saturating_sum(place->factor, term.factor);
  if (place->factor == 0) dim.terms.erase(place);
}

/// The number counts as a term with no names.
std::vector<DimTerm> all_terms(const Dim& dim) {
  std::vector<DimTerm> terms = dim.terms;
  if (dim.number != 0) terms.push_back({.factor = dim.number});
  return terms;
}

DimTerm multiply(const DimTerm& a, const DimTerm& b) {
  DimTerm result{.factor = saturating_product(a.factor, b.factor)};
  std::ranges::merge(a.names, b.names, std::back_inserter(result.names));
  std::ranges::merge(a.quotients, b.quotients, std::back_inserter(result.quotients), {}, quotient_text, quotient_text);
  return result;
}

std::optional<DimTerm> divide_term(const DimTerm& a, const DimTerm& b) {
  if (a.factor % b.factor != 0 || !std::ranges::includes(a.names, b.names) ||
      !std::ranges::includes(a.quotients, b.quotients, {}, quotient_text, quotient_text))
    return std::nullopt;
  DimTerm result{.factor = a.factor / b.factor};
  std::ranges::set_difference(a.names, b.names, std::back_inserter(result.names));
  std::ranges::set_difference(a.quotients, b.quotients, std::back_inserter(result.quotients), {}, quotient_text,
                              quotient_text);
  return result;
}

/// The last in an order that multiplying all of them by one term does not change.
DimTerm leading_term(const std::vector<DimTerm>& terms) {
  return std::ranges::max(terms, {}, [](const DimTerm& term) {
    std::vector<std::string> factors = term.names;
    std::ranges::transform(term.quotients, std::back_inserter(factors), quotient_text);
    std::ranges::sort(factors);
    return std::pair(factors.size(), factors);
  });
}

bool has_negative_term(const Dim& dim) {
  return std::ranges::any_of(all_terms(dim), [](const DimTerm& term) { return term.factor < 0; });
}

/// Whole multiples of the divisor leave the quotient, so that what stays in it is small and never negative.
Dim divide_by_number(const Dim& dim, int64_t divisor) {
  Dim whole = 0;
  Dim rest = 0;
  for (DimTerm term : all_terms(dim)) {
    const int64_t factor = term.factor;
    term.factor = floor_quotient(factor, divisor);
    add_term(whole, term);
    term.factor = factor % divisor + (factor % divisor < 0 ? divisor : 0);
    add_term(rest, term);
  }
  if (rest.is_fixed()) return whole;
  int64_t common = divisor;
  for (const DimTerm& term : rest.terms) common = std::gcd(common, term.factor);
  for (DimTerm& term : rest.terms) term.factor /= common;
  rest.number /= common;
  add_term(whole, {.quotients = {{.dividend = rest, .divisor = divisor / common}}});
  return whole;
}

}  // namespace

Dim Dim::named(std::string name) {
  Dim dim = 0;
  dim.terms.push_back({.names = {std::move(name)}});
  return dim;
}

bool Dim::is_product() const { return number == 0 && terms.size() == 1 && terms[0].factor > 0 && !has_quotient(); }

bool Dim::is_name() const { return is_product() && terms[0].factor == 1 && terms[0].names.size() == 1; }

bool Dim::has_quotient() const {
  return std::ranges::any_of(terms, [](const DimTerm& term) { return !term.quotients.empty(); });
}

std::vector<std::string> Dim::names() const {
  std::vector<std::string> all;
  for (const DimTerm& term : terms) {
    std::ranges::copy(term.names, std::back_inserter(all));
    for (const DimQuotient& quotient : term.quotients) {
      std::ranges::move(quotient.dividend.names(), std::back_inserter(all));
      std::ranges::move(quotient.divisor.names(), std::back_inserter(all));
    }
  }
  return all;
}

size_t Dim::parts() const {
  size_t count = 0;
  for (const DimTerm& term : terms) {
    count += 1 + term.names.size();
    for (const DimQuotient& quotient : term.quotients) count += quotient.dividend.parts() + quotient.divisor.parts();
  }
  return count;
}

std::string Dim::text() const {
  if (is_fixed()) return strf("{}", number);
  std::vector<std::string> added;
  std::string taken;
  for (const DimTerm& term : terms) {
    if (term.factor > 0) added.push_back(term_text(term, term.factor));
    if (term.factor < 0) taken += " - " + term_text(term, -term.factor);
  }
  if (number > 0 || added.empty()) added.push_back(strf("{}", std::max<int64_t>(number, 0)));
  if (number < 0) taken += strf(" - {}", -number);
  return join(added, " + ") + taken;
}

Dim operator+(const Dim& a, const Dim& b) {
  Dim result = a;
  for (DimTerm& term : all_terms(b)) add_term(result, std::move(term));
  return result;
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * Dim(-1); }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_fixed() && b.is_fixed()) return saturating_product(a.number, b.number);
  Dim result = 0;
  for (const DimTerm& x : all_terms(a))
    for (const DimTerm& y : all_terms(b)) add_term(result, multiply(x, y));
  return result;
}

std::optional<Dim> divide(const Dim& a, const Dim& b) {
  const std::vector<DimTerm> dividends = all_terms(a);
  const std::vector<DimTerm> divisors = all_terms(b);
  if (divisors.empty()) return std::nullopt;
  Dim result = 0;
  if (divisors.size() == 1) {
    for (const DimTerm& term : dividends)
      if (const std::optional<DimTerm> part = divide_term(term, divisors[0])) add_term(result, *part);
  } else if (!dividends.empty()) {
    // Where one term is the ratio of two sums, it is also the ratio of their leading terms.
    if (const std::optional<DimTerm> ratio = divide_term(leading_term(dividends), leading_term(divisors)))
      add_term(result, *ratio);
  }
  return result * b == a ? std::optional(result) : std::nullopt;
}

std::optional<Dim> floor_divide(const Dim& a, const Dim& b) {
  if (b.is_fixed()) return b.number < 1 ? std::nullopt : std::optional(divide_by_number(a, b.number));
  if (std::optional<Dim> exact = divide(a, b)) return exact;
  if (has_negative_term(a) || has_negative_term(b)) return std::nullopt;
  Dim result = 0;
  add_term(result, {.quotients = {{.dividend = a, .divisor = b}}});
  return result;
}

Dim substitute(const Dim& dim, const std::string& name, int64_t value) {
  Dim result = dim.number;
  for (const DimTerm& term : dim.terms) {
    Dim part = term.factor;
    for (const std::string& each : term.names) part = part * (each == name ? Dim(value) : Dim::named(each));
    for (const auto& [dividend, divisor] : term.quotients)
      part = part * floor_divide(substitute(dividend, name, value), substitute(divisor, name, value)).value_or(0);
    result = result + part;
  }
  return result;
}

Dim product(std::span<const Dim> dims) {
  Dim result;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dim columns_of(const Shape& shape) { return shape.empty() ? Dim() : shape.back(); }

Dim rows_of(const Shape& shape) { return shape.empty() ? Dim() : product(std::span(shape).first(shape.size() - 1)); }

Shape leading(const Shape& shape, size_t count) {
  return {shape.begin(), shape.end() - static_cast<ptrdiff_t>(std::min(count, shape.size()))};
}

std::string shape_text(const Shape& shape) {
  return strf("[{}]", join(shape, ", ", [](const Dim& dim) { return dim.text(); }));
}

}  // namespace kgen
