// Element types, scalar and blocked.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace kgen {

/// The values are those of `kgen_type`, and are stored in bundles: only add at the end.
enum class DType : uint8_t {
  // clang-format off
  kF32, kF16, kBf16, kF64, kF8e4m3, kI1, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64,
  kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ8_0, kQ2K, kQ3K, kQ4K, kQ5K, kQ6K, kIq4Nl, kIq4Xs,
  kMxfp4, kNvfp4, kIq3S, kIq3Xxs, kIq2S, kIq2Xs, kIq2Xxs, kIq1S, kIq1M,
  // clang-format on
};

struct TypeInfo {
  enum Class : uint8_t { kFloat, kSigned, kUnsigned, kBlock };

  DType type;
  std::string_view name;
  Class kind;
  int block;             ///< Elements that are stored together; 1 for a scalar type.
  int bytes;             ///< Of a block.
  int gguf;              ///< Its number in a GGUF file, or -1.
  std::string_view npy;  ///< The NumPy type that carries it.
  bool writable = true;  ///< False for the block formats that kgen has no quantiser for.
};

std::span<const TypeInfo> all_types();
inline const TypeInfo& info(DType type) { return all_types()[static_cast<size_t>(type)]; }
inline std::string_view name_of(DType type) { return info(type).name; }
inline bool is_block(DType type) { return info(type).kind == TypeInfo::kBlock; }
inline bool is_integer(DType type) { return !is_block(type) && info(type).kind != TypeInfo::kFloat; }

/// Bytes of `count` elements, a whole number of blocks.
inline int64_t bytes_of(DType type, int64_t count) { return count / info(type).block * info(type).bytes; }

/// In any letter case.
std::optional<DType> find_type(std::string_view name);

/// The type in which values of this type are computed: f32, f64, i32, u32, i64 or u64.
DType compute_type(DType type);

/// The alignment that a tensor's address needs. Index types need only their own size.
int alignment_of(DType type);

}  // namespace kgen
