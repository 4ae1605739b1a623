// The reference evaluator: the meaning of the op language, in f64 and on the host.
#pragma once

#include "formats/tensor.h"
#include "ir/op/op.h"

namespace kgen {

/// Changes values on their way, to find out what rounding errors would do to a kernel's results. It gets f64 tensors.
struct Disturbance {
  std::function<bool(NodeId)> takes_operand;  ///< For this op it is the first operand, and not the result.
  std::function<void(NodeId, HostTensor&)> apply;
};

/// Runs a kernel. `tensors` has one entry for each parameter; outputs are replaced and caches are updated in place.
/// Nothing is rounded except by `cast`, by effects, by comparisons and on the way into an output.
void evaluate(const OpKernel& kernel, std::span<const int64_t> dims, std::vector<HostTensor>& tensors,
              const Disturbance* disturbance = nullptr);

/// Whether `evaluate` knows this op.
bool has_reference(const OpDef& op);

/// Elements `first` onwards of any type, as reals. For a block type both ends must be on a block's edge.
void decode(DType type, std::string_view bytes, int64_t first, std::span<double> out);
std::vector<double> decode(const HostTensor& tensor);

/// Floats round to nearest; integers truncate and saturate; block types are quantised.
void encode(DType type, std::span<const double> values, char* out);
HostTensor encode(DType type, std::vector<int64_t> shape, std::span<const double> values);

/// One element of an integer type, exactly. Writing wraps.
int64_t decode_integer(DType type, std::string_view bytes, int64_t index);
void encode_integer(DType type, int64_t value, char* out);

void decode_block(DType type, const char* block, double* out);
void encode_block(DType type, const double* values, char* block);

/// Leaves the rest of the block, which tests fill with random bits. `minimum` counts only in a format that has one.
void set_block_scales(DType type, char* block, double scale, double minimum);
bool block_has_minimum(DType type);

}  // namespace kgen
