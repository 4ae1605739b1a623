#include "compiler/schedules/gemv/streaming.h"

namespace kgen {

int ring_budget(const Case& c, const Products& p) {
  const int half = c.half_memory_kib();
  const int whole = c.target().shared_kib_per_block;
  // Several tokens need larger stages, and sums. Only small dense weights on a large SM get by with half.
  const bool half_suffices =
      p.most_tokens(c) == 1 || (!is_block(p.matrices[0].type) && whole > 128 && p.weight_bytes(c) <= kSmallWeights);
  return std::min(c.choose("ring.kib", p.weight_bytes(c) <= kLargeWeights && half_suffices ? half : whole), whole)
         << 10;
}

std::optional<Offer> decline_streaming(const Case& c, const Products& p, bool ring) {
  constexpr int64_t kLongestRow = 1 << 20;
  if (!p.linear) return Offer::decline("it takes linear, whose weights have rows along K");
  if (p.type != Type::kF32) return Offer::decline("it sums in f32");
  if (!p.depth.is_fixed()) return Offer::decline("K is open", "write K as a number, or give it with -D");
  if (p.depth.number == 0 || p.depth.number > kLongestRow)
    return Offer::decline(strf("K is not between 1 and {}", kLongestRow));
  if (ring && c.choose("ring", 1) == 0) return Offer::decline("ring=0 is pinned");
  if (std::optional<Offer> declined = decline_gaps(c, p)) return declined;
  if (!ring) return std::nullopt;
  for (const Matrix& m : p.matrices) {
    if (!c.dense_storage(m.weight).value().is_const())
      return Offer::decline("the weights are not const, so they cannot be fetched early");
    if (c.vector(p.stack_size * m.height * Dim(row_bytes(m, p.depth.number)), kUnit) != kUnit)
      return Offer::decline("the weights may not end on 16 bytes");
  }
  return std::nullopt;
}

Offer offer_streaming(const Case& c, const Products& p, bool ring, std::function<void(const Case&)> build) {
  Expr fits = ring ? c.has_room_for(ring_budget(c, p)) : 1;
  for (const Matrix& m : p.matrices)
    if (p.grouped && c.bound(p.tokens * m.outputs) > kMaxGridX)
      fits = both(fits, at_most(p.tokens * m.outputs, kMaxGridX));
  return {.when = fits,
          .build = std::move(build),
          .why_not = "the card has too little shared memory, or the grid is too large"};
}

bool streams_briefly(const Case& c, const Products& p) {
  return p.experts != kAbsent && p.weight_bytes(c) <= kLargeWeights;
}

std::optional<Ring::Plan> plan_ring(const Case& c, const Products& p, int other_bytes, int stage_bytes, int copiers,
                                    int consumer_warps) {
  other_bytes = static_cast<int>(round_up(other_bytes, Ring::alignment_for(stage_bytes)));
  const int stages =
      std::min((ring_budget(c, p) - other_bytes - Ring::kOverheadBytes) / stage_bytes, Ring::kMostStages);
  if (stages < 2) return std::nullopt;
  const bool one = p.most_tokens(c) == 1;
  const int bytes = one && p.weight_bytes(c) <= kSmallWeights   ? 1
                    : !one && p.weight_bytes(c) > kLargeWeights ? 54 << 10
                                                                : 36 << 10;
  const int most = one && p.weight_bytes(c) <= kLargeWeights ? 2 : Ring::kMostStages;
  constexpr int kBriefBytes = 27 << 10;
  const int usual = streams_briefly(c, p) ? std::max(static_cast<int>(ceil_div(kBriefBytes, stage_bytes)), 2)
                                          : std::min(static_cast<int>(ceil_div(bytes, stage_bytes)), most);
  return Ring::Plan{.stages = stages,
                    .stage_bytes = stage_bytes,
                    .in_flight = c.choose("ring.in_flight", usual),
                    .copiers = copiers,
                    .consumer_warps = consumer_warps,
                    .evict_first = c.choose("ring.evict_first", 1) == 1};
}

int row_bytes(const Matrix& matrix, int64_t columns) { return static_cast<int>(bytes_of(matrix.type, columns)); }

BlockShare::BlockShare(Frame& k, const Products& p, const Expr& blocks_of_a_token)
    : token(Value::u32(0)), number(k.block()), count(p.grouped ? k.narrow(blocks_of_a_token) : k.blocks()) {
  if (!p.grouped) return;
  token = number / count * k.dim(p.picks(k.facts()));
  number = number % count;
}

RowRun own_rows(Frame& k, const BlockShare& share, const Matrix& matrix, int granule) {
  const Value rows = k.dim(matrix.outputs) / granule;
  const Value each = rows / share.count;
  const Value extra = (rows % share.count).to(Type::kU32);
  return {.first = (each * share.number + min(share.number, extra)) * granule,
          .count = (each.to(Type::kU32) + (share.number < extra).to(Type::kU32)) * granule};
}

Expr streaming_blocks(const Case& c, const Products& p, int most_rows, int blocks_per_sm) {
  constexpr int kFewestRows = 4;
  Expr rows = p.matrices[0].outputs;
  for (const Matrix& matrix : p.matrices)
    if (matrix.outputs != p.matrices[0].outputs) rows = max(rows, matrix.outputs);
  const Expr wave = Expr::named(kSmCountName) * blocks_per_sm;
  const Expr tokens = p.grouped ? Expr(p.tokens) / p.picks(c) : 1;
  const Expr whole_waves = ceil_div(ceil_div(rows, most_rows) * tokens, wave) * wave;
  return min(whole_waves / tokens, ceil_div(rows, std::min(kFewestRows, most_rows)));
}

void fill_covering(Ring& ring, const Value& offset, const Address& source, const Value& bytes) {
  const Value skew = skew_of(source);
  ring.fill(offset, source.value - skew, select(bytes == 0, 0, (bytes + skew + (kUnit - 1)) & -kUnit));
}

}  // namespace kgen
