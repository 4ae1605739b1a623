// Attention over few queries, where only splitting the keys fills the card. The warps of a block merge their sums
// through shared memory. Blocks merge theirs within a cluster where that is enough of them, and otherwise through the
// workspace and a second launch. Every order is fixed.
#include <bit>
#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/schedules/attention/mma.h"
#include "compiler/tiles/roles.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

constexpr int kRows = kWarpRows;
constexpr int kMostParts = kWarpSize;

/// Some columns of a row's weighted sum over some of its keys.
struct Share {
  Value exponent, total;
  Values sums;
};

Value weight_of(Builder& k, const Value& exponent, const Value& top) {
  return k.op("ex2.approx", {exponent - select(top == -HUGE_VAL, 0, top)});
}

Share merged(Builder& k, const std::vector<Share>& shares) {
  Share all{shares[0].exponent, Value::f32(0), Values(shares[0].sums.size(), Value::f32(0))};
  for (const Share& share : shares) all.exponent = max(all.exponent, share.exponent);
  for (const Share& share : shares) {
    const Value weight = weight_of(k, share.exponent, all.exponent);
    all.total = fma(share.total, weight, all.total);
    for (size_t i = 0; i < all.sums.size(); i++) all.sums[i] = fma(share.sums[i], weight, all.sums[i]);
  }
  return all;
}

Share load_share(Builder& k, Space space, const Value& statistics, const Value& sums) {
  const Values pair = k.load(space, Type::kF32, statistics, 2);
  return {pair[0], pair[1], k.load(space, Type::kF32, sums, 4)};
}

/// In the workspace, a share of a whole row is its sums and then one sector for its exponent and total.
int share_bytes(const AttentionShape& a) { return a.value_size * 4 + 32; }

/// In a cluster, each block gets a share of four columns from every block, for its part of those.
int inbox_bytes(const AttentionShape& a) { return kRows * a.value_size / 4 * 32; }

class SplitAttention {
 public:
  SplitAttention(const Case& c, const AttentionShape& a, const AttentionTiles& t, Expr parts,
                 std::optional<Expr> shares)
      : k_(c, "attention_split", t.warps * kWarpSize),
        a_(a),
        t_(t),
        attention_(k_, a, t),
        parts_(std::move(parts)),
        shares_(std::move(shares)),
        quads_(a.value_size / 4),
        statistics_(k_.shared(int64_t{t.warps} * kRows * 8)) {
    if (shares_) return;
    k_.function().cluster = kMaxCluster;
    inbox_ = k_.shared(inbox_bytes(a));
  }

  void build() {
    const bool early = std::ranges::all_of(std::array{kLengths, kPages, kStarts, kWindow},
                                           [&](auto which) { return k_.is_constant(a_.operand(which)); });
    k_.release_next();
    if (!early) k_.await_previous();
    const Value parts = k_.narrow(parts_);
    const Value part = k_.block() % parts;
    const QueryTile tile(k_, a_, kRows, k_.block() / parts);
    if (early && k_.facts().has(Feature::kDependentLaunch)) attention_.prefetch(tile, part, parts);
    if (early) k_.await_previous();
    k_.when(tile.live_rows != 0, [&] {
      if (!shares_) k_.run("barrier.cluster.arrive");
      attention_.attend(tile, part, parts,
                        [&](Softmax& softmax, const RegisterTile& sums) { leave(tile, softmax, sums); });
      if (!shares_) k_.run("barrier.cluster.wait");  // Every block has started, and can be written to.
      k_.loop(k_.thread(), tile.live_rows * quads_, k_.threads(),
              [&](const Value& item) { pass_on(tile, part, item); });
      if (!shares_) merge_cluster(tile, part);
    });
    k_.launch(a_.items(kRows) * parts_);
  }

 private:
  Value statistics_at(const Value& warp, const Value& row) const { return (warp * kRows + row) * 8 + statistics_; }
  Value sums_at(const Value& warp, const Value& row) const {
    return (warp * kRows + row) * (a_.value_size * 4 + kUnit) + attention_.scratch();
  }

