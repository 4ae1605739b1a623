// The codebooks of the IQ block formats, which GGUF calls grids.
//
// An entry stands for four or eight consecutive elements. Each has a nibble, the first in the lowest, that picks a
// letter of the grid's alphabet. With the alphabet {8, 25, 43}, the entry 0x00000201 is 25, 8, 43, 8, 8, 8, 8, 8.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kgen {

struct Grid {
  std::string_view name;
  int width;  ///< Elements of an entry.
  std::span<const int8_t> alphabet;
  std::span<const uint32_t> entries;
};

std::span<const Grid> all_grids();
/// The name must be one of theirs.
const Grid& grid_named(std::string_view name);

}  // namespace kgen
