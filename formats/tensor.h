// A tensor in host memory, laid out as on the device.
#pragma once

#include <string>
#include <vector>

#include "formats/types.h"
#include "support/arithmetic.h"

namespace kgen {

inline int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count = saturating_product(count, extent);
  return count;
}

struct HostTensor {
  DType type = DType::kF32;
  std::vector<int64_t> shape;  ///< In elements, also for block types.
  std::string bytes;

  int64_t count() const { return element_count(shape); }

  static HostTensor zeros(DType type, std::vector<int64_t> shape) {
    const int64_t size = bytes_of(type, element_count(shape));
    return {type, std::move(shape), std::string(size, '\0')};
  }
};

}  // namespace kgen