  /// Warps that divide the head leave one share between them.
  void leave(const QueryTile& tile, Softmax& softmax, const RegisterTile& sums) {
    const Value share = k_.warp() / t_.head_parts();
    const Value part = attention_.head_part().number;
    k_.run("barrier");
    for (int half = 0; half < 2; half++) {
      const Value row = fragment_row(k_, half);
      const Values statistics = {softmax.exponent(half), softmax.total(half)};
      k_.when(row < tile.live_rows, [&] {
        k_.when((quarter(k_) == 0) & (part == 0),
                [&] { k_.store(Space::kShared, statistics_at(share, row), statistics); });
        const Value own = sums_at(share, row) + (part * sums.columns() + quarter(k_) * 2) * 4;
        for (int column = 0; column < sums.columns(); column += 8)
          k_.store(Space::kShared, own + column * 4, sums.pair({.half = half, .column = column}));
      });
    }
    k_.run("barrier");
  }

  void finish(const QueryTile& tile, const Value& item, Share share) {
    const Value factor = normaliser(k_, a_, tile.tensor_row(item / quads_), share.exponent, share.total);
    for (Value& sum : share.sums) sum = sum * factor;
    k_.finish(a_.group, {tile.tensor_row(item / quads_), item % quads_ * 4}, {share.sums});
  }

  /// An item is four columns of a row.
  void pass_on(const QueryTile& tile, const Value& part, const Value& item) {
    std::vector<Share> shares;
    for (int warp = 0; warp < t_.warps / t_.head_parts(); warp++)
      shares.push_back(load_share(k_, Space::kShared, statistics_at(warp, item / quads_),
                                  sums_at(warp, item / quads_) + item % quads_ * 16));
    const Share share = merged(k_, shares);
    if (!shares_) {
      const Value to = inbox_at(item / kMaxCluster, part);
      k_.run("store.cluster", {to, item % kMaxCluster, share.sums[0], share.sums[1], share.sums[2], share.sums[3]});
      k_.run("store.cluster", {to + 16, item % kMaxCluster, share.exponent, share.total});
      return;
    }
    k_.when(
        k_.narrow(parts_) == 1, [&] { finish(tile, item, share); },
        [&] {
          const Value to = k_.pointer(*shares_).value +
                           (tile.tensor_row(item / quads_) * k_.narrow(parts_) + part) * share_bytes(a_);
          k_.store(Space::kGlobal, to + item % quads_ * 16, share.sums);
          k_.when(item % quads_ == 0,
                  [&] { k_.store(Space::kGlobal, to + a_.value_size * 4, {share.exponent, share.total}); });
        });
  }

  Value inbox_at(const Value& slot, const Value& from) const {
    return (from * (kRows * quads_ / kMaxCluster) + slot) * 32 + inbox_;
  }

  void merge_cluster(const QueryTile& tile, const Value& rank) {
    sync_cluster(k_);
    k_.loop(k_.thread() * kMaxCluster + rank, tile.live_rows * quads_, k_.threads() * kMaxCluster,
            [&](const Value& item) {
              std::vector<Share> shares;
              for (int from = 0; from < kMaxCluster; from++)
                shares.push_back(load_share(k_, Space::kShared, inbox_at(item / kMaxCluster, from) + 16,
                                            inbox_at(item / kMaxCluster, from)));
              finish(tile, item, merged(k_, shares));
            });
  }

  Frame k_;
  const AttentionShape& a_;
  AttentionTiles t_;
  MmaAttention attention_;
  Expr parts_;
  std::optional<Expr> shares_;  ///< Their place in the workspace; none in a cluster.
  int quads_;
  int statistics_, inbox_ = 0;
};

