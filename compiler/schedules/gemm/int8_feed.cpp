#include "compiler/schedules/gemm/int8_feed.h"

namespace kgen {
namespace {

constexpr int kChunk = QuantisedInput::kChunk;
constexpr int kLanesOfARow = 4;

}  // namespace

Int8Layout::Int8Layout(const Case& c, const Products& p, const Int8Tiles& t) : tiles(t) {
  for (const Matrix& matrix : p.matrices) {
    step = std::max(step, info(matrix.type).block);
    has_totals |= block_format(matrix.type).has_minimum();
  }
  input_chunks = t.tokens > 64 ? 1 : step / kChunk;
  for (size_t s = 0; s < 2; s++) {
    const Matrix& matrix = p.matrices[s % p.matrices.size()];
    const auto step_bytes = static_cast<int>(bytes_of(matrix.type, step));
    const int alignment = power_of_two_in(step_bytes, p.row_alignment(c, matrix));
    slabs.push_back({.matrix = matrix,
                     .first_row = static_cast<int>(s / p.matrices.size()) * Int8Tiles::kSlabRows,
                     .step_bytes = step_bytes,
                     .alignment = alignment,
                     .units = static_cast<int>(ceil_div(step_bytes + kUnit - alignment, kUnit)),
                     .offset = weight_bytes});
    weight_bytes += Int8Tiles::kSlabRows * slabs.back().pitch();
  }
}

int Int8Layout::chunk_bytes() const {
  return tiles.tokens * (QuantisedInput::kRecordBytes + (has_totals ? QuantisedInput::kTotalsBytes : 0));
}

Int8Feed::Int8Feed(Frame& k, const Products& p, const Int8Layout& layout, const QuantisedInput& input,
                   const TokenOrder& order, const TokenTile& tokens, const Value& column, int memory)
    : k_(k),
      p_(p),
      layout_(layout),
      input_(input),
      tokens_(tokens),
      input_row_(order.packed_row(k, tokens.first)),
      column_(column),
      memory_(memory) {}

Value Int8Feed::weight_buffer(const Value& step) const {
  return step % layout_.tiles.buffers * layout_.weight_bytes + memory_;
}

Value Int8Feed::chunk_at(const Value& chunk) const {
  const int buffers = layout_.tiles.buffers;
  return chunk % (buffers * layout_.input_chunks) * layout_.chunk_bytes() + (memory_ + buffers * layout_.weight_bytes);
}

Address Int8Feed::source(const Int8Layout::Slab& slab, const Value& place, const Value& step) const {
  const Value in_tile = place / 16 * 16 + place % 8 * 2 + place / 8 % 2 + slab.first_row;
  const Value row = min(column_ + in_tile, k_.narrow(slab.matrix.outputs) - 1);
  const Address start =
      k_.address(slab.matrix.weight, {p_.weight_row(k_, slab.matrix, tokens_.pick, row), Value::u32(0)}, 1);
  return {.space = start.space, .value = start.value + step * slab.step_bytes, .alignment = slab.alignment};
}

void Int8Feed::fetch_weights(Stager& stager, const Value& step, const Value& wanted) const {
  const bool whole_steps = k_.facts().vector(p_.depth, layout_.step) == layout_.step;
  for (const Int8Layout::Slab& slab : layout_.slabs) {
    const Value row_bytes = k_.narrow(bytes_of(slab.matrix.type, {p_.depth}));
    const Value bytes =
        whole_steps ? Value::u32(slab.step_bytes) : min(row_bytes - step * slab.step_bytes, slab.step_bytes);
    for (int first = 0; first < Int8Tiles::kSlabRows; first += k_.threads() / kLanesOfARow) {
      const Value place = k_.thread() / kLanesOfARow + first;
      const Address from = source(slab, place, step);
      const Value skew = skew_of(from);
      const Value own = k_.thread() % kLanesOfARow * kUnit;
      const Value to = weight_buffer(step) + place * slab.pitch() + own + slab.offset;
      const Address start = from.plus(own.to(Type::kU64) - skew, kUnit);
      for (int byte = 0; byte < slab.units * kUnit; byte += kLanesOfARow * kUnit) {
        const bool is_needed = whole_steps && byte + (kLanesOfARow - 1) * kUnit < slab.step_bytes;
        const Value inside = is_needed ? Value(true) : own + byte < bytes + skew;
        // Past the end of K the weights are still read, so there they must be zeros.
        const Value active = whole_steps ? inside : own + byte < slab.units * kUnit;
        stager.copy(to + byte, start.plus(byte), wanted & active, whole_steps ? Value(true) : inside);
      }
    }
  }
}

/// Tokens past the tile's end get zeros.
void Int8Feed::fetch_run(Stager& stager, const Value& to, const Address& from, int pitch, const Value& wanted) const {
  const int bytes = layout_.tiles.tokens * pitch;
  const Value live = min(tokens_.end - tokens_.first, layout_.tiles.tokens) * pitch;
  const Value own = k_.thread() * kUnit;
  const Address start = from.plus(own, kUnit);
  for (int first = 0; first < bytes; first += k_.threads() * kUnit) {
    const Value active = first + k_.threads() * kUnit <= bytes ? Value(true) : own < bytes - first;
    stager.copy(to + own + first, start.plus(first), wanted & active, (live - own).as(Type::kI32) > first);
  }
}

void Int8Feed::fetch_input(Stager& stager, const Value& chunk, const Value& wanted) const {
  constexpr int kRecordBytes = QuantisedInput::kRecordBytes;
  for (int i = 0; i < layout_.input_chunks; i++) {
    const Value to = chunk_at(chunk + i);
    fetch_run(stager, to, input_.record(k_, chunk + i, input_row_), kRecordBytes, wanted);
    if (layout_.has_totals)
      fetch_run(stager, to + layout_.tiles.tokens * kRecordBytes, input_.totals(k_, chunk + i, input_row_),
                QuantisedInput::kTotalsBytes, wanted);
  }
}

std::vector<WeightRows> Int8Feed::weights(const StagedGrids& grids, const Value& step) const {
  std::vector<WeightRows> all;
  for (const Int8Layout::Slab& slab : layout_.slabs) {
    const auto row = [&](int half) {
      const Value place = k_.warp() % Int8Tiles::kRowWarps * kWarpRows + fragment_row(k_, half);
      return covered(weight_buffer(step) + place * slab.pitch() + slab.offset, source(slab, place, step));
    };
    all.push_back({.blocks = grids.blocks(slab.matrix.type), .halves = {row(0), row(1)}});
  }
  return all;
}

TokenChunk Int8Feed::tokens(const Value& step, int chunk_of_step) const {
  const Int8Tiles& t = layout_.tiles;
  const Value first = k_.warp() / Int8Tiles::kRowWarps * (t.tokens / t.token_warps);
  const Value records = chunk_at(step * (layout_.step / kChunk) + chunk_of_step);
  return {.records = records + first * QuantisedInput::kRecordBytes,
          .totals = records + first * QuantisedInput::kTotalsBytes + t.tokens * QuantisedInput::kRecordBytes,
          .offset = chunk_of_step * kChunk,
          .valid = p_.columns_from(k_, step, layout_.step)};
}

}  // namespace kgen
