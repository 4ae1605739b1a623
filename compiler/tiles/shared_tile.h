// Tiles in shared memory.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

constexpr int kUnit = 16;    ///< Bytes that move together.
constexpr int kPanel = 128;  ///< Bytes of a row within which units are swizzled.
constexpr int kSlice = 32;   ///< Bytes along K that one instruction of the tensor cores multiplies.

/// Rows whose units are swizzled, so that the same unit of eight rows lies in different banks. A row is 64 bytes, or
/// else cut into panels, which follow one another as tile copies write them and wgmma reads them.
struct TileLayout {
  int rows;
  int row_bytes;
  int pitch = kPanel;  ///< From a row to the next; 64 for rows of that length that have no gaps.

  int panels() const { return static_cast<int>(ceil_div(row_bytes, kPanel)); }
  int panel_bytes() const { return rows * pitch; }
  int bytes() const { return panels() * panel_bytes(); }
  Value at(const Value& row, const Value& unit) const {
    if (pitch == 64) return row * 64 + (unit ^ row / 2 % 4) * kUnit;
    return unit / 8 * panel_bytes() + row * kPanel + (unit % 8 ^ row % 8) * kUnit;
  }
};

struct SharedTile {
  Value address;
  TileLayout layout;

  Value at(const Value& row, const Value& unit) const { return address + layout.at(row, unit); }
  Value panel(int index) const { return address + index * layout.panel_bytes(); }
  /// The tile's rows from `first` on. The swizzle repeats after eight rows, so `first` is a multiple of that.
  SharedTile rows_from(const Value& first) const {
    return {.address = address + first * layout.pitch, .layout = layout};
  }
};

/// How far an address lies from the start of its unit.
inline Value skew_of(const Address& source) {
  return source.alignment >= kUnit ? Value::u32(0) : source.value.to(Type::kU32) % kUnit;
}
/// Where the bytes of `source` start, once the units that cover them have been copied to `copy`.
inline Address covered(const Value& copy, const Address& source) {
  return {.space = Space::kShared, .value = copy + skew_of(source), .alignment = source.alignment};
}

/// How the matrix on the right of a product lies in its tile.
enum class Along : uint8_t {
  kDepth,    ///< A row of the tile runs along K, as the weights of `linear` and attention's keys do.
  kColumns,  ///< It runs along N, as attention's values do. The elements have 16 bits.
};

}  // namespace kgen
