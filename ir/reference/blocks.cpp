// The GGUF block formats, as the reference sees them. This is written apart from the compiler's description, by
// walking each block's bytes in order, so that a mistake in either fails a test.
#include <algorithm>
#include <array>
#include <map>

#include "ir/reference/read_only_blocks.h"
#include "ir/reference/reference.h"
#include "support/bytes.h"
#include "support/small_floats.h"

namespace kgen {
namespace {

constexpr std::array<int, 16> kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/// A small integer, stored as a low piece and perhaps a high piece.
struct Field {
  struct Piece {
    int byte = 0, shift = 0, bits = 0;
  };
  std::array<Piece, 2> pieces;

  void add(int byte, int shift, int bits) { pieces[pieces[0].bits == 0 ? 0 : 1] = {byte, shift, bits}; }
  int largest() const { return (1 << (pieces[0].bits + pieces[1].bits)) - 1; }

  /// A whole byte is in two's complement; it is read and written here with an offset of 128, like the others.
  int flip() const { return pieces[0].bits == 8 ? 128 : 0; }
  int read(const char* block) const {
    const auto piece = [&](const Piece& p) {
      return static_cast<uint8_t>(block[p.byte]) >> p.shift & ((1 << p.bits) - 1);
    };
    return (piece(pieces[0]) | piece(pieces[1]) << pieces[0].bits) ^ flip();
  }
  void write(char* block, int value) const {
    value ^= flip();
    for (const Piece& p : pieces) {
      block[p.byte] = static_cast<char>(block[p.byte] | (value & ((1 << p.bits) - 1)) << p.shift);
      value >>= p.bits;
    }
  }
};

struct Layout {
  int d = 0;
  int m = -1;  ///< The f16 minimum. Without one, codes and scales are centred on the middle of their range.
  bool table = false;
  std::vector<Field> codes, scales, mins;
};

/// Hands out bytes from `byte` on, `width` at a time; each run serves `width` fields with each of its bit positions.
void deal(std::vector<Field>& fields, int byte, int width, int bits) {
  for (size_t next = 0; next < fields.size(); byte += width)
    for (int shift = 0; shift < 8; shift += bits)
      for (int i = 0; i < width; i++) fields[next++].add(byte + i, shift, bits);
}

void six_bit_scales(Layout& f) {
  f.m = 2;
  f.scales.resize(8), f.mins.resize(8);
  for (int j = 0; j < 4; j++) {
    f.scales[j].add(4 + j, 0, 6), f.mins[j].add(8 + j, 0, 6);
    f.scales[j + 4].add(12 + j, 0, 4), f.scales[j + 4].add(4 + j, 6, 2);
    f.mins[j + 4].add(12 + j, 4, 4), f.mins[j + 4].add(8 + j, 6, 2);
  }
}

Layout make_layout(DType type) {
  Layout f;
  f.codes.resize(info(type).block);
  f.table = type == DType::kIq4Nl || type == DType::kIq4Xs;
  switch (type) {
    case DType::kQ4_0:
    case DType::kIq4Nl: deal(f.codes, 2, 16, 4); break;
    case DType::kQ4_1: f.m = 2, deal(f.codes, 4, 16, 4); break;
    case DType::kQ5_0: deal(f.codes, 6, 16, 4), deal(f.codes, 2, 1, 1); break;
    case DType::kQ5_1: f.m = 2, deal(f.codes, 8, 16, 4), deal(f.codes, 4, 1, 1); break;
    case DType::kQ8_0: deal(f.codes, 2, 32, 8); break;
    case DType::kQ2K:
      f.d = 80, f.m = 82, deal(f.codes, 16, 32, 2);
      for (int j = 0; j < 16; j++) f.scales.emplace_back().add(j, 0, 4), f.mins.emplace_back().add(j, 4, 4);
      break;
    case DType::kQ3K:
      f.d = 108, deal(f.codes, 32, 32, 2), deal(f.codes, 0, 32, 1);
      f.scales.resize(16), deal(f.scales, 96, 8, 4), deal(f.scales, 104, 4, 2);
      break;
    case DType::kQ4K: six_bit_scales(f), deal(f.codes, 16, 32, 4); break;
    case DType::kQ5K: six_bit_scales(f), deal(f.codes, 48, 32, 4), deal(f.codes, 16, 32, 1); break;
    case DType::kQ6K:
      f.d = 208, deal(f.codes, 0, 64, 4), deal(f.codes, 128, 32, 2);
      f.scales.resize(16), deal(f.scales, 192, 16, 8);
      break;
    default: deal(f.codes, 8, 16, 4); f.scales.resize(8), deal(f.scales, 4, 1, 4), deal(f.scales, 2, 1, 2);
  }
  return f;
}

const Layout& layout_of(DType type) {
  static const auto kLayouts = [] {
    std::map<DType, Layout> layouts;
    for (const TypeInfo& row : all_types())
      if (row.kind == TypeInfo::kBlock && row.writable) layouts[row.type] = make_layout(row.type);
    return layouts;
  }();
  return kLayouts.at(type);
}

int centre(const Layout& f, const Field& field) { return f.m >= 0 ? 0 : (field.largest() + 1) / 2; }

struct Affine {
  float scale = 0, offset = 0;  ///< value = scale × level + offset
};

Affine stored_affine(const Layout& f, const char* block, size_t group) {
  const float d = kHalf.decode(read_as<uint16_t>(block + f.d));
  const float m = f.m < 0 ? 0 : kHalf.decode(read_as<uint16_t>(block + f.m));
  if (f.scales.empty()) return {d, m};
  return {d * static_cast<float>(f.scales[group].read(block) - centre(f, f.scales[group])),
          f.mins.empty() ? 0 : -m * static_cast<float>(f.mins[group].read(block))};
}

float extreme(float low, float high) { return high >= -low ? high : low; }
float inverse(float x) { return x == 0 ? 0 : 1 / x; }
int clamped(float x, int largest) {
  return static_cast<int>(std::fmin(std::fmax(x, 0.F), static_cast<float>(largest)));
}

Affine ideal_affine(const Layout& f, std::span<const float> x) {
  auto [low, high] = std::ranges::minmax(x);
  const Field& code = f.codes[0];
  if (f.m >= 0) {
    if (!f.mins.empty()) low = std::min(low, 0.F);
    return {(high - low) / static_cast<float>(code.largest()), low};
  }
  if (code.flip() != 0) return {std::max(high, -low) / 127};
  return {extreme(low, high) / static_cast<float>(f.table ? kNonLinear[0] : -centre(f, code))};
}

float write_half(char* to, float value) {
  const auto bits = static_cast<uint16_t>(kHalf.encode(value));
  write_as(to, bits);
  return kHalf.decode(bits);
}

/// Stores one f16 for the block and a small integer for each group.
void write_two_level(const Layout& f, const std::vector<Field>& fields, const std::vector<float>& values, char* block,
                     int at) {
  const auto [low, high] = std::ranges::minmax(values);
  const int middle = centre(f, fields[0]);
  const float step =
      middle == 0 ? high / static_cast<float>(fields[0].largest()) : extreme(low, high) / static_cast<float>(-middle);
  const float per_step = inverse(write_half(block + at, step));
  for (size_t g = 0; g < fields.size(); g++)
    fields[g].write(block, clamped(values[g] * per_step + (static_cast<float>(middle) + 0.5F), fields[g].largest()));
}

int code_for(const Layout& f, float level) {
  const Field& code = f.codes[0];
  if (code.flip() != 0) return clamped(std::trunc(level + (level < 0 ? -0.5F : 0.5F)) + 128, 255);
  if (!f.table) return clamped(level + (static_cast<float>(centre(f, code)) + 0.5F), code.largest());
  int index = 0;
  for (int i = 1; i < 16; i++) index += level >= static_cast<float>(kNonLinear[i - 1] + kNonLinear[i]) / 2 ? 1 : 0;
  return index;
}

}  // namespace

void decode_block(DType type, const char* block, double* out) {
  if (!info(type).writable) {
    reference::decode_read_only_block(type, block, out);
    return;
  }
  const Layout& f = layout_of(type);
  const size_t group = f.codes.size() / std::max<size_t>(f.scales.size(), 1);
  const int middle = centre(f, f.codes[0]);
  for (size_t first = 0; first < f.codes.size(); first += group) {
    const Affine affine = stored_affine(f, block, first / group);
    for (size_t i = first; i < first + group; i++) {
      const int code = f.codes[i].read(block);
      out[i] = double{affine.scale} * (f.table ? kNonLinear[code] : code - middle) + affine.offset;
    }
  }
}

void encode_block(DType type, const double* values, char* block) {
  ensure(info(type).writable, "a format that kgen only reads is encoded");
  const Layout& f = layout_of(type);
  const std::vector<float> x(values, values + f.codes.size());
  const size_t group = x.size() / std::max<size_t>(f.scales.size(), 1);
  std::fill_n(block, info(type).bytes, 0);
  if (!std::ranges::all_of(x, [](float v) { return std::isfinite(v); })) {
    write_half(block + f.d, std::numeric_limits<float>::quiet_NaN());
    return;
  }
  std::vector<float> scales;
  std::vector<float> mins;
  Affine affine;
  for (size_t first = 0; first < x.size(); first += group) {
    affine = ideal_affine(f, std::span(x).subspan(first, group));
    scales.push_back(affine.scale), mins.push_back(-affine.offset);
  }
  if (f.scales.empty()) {
    write_half(block + f.d, affine.scale);
    if (f.m >= 0) write_half(block + f.m, affine.offset);
  } else {
    write_two_level(f, f.scales, scales, block, f.d);
    if (f.m >= 0) write_two_level(f, f.mins, mins, block, f.m);
  }
  for (size_t i = 0; i < x.size(); i++) {
    if (!f.scales.empty()) affine = stored_affine(f, block, i / group);
    f.codes[i].write(block, code_for(f, (x[i] - affine.offset) * inverse(affine.scale)));
  }
}

void set_block_scales(DType type, char* block, double scale, double minimum) {
  if (!info(type).writable) {
    reference::set_read_only_scale(type, block, scale);
    return;
  }
  const Layout& f = layout_of(type);
  write_half(block + f.d, static_cast<float>(scale));
  if (f.m >= 0) write_half(block + f.m, static_cast<float>(minimum));
}

bool block_has_minimum(DType type) { return info(type).writable && layout_of(type).m >= 0; }

}  // namespace kgen
