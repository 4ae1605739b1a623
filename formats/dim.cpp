#include "formats/dim.h"

#include <algorithm>

#include "support/text.h"

namespace kgen {
namespace {

int64_t fold(const Dim& dim, std::span<const Symbol> symbols, int64_t Symbol::* field) {
  int64_t result = dim.factor;
  for (const std::string& name : dim.names) {
    const auto symbol = std::ranges::find(symbols, name, &Symbol::name);
    result = saturating_product(result, symbol == symbols.end() ? Symbol{}.*field : (*symbol).*field);
  }
  return result;
}

}  // namespace

Dim Dim::named(std::string name) {
  Dim dim;
  dim.names.push_back(std::move(name));
  return dim;
}

std::string Dim::text() const {
  if (is_fixed()) return strf("{}", factor);
  return factor == 1 ? join(names, " * ") : strf("{} * {}", factor, join(names, " * "));
}

Dim operator*(const Dim& a, const Dim& b) {
  Dim result(saturating_product(a.factor, b.factor));
  if (result.factor != 0) std::ranges::merge(a.names, b.names, std::back_inserter(result.names));
  return result;
}

std::optional<Dim> divide(const Dim& a, const Dim& b) {
  if (b.factor == 0 || a.factor % b.factor != 0 || !std::ranges::includes(a.names, b.names)) return std::nullopt;
  Dim result(a.factor / b.factor);
  std::ranges::set_difference(a.names, b.names, std::back_inserter(result.names));
  return result;
}

Dim product(std::span<const Dim> dims) {
  Dim result;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dim columns_of(const Shape& shape) { return shape.empty() ? Dim() : shape.back(); }

Dim rows_of(const Shape& shape) { return shape.empty() ? Dim() : product(std::span(shape).first(shape.size() - 1)); }

std::string shape_text(const Shape& shape) {
  return "[" + join(shape, ", ", [](const Dim& dim) { return dim.text(); }) + "]";
}

int64_t upper_bound(const Dim& dim, std::span<const Symbol> symbols) { return fold(dim, symbols, &Symbol::max); }

int64_t known_multiple(const Dim& dim, std::span<const Symbol> symbols) {
  return fold(dim, symbols, &Symbol::multiple);
}

}  // namespace kgen
