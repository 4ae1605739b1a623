#include "compiler/schedules/gemv/streaming.h"

#include "compiler/kernel/math.h"

namespace kgen {
namespace {

constexpr int kCopyUnit = 16;
const Parameter* parameter_of(const Case& c, const Matrix& matrix) {
  const auto storage = c.lowering().storage.find(matrix.weight);
  return storage == c.lowering().storage.end() ? nullptr : storage->second.parameter;
}

}  // namespace

bool can_stream(const Case& c, const Products& p) {
  constexpr int64_t kLongestRow = 1 << 20;
  return p.linear && p.type == Type::kF32 && p.depth.is_fixed() && p.depth.factor > 0 &&
         p.depth.factor <= kLongestRow && std::ranges::all_of(p.matrices, [&](const Matrix& m) {
           const Parameter* parameter = parameter_of(c, m);
           return parameter && !parameter->strided;
         });
}

bool can_use_ring(const Case& c, const Products& p) {
  return std::ranges::all_of(p.matrices, [&](const Matrix& m) {
    return parameter_of(c, m)->role == Parameter::kConst &&
           c.vector(m.outputs * Dim(row_bytes(m, p.depth.factor)), kCopyUnit) == kCopyUnit;
  });
}

int ring_budget(const Case& c, const Products& p) {
  // The driver keeps 1 KiB of an SM's shared memory for each block.
  const int whole = c.target().shared_kib_per_block;
  return std::min(c.choose("ring.kib", p.weight_bytes(c) > kLargeWeights || p.most_tokens(c) > 1
                                           ? whole
                                           : c.target().shared_kib_per_sm / 2 - 1),
                  whole)
         << 10;
}

std::optional<Ring::Plan> plan_ring(const Case& c, const Products& p, int other_bytes, int stage_bytes, int copiers,
                                    int consumer_warps) {
  const int stages =
      std::min((ring_budget(c, p) - other_bytes - Ring::kOverheadBytes) / stage_bytes, Ring::kMostStages);
  if (stages < 2) return std::nullopt;
  const bool one = p.most_tokens(c) == 1;
  const int bytes = one && p.weight_bytes(c) <= kSmallWeights   ? 1
                    : !one && p.weight_bytes(c) > kLargeWeights ? 54 << 10
                                                                : 36 << 10;
  const int most = one && p.weight_bytes(c) <= kLargeWeights ? 2 : Ring::kMostStages;
  const int in_flight = c.choose("ring.in_flight", std::min(static_cast<int>(ceil_div(bytes, stage_bytes)), most));
  return Ring::Plan{stages, stage_bytes, in_flight, copiers, consumer_warps, c.choose("ring.evict_first", 1) == 1};
}

int row_bytes(const Matrix& matrix, int64_t columns) { return static_cast<int>(bytes_of(matrix.type, columns)); }

RowRun own_rows(Frame& k, const Matrix& matrix, int granule) {
  const Value rows = k.dim(matrix.outputs) / granule;
  const Value each = rows / k.blocks();
  const Value extra = (rows % k.blocks()).to(Type::kU32);
  return {(each * k.block() + min(k.block(), extra)) * granule,
          (each.to(Type::kU32) + (k.block() < extra).to(Type::kU32)) * granule};
}

Expr streaming_grid(const Products& p, int most_rows, int blocks_per_sm) {
  Expr rows = p.matrices[0].outputs;
  for (const Matrix& matrix : p.matrices)
    if (matrix.outputs != p.matrices[0].outputs) rows = max(rows, matrix.outputs);
  const Expr wave = Expr::named(kSmCountName) * blocks_per_sm;
  constexpr int kFewestRows = 4;
  return min(ceil_div(ceil_div(rows, most_rows), wave) * wave, ceil_div(rows, std::min(kFewestRows, most_rows)));
}

void fill_covering(Ring& ring, const Value& offset, const Address& source, const Value& bytes) {
  const Value skew = covered(Value::u32(0), source).value;
  ring.fill(offset, source.value - skew, select(bytes == 0, 0, (bytes + skew + (kCopyUnit - 1)) & -kCopyUnit));
}

Address covered(const Value& stage, const Address& source) {
  return {Space::kShared, source.alignment >= kCopyUnit ? stage : stage + source.value.to(Type::kU32) % kCopyUnit,
          source.alignment};
}

void sync_consumers(Frame& k, int warps) { k.run("barrier.group", {1, warps * kWarpSize}); }

Quantised quantise(Frame& k, const Values& x, int lanes) {
  constexpr double kTiny = 1e-30;  // Keeps the reciprocal finite.
  Value top = Value::f32(kTiny);
  Value poison = Value::f32(0);
  for (const Value& element : x) {
    top = max(top, k.op("abs", {element}));
    poison = fma(element, 0, poison);
  }
  // As integers, so that a NaN wins.
  const Value bits =
      across_lanes(k, (top + poison).as(Type::kU32), [](const Value& a, const Value& b) { return max(a, b); }, lanes);
  Quantised result{{}, bits.as(Type::kF32) * (1.0 / 127)};
  const Value inverse = reciprocal(k, result.scale);
  // Adding 1.5 × 2^23 rounds to an integer and leaves it in the low byte.
  const auto pair = [&](size_t i) {
    return k.op("permute",
                {fma(x[i], inverse, 0x1.8p23).as(Type::kU32), fma(x[i + 1], inverse, 0x1.8p23).as(Type::kU32), 0x40});
  };
  for (size_t i = 0; i < x.size(); i += 4) result.words.push_back(k.op("permute", {pair(i), pair(i + 2), 0x5410}));
  return result;
}

}  // namespace kgen
