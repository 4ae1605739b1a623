#include "compiler/quant/codebook.h"

#include <array>
#include <set>

#include "support/bytes.h"

namespace kgen {
namespace {

const Grid* grid_of(DType type) {
  if (!is_block(type)) return nullptr;
  const std::optional<Codebook>& codebook = block_format(type).codebook;
  return codebook ? codebook->grid : nullptr;
}

Value address_of(Builder& k, const Grid& grid) { return k.op(strf("codebook_{}", grid.name)); }

/// The letters that the four low nibbles of `picks` choose, among eight.
Value spell(Builder& k, const std::array<int8_t, 8>& letters, const Value& picks) {
  const Value low = Value::u32(read_as<uint32_t>(letters.data()));
  const Value high = Value::u32(read_as<uint32_t>(&letters[4]));
  return k.op("permute", {low, high, picks});
}

/// An entry of four elements fits a word as bytes, so it is spelled out once, when it is staged.
Value prepared(Builder& k, const Grid& grid, const Value& entry) {
  if (grid.width == 8) return entry;
  std::array<int8_t, 8> letters = {};
  std::ranges::copy(grid.alphabet, letters.begin());
  return spell(k, letters, entry);
}

/// The grids of eight elements have three letters. The upper four of these are what a set sign makes of them.
std::array<int8_t, 8> signed_letters(const Codebook& codebook) {
  std::array<int8_t, 8> letters = {};
  for (size_t i = 0; i < codebook.grid->alphabet.size(); i++) {
    const int8_t letter = codebook.grid->alphabet[i];
    const bool offset = codebook.rule == Codebook::kOffset;
    letters[i] = static_cast<int8_t>(offset ? 8 * letter + 1 : letter);
    letters[4 + i] = static_cast<int8_t>(offset ? 8 * letter - 1 : -letter);
  }
  return letters;
}

/// Moves sign i to the bit worth 4 of nibble i. Even and odd signs go apart, so that no carry reaches those bits.
Value signs_in_nibbles(const Value& signs) {
  constexpr int64_t kSixApart = 0x41041;
  const Value even = (signs & 0x55) * (kSixApart << 2) & 0x04040404;
  const Value odd = (signs & 0xaa) * (kSixApart << 5) & 0x40404040;
  return even | odd;
}

/// Negates the bytes, none of them zero, that the four low bits of `signs` name.
Value negate_bytes(Builder& k, const Value& bytes, const Value& signs) {
  // Each sign goes to the top of its byte, and `permute` then copies it through the byte.
  const Value mask = k.op("permute", {(signs & 15) * 0x10204080, 0, 0xba98});
  const Value negated = 0x01010100 - bytes;
  return bytes ^ ((bytes ^ negated) & mask);
}

}  // namespace

StagedGrids::StagedGrids(Builder& k, const std::vector<DType>& types) {
  for (const DType type : types) {
    const Grid* grid = grid_of(type);
    if (!grid || addresses_.contains(grid)) continue;
    const auto bytes = static_cast<int>(grid->entries.size_bytes());
    const int address = k.shared(bytes);
    addresses_[grid] = address;
    k.loop(k.thread() * 16, bytes, k.threads() * 16, [&](const Value& byte) {
      Values entries = k.load(Space::kConst, Type::kU32, address_of(k, *grid) + byte, 4);
      for (Value& entry : entries) entry = prepared(k, *grid, entry);
      k.store(Space::kShared, byte + address, entries);
    });
  }
  if (!addresses_.empty()) k.run("barrier");
}

int StagedGrids::bytes(const std::vector<DType>& types) {
  std::set<const Grid*> counted = {nullptr};
  size_t total = 0;
  for (const DType type : types)
    if (const Grid* grid = grid_of(type); counted.insert(grid).second) total += grid->entries.size_bytes();
  return static_cast<int>(total);
}

Blocks StagedGrids::blocks(DType type) const {
  Blocks blocks{.format = block_format(type)};
  if (const Grid* grid = grid_of(type)) blocks.staged_grid = addresses_.at(grid);
  return blocks;
}

Value codebook_levels(Builder& k, const Blocks& blocks, const Value& index, const Value& signs, const Value& first) {
  const Codebook& codebook = blocks.format.codebook.value();
  const Grid& grid = *codebook.grid;
  const Value entry = blocks.staged_grid
                          ? k.load(Space::kShared, Type::kU32, index * 4 + *blocks.staged_grid)
                          : prepared(k, grid, k.load(Space::kConst, Type::kU32, address_of(k, grid) + index * 4));
  // The count's higher bits land above the eight signs, where nothing reads them.
  const Value all_signs = codebook.rule == Codebook::kParity ? k.op("popcount", {signs}) * 128 + signs : signs;
  if (grid.width == 4) return negate_bytes(k, entry, all_signs >> first);
  const Value flips = codebook.rule == Codebook::kOffset ? signs * 0x44444444 : signs_in_nibbles(all_signs);
  return spell(k, signed_letters(codebook), (entry | flips) >> first * 4);
}

}  // namespace kgen
