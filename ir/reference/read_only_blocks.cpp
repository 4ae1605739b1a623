// The fp4 and codebook formats. Like blocks.cpp, this shares nothing with the compiler's description but the grids.
#include "ir/reference/read_only_blocks.h"

#include <array>
#include <bit>
#include <cmath>

#include "ir/grids.h"
#include "support/bytes.h"
#include "support/small_floats.h"

namespace kgen::reference {
namespace {

using enum DType;

/// `count` bits, from bit `first` counted from byte `offset`.
unsigned bits_at(const char* block, int offset, int first, int count) {
  unsigned value = 0;
  for (int i = 0; i < count; i++) {
    const int bit = first + i;
    value |= (static_cast<uint8_t>(block[offset + bit / 8]) >> bit % 8 & 1U) << i;
  }
  return value;
}

/// The low nibbles of `bytes` bytes, and then their high ones.
void decode_e2m1(const char* codes, int bytes, double scale, double* out) {
  constexpr std::array kMagnitudes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  for (int i = 0; i < 2 * bytes; i++) {
    const unsigned code = bits_at(codes, i % bytes, i / bytes * 4, 4);
    out[i] = scale * (code < 8 ? kMagnitudes[code] : 0 - kMagnitudes[code - 8]);
  }
}

/// The sign bit is ignored, and the pattern of a positive NaN stands for zero.
double unsigned_e4m3(unsigned byte) {
  if (byte == 0x7f) return 0;
  const int exponent = static_cast<int>(byte >> 3 & 15);
  return exponent == 0 ? std::ldexp(byte & 7, -9) : std::ldexp(8 + (byte & 7), exponent - 10);
}

/// What a block says about eight consecutive elements.
struct Octet {
  std::string_view grid;
  std::array<unsigned, 2> entries;  ///< The second only for a grid of width 4.
  unsigned signs = 0;
  double shift = 0;  ///< Is added to each letter.
  double scale;      ///< Beside the block's.
};

/// The eighth sign makes the number of negative elements even.
unsigned with_parity(unsigned seven) { return seven | (std::popcount(seven) & 1) << 7; }

Octet read_octet(DType type, const char* block, int i) {
  const auto bits = [&](int offset, int first, int count) { return bits_at(block, offset, first, count); };
  const int group = i / 4;
  switch (type) {
    case kIq2Xxs:
      return {.grid = "iq2_xxs",
              .entries = {bits(2 + 8 * group + i % 4, 0, 8)},
              .signs = with_parity(bits(6 + 8 * group, i % 4 * 7, 7)),
              .scale = (bits(6 + 8 * group, 28, 4) + 0.5) / 4};
    case kIq2Xs:
      return {.grid = "iq2_xs",
              .entries = {bits(2 + 2 * i, 0, 9)},
              .signs = with_parity(bits(2 + 2 * i, 9, 7)),
              .scale = (bits(66, i / 2 * 4, 4) + 0.5) / 4};
    case kIq2S:
      return {.grid = "iq2_s",
              .entries = {bits(2 + i, 0, 8) | bits(66, 2 * i, 2) << 8},
              .signs = bits(34 + i, 0, 8),
              .scale = (bits(74, i / 2 * 4, 4) + 0.5) / 4};
    case kIq3Xxs:
      return {.grid = "iq3_xxs",
              .entries = {bits(2 + 2 * i, 0, 8), bits(3 + 2 * i, 0, 8)},
              .signs = with_parity(bits(66 + 4 * group, i % 4 * 7, 7)),
              .scale = (bits(66 + 4 * group, 28, 4) + 0.5) / 2};
    case kIq3S:
      return {.grid = "iq3_s",
              .entries = {bits(2 + 2 * i, 0, 8) | bits(66, 2 * i, 1) << 8,
                          bits(3 + 2 * i, 0, 8) | bits(66, 2 * i + 1, 1) << 8},
              .signs = bits(74 + i, 0, 8),
              .scale = 2.0 * bits(106, 4 * group, 4) + 1};
    case kIq1S:
      return {.grid = "iq1",
              .entries = {bits(2 + i, 0, 8) | bits(34 + 2 * group, i % 4 * 3, 3) << 8},
              .shift = bits(34 + 2 * group, 15, 1) == 0 ? 0.125 : -0.125,
              .scale = 2.0 * bits(34 + 2 * group, 12, 3) + 1};
    default:
      return {.grid = "iq1",
              .entries = {bits(i, 0, 8) | bits(32, 4 * i, 3) << 8},
              .shift = bits(32, 4 * i + 3, 1) == 0 ? 0.125 : -0.125,
              .scale = 2.0 * bits(48 + i / 8 * 2, i / 2 % 4 * 3, 3) + 1};
  }
}

/// IQ1_M keeps its f16 scale in the high nibbles of these bytes, the lowest first.
constexpr std::array kScatteredScale = {49, 51, 53, 55};

double block_scale(DType type, const char* block) {
  if (type != kIq1M) return kHalf.decode(read_as<uint16_t>(block));
  unsigned half = 0;
  for (size_t i = 0; i < kScatteredScale.size(); i++) half |= bits_at(block, kScatteredScale[i], 4, 4) << 4 * i;
  return kHalf.decode(half);
}

void decode_codebook_block(DType type, const char* block, double* out) {
  const double scale = block_scale(type, block);
  for (int first = 0; first < info(type).block; first += 8) {
    const Octet octet = read_octet(type, block, first / 8);
    const Grid& grid = grid_named(octet.grid);
    for (int i = 0; i < 8; i++) {
      const uint32_t entry = grid.entries[octet.entries[i / grid.width]];
      const double level = grid.alphabet[entry >> i % grid.width * 4 & 15] + octet.shift;
      out[first + i] = scale * octet.scale * ((octet.signs >> i & 1) == 0 ? level : -level);
    }
  }
}

}  // namespace

void decode_read_only_block(DType type, const char* block, double* out) {
  if (type == kMxfp4) {
    decode_e2m1(block + 1, 16, std::ldexp(1.0, static_cast<uint8_t>(block[0]) - 127), out);
  } else if (type == kNvfp4) {
    for (ptrdiff_t group = 0; group < 4; group++)
      decode_e2m1(block + 4 + 8 * group, 8, unsigned_e4m3(static_cast<uint8_t>(block[group])), out + 16 * group);
  } else {
    decode_codebook_block(type, block, out);
  }
}

void set_read_only_scale(DType type, char* block, double scale) {
  const auto half = static_cast<uint16_t>(kHalf.encode(scale));
  if (type == kMxfp4) {
    block[0] = static_cast<char>(std::clamp(std::round(std::log2(std::abs(scale))) + 127, 0.0, 254.0));
  } else if (type == kNvfp4) {
    // The groups differ, so that a test notices one in the place of another.
    for (int group = 0; group < 4; group++)
      block[group] = static_cast<char>(kE4m3.encode(std::abs(scale) * (1 + group / 4.0)));
  } else if (type == kIq1M) {
    for (size_t i = 0; i < kScatteredScale.size(); i++) {
      char& byte = block[kScatteredScale[i]];
      byte = static_cast<char>((byte & 15) | (half >> 4 * i & 15) << 4);
    }
  } else {
    write_as(block, half);
  }
}

}  // namespace kgen::reference
