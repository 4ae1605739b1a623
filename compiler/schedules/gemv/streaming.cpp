#include "compiler/schedules/gemv/streaming.h"

namespace kgen {

namespace {

/// Of a block, where the matrix has them.
constexpr int kFewestRows = 4;

/// The calls in which each block with a ring has an SM to itself. The next launch's blocks then start later, which pays
/// only in a chain whose caller names the next weights, so that every launch finds its first ones in L2.
Expr runs_alone(const Case& c, const Products& p) {
  if (const int pinned = c.choose("ring.alone", -1); pinned >= 0) return pinned;
  // A router's few blocks hardly ever meet, and both it and the experts gain more from starting early.
  const bool has_few_rows = !p.grouped && std::ranges::all_of(p.matrices, [&](const Matrix& m) {
    return c.bound(m.outputs) <= int64_t{kFewestRows} * c.target().typical_sms / 2;
  });
  return p.experts != kAbsent || has_few_rows ? 0 : at_most(1, Expr::named(kNextBytesName));
}

/// A block on an SM that the launch before still uses, as attention does, has no head start, and a short launch then
/// waits for it. Leaving those SMs out pays where the other blocks have so many rows that one more hardly counts.
Expr leaves_spare_sms(const Case& c, const Products& p) {
  constexpr int64_t kManyRows = 24;
  if (p.grouped || p.most_tokens(c) != 1 || !c.has(Feature::kDependentLaunch)) return 0;
  const bool pays = p.matrices.size() == 1 && p.weight_bytes(c) <= kSmallWeights &&
                    c.bound(p.matrices[0].outputs) >= kManyRows * c.target().typical_sms;
  return c.choose("gemv.spare", pays ? 1 : 0) == 1 ? runs_alone(c, p) : 0;
}

/// A launch that is short beside the next gives memory little to do, so it asks for more. A next one that is short
/// beside it fills its own ring in time, and there the requests would only delay the loads of its input.
Expr bytes_to_prefetch(const Case& c, const Products& p) {
  const Expr& next = c.lowering().next.bytes;
  if (const int pinned = c.choose("next.mib", -1); pinned >= 0) return min(next, int64_t{pinned} << 20);
  // Experts are decoded long after they have arrived, and memory is idle meanwhile.
  if (p.experts != kAbsent) return min(next, 8 << 20);
  const int64_t own = std::min<int64_t>(p.weight_bytes(c), INT32_MAX);
  return min(next, at_most(own * 2 / 5, next) * (4 << 20) + at_most(own * 3, next) * (6 << 20));
}

/// The requests are spread evenly over the `region` bytes at `start`, so every block of the next launch gains alike,
/// whatever its rows. They add up to `bytes`, and the producer warps of so many `blocks` take turns at them.
void prefetch_evenly(Frame& k, const Value& start, const Expr& region, const Expr& bytes, const Value& block,
                     const Value& blocks) {
  constexpr int kRequest = 4 << 10;
  const Expr requests = bytes / kRequest;
  const Value stride = k.argument(region / max(requests, 1) / kPanel * kPanel, Type::kU64);
  k.loop(k.lane() * blocks + block, k.narrow(requests), blocks * kWarpSize,
         [&](const Value& request) { k.run("prefetch.bulk", {start + request * stride, kRequest}); });
}

}  // namespace

int ring_budget(const Case& c, const Products& p) {
  const int half = c.half_memory_kib();
  // A block that took all of it could not start beside the small launch before it, such as one that quantises its
  // input.
  constexpr int kLeftKib = 4;
  const int whole = c.target().shared_kib_per_block - kLeftKib;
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
  const bool is_deep = !one && !is_block(p.matrices[0].type) && p.weight_bytes(c) > kLargeWeights;
  const int bytes = one && p.weight_bytes(c) <= kSmallWeights ? 1 : is_deep ? 54 << 10 : 36 << 10;
  const int most = one && p.weight_bytes(c) <= kLargeWeights ? 2 : Ring::kMostStages;
  constexpr int kBriefBytes = 27 << 10;
  const int usual = streams_briefly(c, p) ? std::max(static_cast<int>(ceil_div(kBriefBytes, stage_bytes)), 2)
                                          : std::min(static_cast<int>(ceil_div(bytes, stage_bytes)), most);
  return Ring::Plan{.stages = stages,
                    .stage_bytes = stage_bytes,
                    .in_flight = c.choose("ring.in_flight", usual),
                    .copiers = copiers,
                    .consumer_warps = consumer_warps,
                    .evict_first = c.choose("ring.evict_first", 1) == 1,
                    .opened_by_producer = true};
}

int row_bytes(const Matrix& matrix, int64_t columns) { return static_cast<int>(bytes_of(matrix.type, columns)); }

Expr bytes_to_run_alone(const Case& c, const Products& p) {
  return runs_alone(c, p) * ((c.half_memory_kib() + 1) << 10);
}

BlockShare::BlockShare(Frame& k, const Products& p, const Expr& blocks_of_a_token)
    : token(Value::u32(0)), number(k.block()), count(blocks_of_a_token) {
  if (!p.grouped) return;
  token = number / k.narrow(count) * k.dim(p.picks(k.facts()));
  number = number % k.narrow(count);
}

/// The host divides, since a block's first copy waits for this. The rows that are left over are spread evenly.
RowRun own_rows(Frame& k, const BlockShare& share, const Matrix& matrix, int granule) {
  const Expr rows = Expr(matrix.outputs) / granule;
  const Value each = k.count(rows / share.count, k.facts().bound(matrix.outputs));
  const Value fraction = k.argument(ceil_div(rows % share.count * (int64_t{1} << 32), share.count), Type::kU32);
  const auto spare_before = [&](const Value& number) {
    return (number.to(Type::kU64) * fraction >> 32).to(Type::kU32);
  };
  return {
      .first = (k.widened(each, k.facts().bound(matrix.outputs)) * share.number + spare_before(share.number)) * granule,
      .count = (each.to(Type::kU32) + spare_before(share.number + 1) - spare_before(share.number)) * granule};
}

Expr streaming_blocks(const Case& c, const Products& p, int most_rows, int blocks_per_sm) {
  Expr rows = p.matrices[0].outputs;
  for (const Matrix& matrix : p.matrices)
    if (matrix.outputs != p.matrices[0].outputs) rows = max(rows, matrix.outputs);
  const Expr sms = Expr::named(kSmCountName);
  const Expr wave = (sms - leaves_spare_sms(c, p) * (sms / 16)) * blocks_per_sm;
  const Expr tokens = p.grouped ? Expr(p.tokens) / p.picks(c) : 1;
  const Expr whole_waves = ceil_div(ceil_div(rows, most_rows) * tokens, wave) * wave;
  return min(whole_waves / tokens, ceil_div(rows, std::min(kFewestRows, most_rows)));
}

void prefetch_next(Frame& k, const Products& p, Ring& ring) {
  const NextWeights& next = k.facts().lowering().next;
  if (next.bytes.number() == 0) return;
  const Expr bytes = bytes_to_prefetch(k.facts(), p) * equal(next.experts, 0);
  if (bytes.number() == 0) return;
  ring.await_arrivals();
  prefetch_evenly(k, k.pointer(next.address, /*constant=*/true).value, next.bytes, bytes, k.block(), k.blocks());
}

/// The next launch learns its experts only after its wait, so it cannot fetch any of them early by itself.
void prefetch_next_expert(Frame& k, const Products& p, Ring& ring, const BlockShare& share, const Pick& pick) {
  const Case& c = k.facts();
  const NextWeights& next = c.lowering().next;
  if (p.experts == kAbsent || p.summed || next.experts.number() == 0) return;
  const Expr each = next.bytes / max(next.experts, 1) / kUnit * kUnit;
  const Expr wanted = Expr(int64_t{c.choose("next.mib", 10)} << 20) / max(Expr(p.tokens), 1);
  const Value start = k.pointer(next.address, /*constant=*/true).value + pick.matrix * k.argument(each, Type::kU64);
  ring.await_arrivals();
  prefetch_evenly(k, start, each, min(each, wanted) * equal(next.experts, p.stack_size), share.number,
                  k.narrow(share.count));
}

void fill_covering(Ring& ring, const Value& offset, const Address& source, const Value& bytes) {
  const Value skew = skew_of(source);
  ring.fill(offset, source.value - skew, select(bytes == 0, 0, (bytes + skew + (kUnit - 1)) & -kUnit));
}

}  // namespace kgen
