#include "compiler/quant/block_format.h"

#include <algorithm>
#include <array>

namespace kgen {

int width_of(const Field& field) {
  int width = 0;
  for (const Plane& plane : field) width = std::max(width, plane.position + plane.bits);
  return width;
}

const BlockFormat& block_format(DType type) {
  using enum DType;
  static constexpr std::array<int8_t, 16> kTable = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                    1,    13,   25,  38,  53,  69,  89,  113};
  // Twelve bytes of 6-bit numbers: groups 0 to 3 whole, groups 4 to 7 as a nibble and the two bits left over.
  static const Field kScales = {{4, 6, 4, 0, 1, 0, 0, 4}, {12, 4, 4, 0, 1, 0, 4, 8}, {4, 2, 4, 4, 1, 6, 4, 8}};
  static const Field kMinimums = {{8, 6, 4, 0, 1, 0, 0, 4}, {12, 4, 4, 0, 1, 4, 4, 8}, {8, 2, 4, 4, 1, 6, 4, 8}};
  // clang-format off
  static const std::vector<BlockFormat> kFormats = {
    //        group scale min  codes                             scales                          minimums
    {kQ4_0,   32,   0,    -1,  {{2, 4, 16}}},
    {kQ4_1,   32,   0,    2,   {{4, 4, 16}}},
    {kQ5_0,   32,   0,    -1,  {{6, 4, 16}, {2, 1, 1, 4}}},
    {kQ5_1,   32,   0,    2,   {{8, 4, 16}, {4, 1, 1, 4}}},
    {kQ8_0,   32,   0,    -1,  {{2, 8, 32}}},
    {kQ2K,    16,   80,   82,  {{16, 2, 32}},                    {{0, 4, 16, 0, 1}},             {{0, 4, 16, 0, 1, 4}}},
    {kQ3K,    16,   108,  -1,  {{32, 2, 32}, {0, 1, 32, 2}},     {{96, 4, 8}, {104, 2, 4, 4}}},
    {kQ4K,    32,   0,    2,   {{16, 4, 32}},                    kScales,                        kMinimums},
    {kQ5K,    32,   0,    2,   {{48, 4, 32}, {16, 1, 32, 4}},    kScales,                        kMinimums},
    {kQ6K,    16,   208,  -1,  {{0, 4, 64}, {128, 2, 32, 4}},    {{192, 8, 16}}},
    {kIq4Nl,  32,   0,    -1,  {{2, 4, 16}},                     {},                             {}, kTable},
    {kIq4Xs,  32,   0,    -1,  {{8, 4, 16}},                     {{4, 4, 1}, {2, 2, 1, 4}},      {}, kTable},
  };
  // clang-format on
  return *std::ranges::find(kFormats, type, &BlockFormat::type);
}

}  // namespace kgen
