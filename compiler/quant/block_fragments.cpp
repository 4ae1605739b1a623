// The part of BlockReader that gives levels in the order of a 16-bit tensor-core fragment.
#include "compiler/quant/block_reader.h"

namespace kgen {

/// Of 16 elements.
Value BlockReader::plane_fragment(int offset) const {
  const Value quarter = k_.lane() % 4;
  const int block = offset / format_.size();
  const int item = offset % format_.size();
  Value codes = Value::u32(0);
  for (const Plane& plane : format_.codes) {
    const auto pair = [&](int first) { return words(block, plane.offset + plane.byte_of(first), quarter * 2, 2)[0]; };
    if (!format_.table.empty()) {
      // Two bytes give four levels, of which those of the low nibbles are the first and the third.
      const int picks = 0x6420 + plane.shift_of(item) / 4 * 0x11 + plane.shift_of(item + 8) / 4 * 0x1100;
      return k_.op("permute", {table_levels(pair(item), 0), table_levels(pair(item + 8), 0), picks});
    }
    Value placed;
    if (plane.run == 1) {
      const Value bits = words(block, plane.offset + plane.byte_of(item), 0, 2)[0] >> quarter * 2;
      placed = ((bits & 3) | (bits >> 6 & 12)) * 0x204081;
    } else {
      placed = k_.op("permute", {pair(item), pair(item + 8), 0x5410}) >> plane.shift_of(item);
    }
    codes = codes | (placed & ((1 << plane.bits) - 1) * kEachByte) << plane.position;
  }
  return codes;
}

/// A fragment takes a quarter of each entry. So that no entry is looked up four times, each lane of a quad decodes
/// eight consecutive levels, and the quad then transposes its 4 × 4 pairs.
std::array<Value, 2> BlockReader::codebook_fragments(int offset) const {
  const Value quarter = k_.lane() % 4;
  const Values own = BlockReader(k_, blocks_, block_, quarter * 8, 8).levels(offset, 8);
  const Value upper = quarter >= 2;
  const Value odd = quarter % 2 == 1;
  const Value kept = select(upper, own[1], own[0]);
  const Value got = k_.shuffle("xor", select(upper, own[0], own[1]), 2);
  // These picks put the pair from the quad's lower half first.
  const Value picks = select(upper, Value::u32(0x1054), 0x5410) + quarter % 2 * 0x2222;
  const Value mine = k_.op("permute", {kept, got, picks});
  const Value theirs = k_.shuffle("xor", k_.op("permute", {kept, got, picks ^ 0x2222}), 1);
  const Value even_first = select(odd, Value::u32(0x1054), 0x5410);
  return {k_.op("permute", {mine, theirs, even_first}), k_.op("permute", {mine, theirs, even_first + 0x2222})};
}

std::array<Value, 2> BlockReader::fragment_levels(int offset) const {
  if (format_.codebook) return codebook_fragments(offset);
  return {plane_fragment(offset), plane_fragment(offset + 16)};
}

}  // namespace kgen
