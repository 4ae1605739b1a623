// Integer helpers for sizes.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace kgen {

constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

constexpr int64_t ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
constexpr int64_t ceil_power_of_two(int64_t a) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(a)); }
constexpr int64_t ceil_mib(int64_t bytes) { return ceil_div(bytes, 1 << 20); }

/// The largest power of two, up to `limit`, that divides `a`.
constexpr int power_of_two_in(int64_t a, int limit) {
  return a == 0 ? limit : static_cast<int>(std::min<int64_t>(a & -a, limit));
}

/// The product, or kUnbounded where it overflows in either direction.
constexpr int64_t saturating_product(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product < -kUnbounded ? kUnbounded : product;
}

/// The sum, or kUnbounded where it overflows or a summand already has.
constexpr int64_t saturating_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  const bool lost = a == kUnbounded || b == kUnbounded || __builtin_add_overflow(a, b, &sum) || sum < -kUnbounded;
  return lost ? kUnbounded : sum;
}

}  // namespace kgen
