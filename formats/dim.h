// Dimensions: whole numbers, names bound at launch, and their sums, products and quotients.
//
// A dimension is kept multiplied out and sorted, so two that are written differently compare equal. The length of a
// convolution's output, (S + 2 - 3) / 2 + 1, is the one term (S + 1) / 2.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/arithmetic.h"

namespace kgen {

/// The most elements that one tensor may have. It keeps every size and offset far from overflow.
constexpr int64_t kMaxElements = int64_t{1} << 44;
constexpr size_t kMaxRank = 8;
/// The most terms and names of one dimension, or of the product of a shape, once it is multiplied out.
constexpr size_t kMaxDimParts = 256;

struct DimTerm;

struct Dim {
  int64_t number = 1;          ///< What is added to the terms. It is the whole value of a fixed dimension.
  std::vector<DimTerm> terms;  ///< Sorted, and no two have the same names and quotients.

  Dim();
  Dim(int64_t value);  // NOLINT(google-explicit-constructor): numbers are dimensions.
  static Dim named(std::string name);

  bool operator==(const Dim& other) const;
  bool is_fixed() const;
  /// Whether it is a positive number times one or more names, such as 2 * B * S.
  bool is_product() const;
  /// Whether it is one name and nothing else.
  bool is_name() const;
  bool has_quotient() const;
  /// Every name in it, as often as it occurs.
  std::vector<std::string> names() const;
  /// How many terms and names it has, counting those within quotients.
  size_t parts() const;
  std::string text() const;
};

/// Rounded down. Neither side has a negative term, and a divisor of 0 gives 0.
struct DimQuotient {
  Dim dividend;
  Dim divisor;

  bool operator==(const DimQuotient&) const = default;
};

struct DimTerm {
  int64_t factor = 1;
  std::vector<std::string> names;  ///< Sorted; a name may repeat.
  std::vector<DimQuotient> quotients;

  bool operator==(const DimTerm&) const = default;
};

inline Dim::Dim() = default;
inline Dim::Dim(int64_t value) : number(value) {}
inline bool Dim::operator==(const Dim& other) const { return number == other.number && terms == other.terms; }
inline bool Dim::is_fixed() const { return terms.empty(); }

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);

/// a / b, where that leaves no remainder whatever the names stand for.
std::optional<Dim> divide(const Dim& a, const Dim& b);
/// a / b rounded down. Empty for a number below 1 as the divisor, and where a divisor with names meets a difference.
std::optional<Dim> floor_divide(const Dim& a, const Dim& b);

/// With `value` in the place of `name`.
Dim substitute(const Dim& dim, const std::string& name, int64_t value);
/// Its value, given that of each name; kUnbounded on overflow.
int64_t evaluate(const Dim& dim, const std::function<int64_t(const std::string&)>& value_of);

using Shape = std::vector<Dim>;

Dim product(std::span<const Dim> dims);
/// The last dimension; 1 for a scalar.
Dim columns_of(const Shape& shape);
/// The product of all the others.
Dim rows_of(const Shape& shape);
/// All dimensions but the last `count`.
Shape leading(const Shape& shape, size_t count);
std::string shape_text(const Shape& shape);

/// A named dimension with what `where` says of it.
struct Symbol {
  std::string name;
  int64_t max = kUnbounded;
  int64_t multiple = 1;
  int64_t min = 0;

  bool operator==(const Symbol&) const = default;
};

/// What the symbols prove of a dimension: its largest value (or kUnbounded), its smallest (or -kUnbounded), and a
/// number that divides all its values.
int64_t upper_bound(const Dim& dim, std::span<const Symbol> symbols);
int64_t lower_bound(const Dim& dim, std::span<const Symbol> symbols);
int64_t known_multiple(const Dim& dim, std::span<const Symbol> symbols);

}  // namespace kgen
