// What the families of ops share.
#include "ir/reference/ops.h"

namespace kgen::reference {

bool integer_less(DType type, int64_t a, int64_t b) {
  return type == DType::kU64 ? static_cast<uint64_t>(a) < static_cast<uint64_t>(b) : a < b;
}

int64_t broadcast(int64_t index, const Extents& result, const Extents& operand) {
  int64_t at = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= operand.size(); back++) {
    const int64_t extent = operand[operand.size() - back];
    if (extent != 1) at += index % extent * stride;
    index /= result[result.size() - back];
    stride *= extent;
  }
  return at;
}

HostTensor Call::result(std::span<const int64_t> values) const {
  HostTensor tensor = HostTensor::zeros(node.type, shape);
  for (size_t i = 0; i < values.size(); i++)
    encode_integer(node.type, values[i], &tensor.bytes[i * info(node.type).bytes]);
  return tensor;
}

std::vector<int64_t> integers(const HostTensor& tensor) {
  std::vector<int64_t> values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); i++) values[i] = decode_integer(tensor.type, tensor.bytes, i);
  return values;
}

HostTensor convert(const HostTensor& from, DType type) {
  if (from.type == type) return from;
  if (is_integer(from.type) && is_integer(type))
    return Call{.node = {.type = type}, .shape = from.shape}.result(integers(from));
  return encode(type, from.shape, decode(from));
}

}  // namespace kgen::reference
