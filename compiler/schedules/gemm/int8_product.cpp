#include "compiler/schedules/gemm/int8_product.h"

#include "compiler/quant/slice_product.h"
#include "compiler/schedules/gemm/quantised_input.h"

namespace kgen {
namespace {

constexpr double kStart = 0x1.8p23;
constexpr int kStartBits = 0x4b400000;
/// Tokens that are multiplied together, while the next as many are loaded.
constexpr int kRun = 16;
constexpr int kRecordBytes = QuantisedInput::kRecordBytes;

/// For each of a lane's rows, the numbers of the one or two groups in the 32 columns that its quarter decodes.
using OwnAffines = std::array<std::vector<BlockReader::Affine>, 2>;

/// 32 columns of 16 rows.
struct Levels {
  Fragments fragments;
  std::vector<RowVector> scales;  ///< For each group.
  RowVector start;                ///< Minus what those scales make of the sums' start.
};

OwnAffines own_affines(Frame& k, const WeightRows& rows, const TokenChunk& tokens) {
  const Value column = quarter(k) * kActivationGroup;
  OwnAffines own;
  for (size_t half = 0; half < 2; half++) {
    const BlockReader reader(k, rows.blocks, rows.halves[half], column, kActivationGroup);
    own[half] = reader.affines(tokens.offset, kActivationGroup / rows.blocks.format.group);
    if (tokens.valid.constant()) continue;
    const Value inside = column + tokens.offset < tokens.valid;
    for (BlockReader::Affine& affine : own[half]) {
      affine.scale = select(inside, affine.scale, 0);
      if (rows.blocks.format.has_minimum()) affine.minimum = select(inside, affine.minimum, 0);
    }
  }
  return own;
}

/// Of the columns from the sum of the chunk's `offset`, a multiple of 64, and 0 or 32.
Levels read_levels(Frame& k, const WeightRows& rows, const OwnAffines& own, int offset, const Value& column, int more) {
  Levels result{.scales = std::vector<RowVector>(own[0].size())};
  std::array<Values, 2> levels;
  for (size_t half = 0; half < 2; half++) {
    const BlockReader reader(k, rows.blocks, rows.halves[half], column + quarter(k) * 4, 4);
    for (const int first : {0, 16}) extend(levels[half], reader.centred_levels(offset + more + first, 4));
    Value total;
    for (size_t group = 0; group < own[half].size(); group++) {
      const Value scale = from_quarter(k, own[half][group].scale, (column + more) / kActivationGroup);
      result.scales[group][half] = scale;
      total = group == 0 ? scale : total + scale;
    }
    // This is exact, since a scale has fewer bits than f32 does.
    result.start[half] = total * -kStart;
  }
  result.fragments = Fragments::of_rows(levels);
  return result;
}

/// For the eight tokens from `first`, whose levels and two scales are given.
void add_group(Frame& k, const Values& start, const Levels& a, const Values& b, const Values& token_scales,
               RegisterTile& sums, int first) {
  const int units = 2 / static_cast<int>(a.scales.size());
  Values scaled = {a.start[0], a.start[0], a.start[1], a.start[1]};
  for (int group = 0; group < std::ssize(a.scales); group++) {
    const Values dots =
        multiply_add(k, DType::kI8, part(a.fragments.words, 2 * group, 2 * units), part(b, group, units), start);
    for (size_t i = 0; i < 4; i++) scaled[i] = fma(dots[i].as(Type::kF32), a.scales[group][i / 2], scaled[i]);
  }
  Values all = sums.read(first);
  for (size_t i = 0; i < 4; i++) all[i] = fma(scaled[i], token_scales[i % 2], all[i]);
  sums.write(all, first);
}

/// 64 columns of eight tokens.
struct Tokens {
  Values levels;
  std::array<Values, 2> scales;  ///< Of both groups, for each of the lane's two tokens.
};

/// For a run of tokens from `first`.
std::vector<Tokens> read_tokens(Frame& k, const TokenChunk& chunk, const Value& column, int first) {
  const Value units = chunk.records + k.lane() % 8 * kRecordBytes + k.lane() / 8 * kUnit + column;
  const Value scales = chunk.records + quarter(k) * (2 * kRecordBytes) + column / 8 + QuantisedInput::kChunk;
  std::vector<Tokens> all;
  for (int token = first; token < first + kRun; token += 8)
    all.push_back({.levels = load_matrices(k, units + token * kRecordBytes),
                   .scales = {k.load(Space::kShared, Type::kF32, scales + token * kRecordBytes, 2),
                              k.load(Space::kShared, Type::kF32, scales + (token + 1) * kRecordBytes, 2)}});
  return all;
}

/// Left alone, the assembler starts all of a loop's products before it scales the first, which spills and then leaves
/// the tensor cores idle. It does not move work past a way out of the loop, even one that is never taken.
/// Each needs its own `number`, or the assembler would see that it repeats the last.
void keep_order(Frame& k, int number) { k.break_if(k.op("pin", {k.blocks()}) == kMaxGridX + number); }

void take_minimums(Frame& k, const OwnAffines& own, const TokenChunk& tokens, RegisterTile& sums) {
  constexpr int kPitch = QuantisedInput::kTotalsBytes;
  Values a;
  for (const std::vector<BlockReader::Affine>& row : own) {
    const Values two = {row.front().minimum * -QuantisedInput::kMeanOf, row.back().minimum * -QuantisedInput::kMeanOf};
    extend(a, pack_elements(k, k.facts().lowering().features, DType::kF16, two));
  }
  for (int first = 0; first < sums.columns(); first += 8) {
    const Value b = k.load(Space::kShared, Type::kU32, tokens.totals + k.lane() * 4 + first * kPitch);
    sums.write(multiply_add(k, DType::kF16, a, {b}, sums.read(first)), first);
  }
}

}  // namespace

/// The assembler would write a constant into fresh registers for every product. It keeps what a shuffle gave.
Values starting_sums(Frame& k) {
  const Value start = k.lane() / 4 + kStartBits;
  Values all;
  for (int lane = 0; lane < 4; lane++) all.push_back(k.shuffle("from", start.as(Type::kI32), lane));
  return all;
}

void add_chunk(Frame& k, const Values& start, const std::vector<WeightRows>& rows, const TokenChunk& tokens,
               std::vector<RegisterTile>& sums, const std::function<void(const Value&)>& at_half) {
  std::vector<OwnAffines> own;
  for (const WeightRows& run : rows) own.push_back(own_affines(k, run, tokens));
  for (size_t s = 0; s < rows.size(); s++)
    if (rows[s].blocks.format.has_minimum()) take_minimums(k, own[s], tokens, sums[s]);

  k.sure_loop(0, QuantisedInput::kChunk, 2 * kActivationGroup, [&](const Value& column) {
    at_half(column / (2 * kActivationGroup));
    std::vector<std::array<Levels, 2>> a;
    for (size_t s = 0; s < rows.size(); s++)
      a.push_back({read_levels(k, rows[s], own[s], tokens.offset, column, 0),
                   read_levels(k, rows[s], own[s], tokens.offset, column, kActivationGroup)});
    std::vector<Tokens> next = read_tokens(k, tokens, column, 0);
    for (int first = 0; first < sums[0].columns(); first += kRun) {
      const std::vector<Tokens> current = next;
      if (first > 0) keep_order(k, first);
      if (first + kRun < sums[0].columns()) next = read_tokens(k, tokens, column, first + kRun);
      for (int i = 0; i < std::ssize(current); i++) {
        const Tokens& b = current[i];
        for (int group = 0; group < 2; group++)
          for (size_t s = 0; s < rows.size(); s++)
            add_group(k, start, a[s][group], part(b.levels, 2 * group, 2), {b.scales[0][group], b.scales[1][group]},
                      sums[s], first + 8 * i);
      }
    }
  });
}

}  // namespace kgen
