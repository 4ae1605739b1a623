// Seeded inputs that make sense for a kernel: ids, slots and lengths in range, and weights that keep values near 1.
#pragma once

#include <map>

#include "formats/tensor.h"
#include "ir/op/op.h"

namespace kgen {

/// How a call's tensors lie on the device. It changes which variants run, and never the result.
struct Layout {
  /// Of `strided` parameters. The last two leave a gap after each row.
  enum Strides : uint8_t { kDense, kAligned, kOdd };

  Strides strides = kDense;
  std::map<size_t, size_t> aliases;  ///< For an output: the input whose buffer it is.

  /// In elements, for every axis.
  std::vector<int64_t> strides_of(const Parameter& parameter, std::span<const int64_t> shape) const;
};

/// The values of one call.
struct CallData {
  std::vector<int64_t> dims;
  std::vector<HostTensor> tensors;  ///< One for each parameter.
  Layout layout;
};

/// The value closest to `size` that the symbol's own conditions allow.
int64_t value_near(const Symbol& symbol, int64_t size);
/// Of the signature's conditions, those between dimensions.
bool meets_conditions(const Signature& signature, std::span<const int64_t> dims);
/// Gives each dimension that is still -1 a small value that the signature allows.
void choose_dims(const Signature& signature, std::span<int64_t> dims);

/// Normally distributed with this deviation. Blocks have random codes.
HostTensor random_tensor(DType type, const std::vector<int64_t>& shape, double deviation, uint64_t seed);

/// `kernel` may be null, for a kernel that is not in the op language. Tensors in `given` are taken as they are.
CallData seeded_call(const Signature& signature, const OpKernel* kernel, std::vector<int64_t> dims, uint64_t seed,
                     std::map<size_t, HostTensor> given = {});

}  // namespace kgen
