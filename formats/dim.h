// Dimensions: a number, a name bound at launch, or a product of those.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/arithmetic.h"

namespace kgen {

/// The most elements that one tensor may have. It keeps every size and offset far from overflow.
constexpr int64_t kMaxElements = int64_t{1} << 44;
constexpr size_t kMaxRank = 8;

struct Dim {
  int64_t factor = 1;
  std::vector<std::string> names;  ///< Sorted; a name may repeat.

  Dim(int64_t number = 1) : factor(number) {}  // NOLINT(google-explicit-constructor): numbers are dimensions.
  static Dim named(std::string name);

  bool operator==(const Dim&) const = default;
  bool is_fixed() const { return names.empty(); }
  std::string text() const;
};

Dim operator*(const Dim& a, const Dim& b);

/// a / b, where that is a dimension whatever the names stand for.
std::optional<Dim> divide(const Dim& a, const Dim& b);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
/// The last dimension; 1 for a scalar.
Dim columns_of(const Shape& shape);
/// The product of all the others.
Dim rows_of(const Shape& shape);
std::string shape_text(const Shape& shape);

/// A named dimension with what `where` says of it.
struct Symbol {
  std::string name;
  int64_t max = kUnbounded;
  int64_t multiple = 1;

  bool operator==(const Symbol&) const = default;
};

/// What the symbols prove: the largest value of a dimension (or kUnbounded), and a number that divides all its values.
int64_t upper_bound(const Dim& dim, std::span<const Symbol> symbols);
int64_t known_multiple(const Dim& dim, std::span<const Symbol> symbols);

}  // namespace kgen
