// Elements of every type to and from f64.
#include "ir/reference/reference.h"
#include "support/bytes.h"
#include "support/small_floats.h"

namespace kgen {
namespace {

double decode_scalar(DType type, std::string_view bytes, int64_t index) {
  const char* at = bytes.data() + index * info(type).bytes;
  switch (type) {
    case DType::kF64: return read_as<double>(at);
    case DType::kF32: return read_as<float>(at);
    case DType::kF16: return kHalf.decode(read_as<uint16_t>(at));
    case DType::kBf16: return kBfloat.decode(read_as<uint16_t>(at));
    case DType::kF8e4m3: return kE4m3.decode(read_as<uint8_t>(at));
    case DType::kU64: return static_cast<double>(read_as<uint64_t>(at));
    default: return static_cast<double>(decode_integer(type, bytes, index));
  }
}

int64_t saturate(DType type, double value) {
  if (type == DType::kI1) return value != 0 ? 1 : 0;
  const bool with_sign = info(type).kind == TypeInfo::kSigned;
  const int bits = info(type).bytes * 8 - (with_sign ? 1 : 0);
  const uint64_t largest = ~uint64_t{0} >> (64 - bits);
  if (value >= std::ldexp(1.0, bits)) return static_cast<int64_t>(largest);
  if (value >= 0) return static_cast<int64_t>(static_cast<uint64_t>(value));
  return with_sign && !std::isnan(value) ? static_cast<int64_t>(std::max(value, -std::ldexp(1.0, bits))) : 0;
}

void encode_scalar(DType type, double value, char* at) {
  switch (type) {
    case DType::kF64: write_as(at, value); break;
    case DType::kF32: write_as(at, static_cast<float>(value)); break;
    case DType::kF16: write_as(at, static_cast<uint16_t>(kHalf.encode(value))); break;
    case DType::kBf16: write_as(at, static_cast<uint16_t>(kBfloat.encode(value))); break;
    case DType::kF8e4m3: write_as(at, static_cast<uint8_t>(kE4m3.encode(value))); break;
    default: encode_integer(type, saturate(type, value), at);
  }
}

}  // namespace

int64_t decode_integer(DType type, std::string_view bytes, int64_t index) {
  const int size = info(type).bytes;
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data() + index * size, size);
  if (type == DType::kI1) return bits != 0 ? 1 : 0;
  const int spare = info(type).kind == TypeInfo::kSigned ? 64 - size * 8 : 0;
  return static_cast<int64_t>(bits << spare) >> spare;
}

void encode_integer(DType type, int64_t value, char* out) {
  if (type == DType::kI1) value = value != 0 ? 1 : 0;
  std::memcpy(out, &value, info(type).bytes);
}

void decode(DType type, std::string_view bytes, int64_t first, std::span<double> out) {
  const TypeInfo& row = info(type);
  for (int64_t i = 0; i < std::ssize(out); i += row.block) {
    if (row.kind == TypeInfo::kBlock) {
      decode_block(type, bytes.data() + bytes_of(type, first + i), &out[i]);
    } else {
      out[i] = decode_scalar(type, bytes, first + i);
    }
  }
}

std::vector<double> decode(const HostTensor& tensor) {
  std::vector<double> values(tensor.count());
  decode(tensor.type, tensor.bytes, 0, values);
  return values;
}

void encode(DType type, std::span<const double> values, char* out) {
  const TypeInfo& row = info(type);
  for (size_t i = 0; i < values.size(); i += row.block, out += row.bytes) {
    if (row.kind == TypeInfo::kBlock) {
      encode_block(type, &values[i], out);
    } else {
      encode_scalar(type, values[i], out);
    }
  }
}

HostTensor encode(DType type, std::vector<int64_t> shape, std::span<const double> values) {
  HostTensor tensor = HostTensor::zeros(type, std::move(shape));
  encode(type, values, tensor.bytes.data());
  return tensor;
}

}  // namespace kgen
