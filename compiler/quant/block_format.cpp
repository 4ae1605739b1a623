#include "compiler/quant/block_format.h"

#include <algorithm>
#include <array>

namespace kgen {
namespace {

using enum DType;

constexpr std::array<int8_t, 16> kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                               1,    13,   25,  38,  53,  69,  89,  113};
constexpr std::array<int8_t, 16> kDoubledE2m1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

Plane nibbles(int offset, int run) { return {.offset = offset, .bits = 4, .run = run}; }
Plane fifth_bits(int offset, int run) { return {.offset = offset, .bits = 1, .run = run, .position = 4}; }
Plane top_two_bits(int offset, int run) { return {.offset = offset, .bits = 2, .run = run, .position = 4}; }

/// Eight 6-bit numbers: the first four whole, and the others as a nibble and the two bits that those leave over.
Field six_bit_numbers(int offset, int nibble_shift) {
  return {{.offset = offset, .bits = 6, .run = 4, .per_byte = 1, .end = 4},
          {.offset = 12, .bits = 4, .run = 4, .per_byte = 1, .shift = nibble_shift, .first = 4, .end = 8},
          {.offset = offset, .bits = 2, .run = 4, .position = 4, .per_byte = 1, .shift = 6, .first = 4, .end = 8}};
}

std::vector<BlockFormat> linear_formats() {
  return {
      {.type = kQ4_0, .codes = {nibbles(2, 16)}},
      {.type = kQ4_1, .minimum_at = 2, .codes = {nibbles(4, 16)}},
      {.type = kQ5_0, .codes = {nibbles(6, 16), fifth_bits(2, 1)}},
      {.type = kQ5_1, .minimum_at = 2, .codes = {nibbles(8, 16), fifth_bits(4, 1)}},
      {.type = kQ8_0, .codes = {{.offset = 2, .bits = 8, .run = 32}}},
      {.type = kQ2K,
       .group = 16,
       .scale_at = 80,
       .minimum_at = 82,
       .codes = {{.offset = 16, .bits = 2, .run = 32}},
       .scales = {{.offset = 0, .bits = 4, .run = 16, .per_byte = 1}},
       .minimums = {{.offset = 0, .bits = 4, .run = 16, .per_byte = 1, .shift = 4}}},
      {.type = kQ3K,
       .group = 16,
       .scale_at = 108,
       .codes = {{.offset = 32, .bits = 2, .run = 32}, {.offset = 0, .bits = 1, .run = 32, .position = 2}},
       .scales = {nibbles(96, 8), top_two_bits(104, 4)}},
      {.type = kQ4K,
       .minimum_at = 2,
       .codes = {nibbles(16, 32)},
       .scales = six_bit_numbers(4, 0),
       .minimums = six_bit_numbers(8, 4)},
      {.type = kQ5K,
       .minimum_at = 2,
       .codes = {nibbles(48, 32), fifth_bits(16, 32)},
       .scales = six_bit_numbers(4, 0),
       .minimums = six_bit_numbers(8, 4)},
      {.type = kQ6K,
       .group = 16,
       .scale_at = 208,
       .codes = {nibbles(0, 64), top_two_bits(128, 32)},
       .scales = {{.offset = 192, .bits = 8, .run = 16}}},
  };
}

std::vector<BlockFormat> table_formats() {
  return {
      {.type = kIq4Nl, .codes = {nibbles(2, 16)}, .table = kNonLinear},
      {.type = kIq4Xs, .codes = {nibbles(8, 16)}, .scales = {nibbles(4, 1), top_two_bits(2, 1)}, .table = kNonLinear},
      {.type = kMxfp4, .scale_type = ScaleType::kE8m0, .codes = {nibbles(1, 16)}, .table = kDoubledE2m1},
      {.type = kNvfp4,
       .group = 16,
       .scale_type = ScaleType::kE4m3,
       .codes = {nibbles(4, 8)},
       .scales = {{.offset = 0, .bits = 8, .run = 4}},
       .table = kDoubledE2m1},
  };
}

Packed bytes_from(int offset) { return {.offset = offset, .bits = 8, .per_word = 2}; }
Packed nibbles_from(int offset) { return {.offset = offset, .bits = 4, .per_word = 4}; }

std::vector<BlockFormat> codebook_formats() {
  return {
      {.type = kIq3S,
       .codebook = {{.grid = &grid_named("iq3_s"),
                     .entries = {bytes_from(2), {.offset = 66, .bits = 1, .per_word = 16, .position = 8}},
                     .signs = bytes_from(74),
                     .scales = nibbles_from(106)}}},
      {.type = kIq3Xxs,
       .scale_factor = 0.25,
       .codebook = {{.grid = &grid_named("iq3_xxs"),
                     .entries = {bytes_from(2)},
                     .signs = {.offset = 66, .bits = 7, .per_word = 4, .word = 4},
                     .rule = Codebook::kParity,
                     .scales = {.offset = 68, .bits = 4, .per_word = 1, .shift = 12, .stride = 4}}}},
      {.type = kIq2S,
       .group = 16,
       .scale_factor = 0.125,
       .codebook = {{.grid = &grid_named("iq2_s"),
                     .entries = {bytes_from(2), {.offset = 66, .bits = 2, .per_word = 8, .position = 8}},
                     .signs = bytes_from(34),
                     .scales = nibbles_from(74)}}},
      {.type = kIq2Xs,
       .group = 16,
       .scale_factor = 0.125,
       .codebook = {{.grid = &grid_named("iq2_xs"),
                     .entries = {{.offset = 2, .bits = 9, .per_word = 1}},
                     .signs = {.offset = 2, .bits = 7, .per_word = 1, .shift = 9},
                     .rule = Codebook::kParity,
                     .scales = nibbles_from(66)}}},
      {.type = kIq2Xxs,
       .scale_factor = 0.125,
       .codebook = {{.grid = &grid_named("iq2_xxs"),
                     .entries = {{.offset = 2, .bits = 8, .per_word = 4, .word = 4, .stride = 8}},
                     .signs = {.offset = 6, .bits = 7, .per_word = 4, .word = 4, .stride = 8},
                     .rule = Codebook::kParity,
                     .scales = {.offset = 8, .bits = 4, .per_word = 1, .shift = 12, .stride = 8}}}},
      {.type = kIq1S,
       .scale_factor = 0.125,
       .codebook = {{.grid = &grid_named("iq1"),
                     .entries = {bytes_from(2), {.offset = 34, .bits = 3, .per_word = 4, .position = 8}},
                     .signs = {.offset = 34, .bits = 1, .per_word = 4, .step = 0, .shift = 15},
                     .rule = Codebook::kOffset,
                     .scales = {.offset = 34, .bits = 3, .per_word = 1, .shift = 12}}}},
      {.type = kIq1M,
       .group = 16,
       .scale_type = ScaleType::kScatteredF16,
       .scale_at = 48,
       .scale_factor = 0.125,
       .codebook = {{.grid = &grid_named("iq1"),
                     .entries = {bytes_from(0), {.offset = 32, .bits = 3, .per_word = 4, .step = 4, .position = 8}},
                     .signs = {.offset = 32, .bits = 1, .per_word = 4, .step = 4, .shift = 3},
                     .rule = Codebook::kOffset,
                     .scales = {.offset = 48, .bits = 3, .per_word = 4}}}},
  };
}

}  // namespace

int width_of(const Field& field) {
  int width = 0;
  for (const Plane& plane : field) width = std::max(width, plane.position + plane.bits);
  return width;
}

int BlockFormat::shift_in_byte(int element) const {
  if (codes.size() != 1 || signed_levels() || !table.empty() || codes[0].run < 16) return 0;
  return codes[0].shift_of(element % size());
}

bool BlockFormat::wide_levels() const { return table.empty() ? width_of(codes) == 8 : std::ranges::max(table) >= 64; }

int BlockFormat::zero() const {
  if (codebook) return 0;
  if (table.empty()) return zero_of(codes);
  return wide_levels() ? 128 : 64;
}

const BlockFormat& block_format(DType type) {
  static const auto kFormats = [] {
    std::vector<BlockFormat> all;
    for (const auto family : {linear_formats, table_formats, codebook_formats})
      std::ranges::move(family(), std::back_inserter(all));
    return all;
  }();
  return *std::ranges::find(kFormats, type, &BlockFormat::type);
}

}  // namespace kgen
