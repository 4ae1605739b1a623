#include "formats/types.h"

#include <array>

#include "support/text.h"

namespace kgen {
namespace {

using enum DType;
using enum TypeInfo::Class;

constexpr TypeInfo read_only(TypeInfo blocks) {
  blocks.kind = kBlock;
  blocks.npy = "u1";
  blocks.writable = false;
  return blocks;
}

constexpr auto kTypes = std::to_array<TypeInfo>({
    {kF32, "f32", kFloat, 1, 4, 0, "f4"},
    {kF16, "f16", kFloat, 1, 2, 1, "f2"},
    {kBf16, "bf16", kFloat, 1, 2, 30, "u2"},
    {kF64, "f64", kFloat, 1, 8, 28, "f8"},
    {kF8e4m3, "f8e4m3", kFloat, 1, 1, -1, "u1"},
    {kI1, "i1", kUnsigned, 1, 1, -1, "b1"},
    {kI8, "i8", kSigned, 1, 1, 24, "i1"},
    {kI16, "i16", kSigned, 1, 2, 25, "i2"},
    {kI32, "i32", kSigned, 1, 4, 26, "i4"},
    {kI64, "i64", kSigned, 1, 8, 27, "i8"},
    {kU8, "u8", kUnsigned, 1, 1, -1, "u1"},
    {kU16, "u16", kUnsigned, 1, 2, -1, "u2"},
    {kU32, "u32", kUnsigned, 1, 4, -1, "u4"},
    {kU64, "u64", kUnsigned, 1, 8, -1, "u8"},
    {kQ4_0, "q4_0", kBlock, 32, 18, 2, "u1"},
    {kQ4_1, "q4_1", kBlock, 32, 20, 3, "u1"},
    {kQ5_0, "q5_0", kBlock, 32, 22, 6, "u1"},
    {kQ5_1, "q5_1", kBlock, 32, 24, 7, "u1"},
    {kQ8_0, "q8_0", kBlock, 32, 34, 8, "u1"},
    {kQ2K, "q2_k", kBlock, 256, 84, 10, "u1"},
    {kQ3K, "q3_k", kBlock, 256, 110, 11, "u1"},
    {kQ4K, "q4_k", kBlock, 256, 144, 12, "u1"},
    {kQ5K, "q5_k", kBlock, 256, 176, 13, "u1"},
    {kQ6K, "q6_k", kBlock, 256, 210, 14, "u1"},
    {kIq4Nl, "iq4_nl", kBlock, 32, 18, 20, "u1"},
    {kIq4Xs, "iq4_xs", kBlock, 256, 136, 23, "u1"},
    read_only({.type = kMxfp4, .name = "mxfp4", .block = 32, .bytes = 17, .gguf = 39}),
    read_only({.type = kNvfp4, .name = "nvfp4", .block = 64, .bytes = 36, .gguf = 40}),
    read_only({.type = kIq3S, .name = "iq3_s", .block = 256, .bytes = 110, .gguf = 21}),
    read_only({.type = kIq3Xxs, .name = "iq3_xxs", .block = 256, .bytes = 98, .gguf = 18}),
    read_only({.type = kIq2S, .name = "iq2_s", .block = 256, .bytes = 82, .gguf = 22}),
    read_only({.type = kIq2Xs, .name = "iq2_xs", .block = 256, .bytes = 74, .gguf = 17}),
    read_only({.type = kIq2Xxs, .name = "iq2_xxs", .block = 256, .bytes = 66, .gguf = 16}),
    read_only({.type = kIq1S, .name = "iq1_s", .block = 256, .bytes = 50, .gguf = 19}),
    read_only({.type = kIq1M, .name = "iq1_m", .block = 256, .bytes = 56, .gguf = 29}),
});

}  // namespace

std::span<const TypeInfo> all_types() { return kTypes; }

std::optional<DType> find_type(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const TypeInfo& row : kTypes)
    if (row.name == lower) return row.type;
  return std::nullopt;
}

DType compute_type(DType type) {
  if (!is_integer(type)) return type == kF64 ? kF64 : kF32;
  return info(type).bytes < 4 ? kI32 : type;
}

int alignment_of(DType type) { return is_integer(type) && info(type).bytes >= 4 ? info(type).bytes : 16; }

}  // namespace kgen
