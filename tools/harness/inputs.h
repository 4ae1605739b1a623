// Seeded inputs that make sense for a kernel: ids, slots and lengths in range, and weights that keep values near 1.
#pragma once

#include <map>

#include "formats/tensor.h"
#include "ir/op.h"

namespace kgen {

/// The values of one call.
struct CallData {
  std::vector<int64_t> dims;
  std::vector<HostTensor> tensors;  ///< One for each parameter.
};

/// Gives each dimension that is still -1 a small value that the signature allows.
void choose_dims(const Signature& signature, std::span<int64_t> dims);

/// Normally distributed with this deviation. Blocks have random codes.
HostTensor random_tensor(DType type, const std::vector<int64_t>& shape, double deviation, uint64_t seed);

/// `kernel` may be null, for a kernel that is not in the op language. Tensors in `given` are taken as they are.
CallData seeded_call(const Signature& signature, const OpKernel* kernel, std::vector<int64_t> dims, uint64_t seed,
                     std::map<size_t, HostTensor> given = {});

}  // namespace kgen
