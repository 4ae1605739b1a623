// f16, bf16 and fp8 on the host. Conversions round to nearest, ties to even.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace kgen {

/// A float format narrower than f32.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  bool has_infinity;  ///< Without one, overflow saturates and only the all-ones pattern is NaN.

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  constexpr uint32_t nan() const { return sign_bit() - 1; }
  /// The pattern that an overflow gives.
  constexpr uint32_t largest() const { return has_infinity ? sign_bit() - (1U << mantissa_bits) : nan() - 1; }

  float decode(uint32_t bits) const {
    const uint32_t magnitude = bits & nan();
    float value = std::bit_cast<float>(magnitude << (23 - mantissa_bits)) *
                  std::bit_cast<float>(static_cast<uint32_t>(254 - bias()) << 23);
    if (has_infinity && magnitude == largest()) value = std::numeric_limits<float>::infinity();
    if (magnitude > largest()) value = std::numeric_limits<float>::quiet_NaN();
    return (bits & sign_bit()) != 0 ? -value : value;
  }

  uint32_t encode(double value) const {
    if (std::isnan(value)) return nan();
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    const int exponent = std::max(std::ilogb(value), 1 - bias());
    if (exponent > bias() + 1) return sign | largest();
    // A mantissa that rounds up to the next power of two carries into the exponent by itself.
    const auto units = static_cast<uint32_t>(std::nearbyint(std::ldexp(std::abs(value), mantissa_bits - exponent)));
    return sign | std::min((static_cast<uint32_t>(exponent + bias() - 1) << mantissa_bits) + units, largest());
  }
};

constexpr SmallFloat kHalf{5, 10, true};
constexpr SmallFloat kBfloat{8, 7, true};
constexpr SmallFloat kE4m3{4, 3, false};

}  // namespace kgen