/// A warp takes eight columns of a row, with one part in each lane.
void merge_parts(const Case& c, const AttentionShape& a, const Expr& parts, const Expr& shares) {
  constexpr int kWarps = 8;
  Frame k(c, "attention_merge", kWarps * kWarpSize);
  const Expr items = Expr(rows_of(a.op.shape)) * (a.value_size / 8);
  k.release_next();
  k.await_previous();
  const Value item = k.block() * kWarps + k.warp();
  k.when(item < k.narrow(items), [&] {
    const Index at{item / (a.value_size / 8), item % (a.value_size / 8) * 8};
    const Value from =
        k.pointer(shares).value + (at.row * k.narrow(parts) + min(k.lane(), k.narrow(parts) - 1)) * share_bytes(a);
    Share share = load_share(k, Space::kGlobal, from + a.value_size * 4, from + at.column * 4);
    extend(share.sums, k.load(Space::kGlobal, Type::kF32, from + at.column * 4 + 16, 4));
    const Value top = across_lanes(k, share.exponent, larger);
    const Value weight = select(k.lane() < k.narrow(parts), weight_of(k, share.exponent, top), 0);
    for (Value& sum : share.sums) sum = sum * weight;
    const Value result =
        sum_each_across_warp(k, share.sums) * normaliser(k, a, at.row, top, across_lanes(k, share.total * weight, add));
    k.when(k.lane() % 4 == 0, [&] { k.finish(a.group, {at.row, at.column + k.lane() / 4}, {{result}}); });
  });
  k.launch(ceil_div(items, kWarps));
}

/// Beside `other_bytes`.
AttentionTiles choose_tiles(const Case& c, const AttentionShape& a, int other_bytes) {
  AttentionTiles t{.division = AttentionTiles::kColumns, .run = 32, .stages = c.choose("attention.stages", 2)};
  if (!AttentionTiles::divides_head(c, a, true)) {
    t.division = AttentionTiles::kKeys;
    t.warps = static_cast<int>(std::bit_floor<unsigned>(c.choose("attention.warps", 4)));
    t.run = 16;
  }
  // Half an SM's shared memory lets the launches before and after this one overlap with it.
  const int half = std::max(c.half_memory_kib() << 10, kPortableSharedBytes);
  t.shrink_to(c, a, std::min(c.shared_limit(), half) - other_bytes);
  return t;
}

void build_with(const Case& c, const AttentionShape& a) {
  const bool clusters = c.has(Feature::kBulkCopy) && c.target().kind != Target::kPlain &&
                        choose_tiles(c, a, inbox_bytes(a)).bytes(a) + inbox_bytes(a) <= c.shared_limit() &&
                        a.value_size <= kLargestWholeHead;
  const Expr blocks = Expr::named(kSmCountName) * c.choose("attention.blocks", 2);
  const Expr in_cluster = clusters ? both(at_most(a.capacity, c.choose("attention.cluster", 2048)),
                                          at_most(a.items(kRows) * kMaxCluster, blocks))
                                   : 0;
  if (const Case near = c.where(in_cluster); near.possible())
    SplitAttention(near, a, choose_tiles(c, a, inbox_bytes(a)), kMaxCluster, std::nullopt).build();

  const Case rest = c.where(negation(in_cluster));
  const AttentionTiles t = choose_tiles(c, a, 0);
  // Without dependent launch, the merging launch takes as long as a few steps do.
  constexpr int kFewSteps = 4;
  const Expr steps = ceil_div(Expr(a.capacity), t.keys());
  const bool merging_is_slow = !c.has(Feature::kDependentLaunch) && has_mma_for(c, a.type);
  const Expr most = merging_is_slow ? at_most(kFewSteps + 1, steps) * steps : steps;
  const Expr parts = max(min(min(blocks / a.items(kRows), most), kMostParts), 1);
  Workspace& workspace = c.lowering().workspace;
  const Workspace::Slot shares =
      workspace.take(min(blocks * kRows, Expr(rows_of(a.op.shape)) * kMostParts) * share_bytes(a));
  SplitAttention(rest, a, t, parts, shares.address).build();
  if (const Case several = rest.where(at_most(2, parts)); several.possible())
    merge_parts(several, a, parts, shares.address);
  workspace.release(shares);
}

void build(const Case& c, const AttentionShape& a) {
  c.for_each_memory([&](const Case& roomy) { return choose_tiles(roomy, a, 0).bytes(a); },
                    [&](const Case& calls) { build_with(calls, a); });
}

}  // namespace

Offer attention_split(const Case& c, const Step& step) { return offer_attention(c, step, build); }

}  // namespace kgen
