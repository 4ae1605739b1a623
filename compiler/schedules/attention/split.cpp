// Attention over few queries, where only splitting the keys fills the card. The warps of a block merge their sums
// through shared memory. A few keys need only one block. More blocks merge their sums within a cluster where that is
// enough of them, and otherwise through the workspace and a second launch. Every order is fixed.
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
constexpr int kPartsOfALane = 8;

int most_parts(const Case& c) { return c.has(Feature::kDependentLaunch) ? 64 : 32; }

/// The rows of a tile. Where their count is known they are shared out evenly, which makes a cluster's inbox smaller.
int tile_rows(const AttentionShape& a) {
  const std::optional<int64_t> rows = a.has(kStarts) ? std::nullopt : (Expr(a.op.shape[1]) * a.share()).number();
  return rows > 0 ? static_cast<int>(ceil_div(*rows, ceil_div(*rows, kRows))) : kRows;
}

/// The most tiles that have any rows. Packed queries have some empty ones beside those, which end at once.
Expr busy_items(const AttentionShape& a) {
  return a.has(kStarts) ? (Expr(a.queries) * a.share() / tile_rows(a) + a.batch) * a.groups : a.items(tile_rows(a));
}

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

/// In a cluster, each block finishes every eighth item of four columns. From every block it gets the statistics of all
/// rows, and the sums of those items.
constexpr int kInboxStatistics = kRows * 8;
int inbox_pitch(const AttentionShape& a) {
  return kInboxStatistics + static_cast<int>(ceil_div(tile_rows(a) * a.value_size / 4, kMaxCluster)) * kUnit;
}
int inbox_bytes(const AttentionShape& a) { return kMaxCluster * inbox_pitch(a); }

/// How blocks share the keys of a tile.
struct Split {
  Expr parts = 1;
  bool in_cluster = false;
  Expr shares = 0;  ///< Otherwise their place in the workspace, if there are several parts.
};

class SplitAttention {
 public:
  SplitAttention(const Case& c, const AttentionShape& a, const AttentionTiles& t, Split split)
      : k_(c, "attention_split", t.warps * kWarpSize),
        a_(a),
        t_(t),
        attention_(k_, a, t),
        split_(std::move(split)),
        quads_(a.value_size / 4),
        statistics_(k_.shared(int64_t{t.warps} * kRows * 8)) {
    if (!split_.in_cluster) return;
    k_.function().cluster = kMaxCluster;
    inbox_ = k_.shared(inbox_bytes(a));
  }

  void build() {
    const bool early = std::ranges::all_of(std::array{kLengths, kPages, kStarts, kWindow},
                                           [&](auto which) { return k_.is_constant(a_.operand(which)); });
    k_.release_next();
    // A block can be written to once it has started. This barrier has a slow fence, so it comes before the wait.
    if (split_.in_cluster) sync_cluster(k_);
    if (!early) k_.await_previous();
    const Value parts = k_.narrow(split_.parts);
    const Value part = k_.block() % parts;
    // Packed tiles count from the end, where the padding is. Its empty ones should not hold the SMs first.
    const Value item =
        a_.has(kStarts) ? k_.narrow(a_.items(tile_rows(a_))) - 1 - k_.block() / parts : k_.block() / parts;
    const QueryTile tile(k_, a_, tile_rows(a_), item);
    const MmaAttention::Steps steps = attention_.find_steps(tile, part, parts);
    if (early && k_.facts().has(Feature::kDependentLaunch)) attention_.prefetch(tile, steps);
    if (early) k_.await_previous();
    k_.when(tile.live_rows != 0, [&] {
      const bool direct = !split_.in_cluster && t_.division == AttentionTiles::kColumns;
      attention_.attend(tile, steps, [&](Softmax& softmax, const RegisterTile& sums) {
        direct ? hand_over(tile, part, softmax, sums) : leave(tile, softmax, sums);
      });
      if (direct) return;
      k_.loop(k_.thread(), tile.live_rows * quads_, k_.threads(),
              [&](const Value& columns) { pass_on(tile, part, columns); });
      if (split_.in_cluster) merge_cluster(tile, part);
    });
    k_.launch(a_.items(tile_rows(a_)) * split_.parts);
  }

 private:
  Value statistics_at(const Value& warp, const Value& row) const { return (warp * kRows + row) * 8 + statistics_; }
  Value sums_at(const Value& warp, const Value& row) const {
    return (warp * kRows + row) * (a_.value_size * 4 + kUnit) + attention_.scratch();
  }

  Value share_at(const QueryTile& tile, const Value& row, const Value& part) {
    return k_.pointer(split_.shares).value + (tile.tensor_row(row) * k_.narrow(split_.parts) + part) * share_bytes(a_);
  }

  /// Warps that divide the head have nothing to merge among themselves, so their sums leave from the registers.
  void hand_over(const QueryTile& tile, const Value& part, Softmax& softmax, const RegisterTile& sums) {
    const auto write_shares = [&] {
      for (int half = 0; half < 2; half++) {
        const Value row = fragment_row(k_, half);
        const Values statistics = {softmax.exponent(half), softmax.total(half)};
        k_.when(row < tile.live_rows, [&] {
          const Value to = share_at(tile, row, part);
          k_.when((quarter(k_) == 0) & (k_.warp() == 0),
                  [&] { k_.store(Space::kGlobal, to + a_.value_size * 4, statistics); });
          store_row(Space::kGlobal, to, sums, half);
        });
      }
    };
    k_.when(k_.narrow(split_.parts) == 1, [&] { softmax.finish(sums); }, write_shares);
  }

  /// The warp's columns of the row that starts at `to`.
  void store_row(Space space, const Value& to, const RegisterTile& sums, int half) {
    const Value own = to + (attention_.head_part().number * sums.columns() + quarter(k_) * 2) * 4;
    for (int column = 0; column < sums.columns(); column += 8)
      k_.store(space, own + column * 4, sums.pair({.half = half, .column = column}));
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
        store_row(Space::kShared, sums_at(share, row), sums, half);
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
    if (split_.in_cluster) {
      const Value owner = item % kMaxCluster;
      k_.run("store.cluster",
             {inbox_sums(item, part), owner, share.sums[0], share.sums[1], share.sums[2], share.sums[3]});
      k_.when(item % quads_ < kMaxCluster,
              [&] { k_.run("store.cluster", {inbox_statistics(item, part), owner, share.exponent, share.total}); });
      return;
    }
    k_.when(
        k_.narrow(split_.parts) == 1, [&] { finish(tile, item, share); },
        [&] {
          const Value to = share_at(tile, item / quads_, part);
          k_.store(Space::kGlobal, to + item % quads_ * 16, share.sums);
          k_.when(item % quads_ == 0,
                  [&] { k_.store(Space::kGlobal, to + a_.value_size * 4, {share.exponent, share.total}); });
        });
  }

  Value inbox_statistics(const Value& item, const Value& from) const {
    return item / quads_ * 8 + from * inbox_pitch(a_) + inbox_;
  }
  Value inbox_sums(const Value& item, const Value& from) const {
    return item / kMaxCluster * kUnit + from * inbox_pitch(a_) + (inbox_ + kInboxStatistics);
  }

  void merge_cluster(const QueryTile& tile, const Value& rank) {
    sync_cluster(k_);
    k_.loop(k_.thread() * kMaxCluster + rank, tile.live_rows * quads_, k_.threads() * kMaxCluster,
            [&](const Value& item) {
              std::vector<Share> shares;
              for (int from = 0; from < kMaxCluster; from++)
                shares.push_back(load_share(k_, Space::kShared, inbox_statistics(item, from), inbox_sums(item, from)));
              finish(tile, item, merged(k_, shares));
            });
  }

  Frame k_;
  const AttentionShape& a_;
  AttentionTiles t_;
  MmaAttention attention_;
  Split split_;
  int quads_;
  int statistics_, inbox_ = 0;
};

/// A team of `lanes` lanes takes four columns of a row, and each lane up to kPartsOfALane of the parts.
void merge_parts(const Case& c, const AttentionShape& a, const Expr& parts, const Expr& shares, int lanes) {
  constexpr int kWarps = 4;
  const int teams = kWarpSize / lanes;
  const int quads = a.value_size / 4;
  Frame k(c, "attention_merge", kWarps * kWarpSize);
  const Expr items = Expr(rows_of(a.op.shape)) * quads;
  k.release_next();
  // Neighbouring lanes take neighbouring columns. A team past the last item repeats it, for the shuffles' sake.
  const Value wanted = (k.block() * kWarps + k.warp()) * teams + k.lane() % teams;
  const Value item = min(wanted, k.narrow(items) - 1);
  const Index at{item / quads, item % quads * 4};
  k.await_previous();
  std::vector<Share> own;
  for (int i = 0; i < kPartsOfALane; i++) {
    // A lane past the last part reads that one again, and gives it no weight.
    const Value turn = k.lane() / teams + i * lanes;
    const Value part = min(turn, k.narrow(parts) - 1);
    const Value from = k.pointer(shares).value + (at.row * k.narrow(parts) + part) * share_bytes(a);
    Share& one = own.emplace_back(load_share(k, Space::kGlobal, from + a.value_size * 4, from + at.column * 4));
    one.exponent = select(turn == part, one.exponent, -HUGE_VAL);
  }
  Share share = merged(k, own);
  const auto across_team = [&](const Value& value, const Combine& combine) {
    return across_lanes(k, value, combine, kWarpSize, teams);
  };
  const Value top = across_team(share.exponent, larger);
  const Value weight = weight_of(k, share.exponent, top);
  const Value factor = normaliser(k, a, at.row, top, across_team(share.total * weight, add));
  for (Value& sum : share.sums) sum = across_team(sum * weight, add) * factor;
  k.when((wanted == item) & (k.lane() < teams), [&] { k.finish(a.group, at, {share.sums}); });
  k.launch(ceil_div(items, kWarps * teams));
}

/// Half an SM's shared memory lets the launches before and after this one overlap with it. It is one KiB short,
/// since a GEMV beside it may reserve one more than half.
int half_memory(const Case& c) {
  return std::min(c.shared_limit(), std::max((c.half_memory_kib() - 1) << 10, kPortableSharedBytes));
}

struct Wish {
  int warps = 4;  ///< If they divide the keys.
  int run = 16;   ///< The keys of each of those in a step.
  int stages = 2;
  int bytes;  ///< The most that the tiles may take.
};

AttentionTiles choose_tiles(const Case& c, const AttentionShape& a, const Wish& wish) {
  AttentionTiles t{
      .division = AttentionTiles::kColumns, .run = 32, .stages = c.choose("attention.stages", wish.stages)};
  if (!AttentionTiles::divides_head(c, a, true)) {
    t.division = AttentionTiles::kKeys;
    t.warps = static_cast<int>(std::bit_floor<unsigned>(c.choose("attention.warps", wish.warps)));
    t.run = static_cast<int>(std::bit_floor<unsigned>(c.choose("attention.run", wish.run)));
  }
  t.shrink_to(c, a, wish.bytes);
  return t;
}

/// Half an SM holds too few keys of the widest heads, so those get one large block on each.
bool takes_whole_sms(const Case& c, const AttentionShape& a) {
  return a.largest_size() > kLargestWholeHead && c.has(Feature::kBulkCopy);
}

/// Warps that divide the head wait for one another in each step, and a third stage keeps the memory busy meanwhile.
AttentionTiles tiles_for_many_keys(const Case& c, const AttentionShape& a) {
  return choose_tiles(c, a,
                      {.stages = AttentionTiles::divides_head(c, a, true) ? 3 : 2,
                       .bytes = takes_whole_sms(c, a) ? c.shared_limit() : half_memory(c)});
}

/// One block takes a whole tile, where splitting it would gain less than the merge costs: with two steps
/// of keys at most, or with a tile for nearly every SM. Returns the calls that it takes.
Expr build_in_one_block(const Case& c, const AttentionShape& a) {
  constexpr int kFewKeys = 256;
  const bool merge_is_pinned = c.choose("attention.cluster", -1) >= 0;
  if (AttentionTiles::divides_head(c, a, true) || merge_is_pinned) return 0;
  const Expr items = a.items(tile_rows(a));
  const Expr sms = Expr::named(kSmCountName);
  const Expr few_keys = a.window_keys <= kFewKeys ? 1 : at_most(a.capacity, kFewKeys);
  Expr brief = both(few_keys, at_most(items, sms));
  const Expr fills_card = both(at_most(sms * 3, items * 4), at_most(items, sms));
  const auto build_for = [&](const Expr& condition, const Wish& wish) {
    if (const Case calls = c.where(condition); calls.possible())
      SplitAttention(calls, a, choose_tiles(c, a, wish), {}).build();
  };
  // Four warps leave the registers for a GEMV's block to run beside them. With large heads they take longer than eight,
  // which only the long GEMVs of a wide layer make up for, and only if there are few rows to merge.
  constexpr int kWideLayer = 4096;
  const bool pays_with_large_heads = c.bound(a.heads * Dim(a.size)) >= kWideLayer && tile_rows(a) <= 4;
  const int warps = !a.has(kStarts) && (a.largest_size() <= 64 || pays_with_large_heads) ? 4 : 8;
  build_for(
      brief,
      {.warps = warps, .run = kFewKeys / 2 / warps, .stages = a.largest_size() <= 64 ? 2 : 1, .bytes = half_memory(c)});
  // A few tiles fill no card, and need no code for that.
  constexpr int kFewTiles = 32;
  if (a.has(kStarts) || c.bound(a.batch * a.groups) <= kFewTiles) return brief;
  build_for(both(fills_card, negation(few_keys)), {.warps = 8, .bytes = c.shared_limit()});
  return either(brief, fills_card);
}

/// With more than two steps each, the few blocks of a cluster take longer than many blocks and a second launch.
/// Returns the calls that it takes.
Expr build_in_clusters(const Case& c, const AttentionShape& a) {
  const AttentionTiles t = choose_tiles(c, a, {.bytes = half_memory(c) - inbox_bytes(a)});
  if (t.bytes(a) + inbox_bytes(a) > c.shared_limit()) return 0;
  const Expr blocks = Expr::named(kSmCountName) * c.choose("attention.blocks", 2);
  const Expr takes = both(at_most(a.reach(), c.choose("attention.cluster", 2 * kMaxCluster * t.keys())),
                          at_most(busy_items(a) * kMaxCluster, blocks));
  if (const Case calls = c.where(takes); calls.possible())
    SplitAttention(calls, a, t, {.parts = kMaxCluster, .in_cluster = true}).build();
  return takes;
}

void build_with_merge(const Case& c, const AttentionShape& a) {
  const AttentionTiles t = tiles_for_many_keys(c, a);
  const Expr blocks = Expr::named(kSmCountName) * c.choose("attention.blocks", takes_whole_sms(c, a) ? 1 : 2);
  // Without dependent launch, the merging launch takes as long as a few steps do.
  constexpr int kFewSteps = 4;
  const Expr steps = ceil_div(a.reach(), t.keys());
  const bool merging_is_slow = !c.has(Feature::kDependentLaunch) && has_mma_for(c, a.type);
  const Expr most = merging_is_slow ? at_most(kFewSteps + 1, steps) * steps : steps;
  const Expr parts = max(min(min(blocks / a.items(tile_rows(a)), most), most_parts(c)), 1);
  Workspace& workspace = c.lowering().workspace;
  const Workspace::Slot shares =
      workspace.take(min(blocks * kRows, Expr(rows_of(a.op.shape)) * most_parts(c)) * share_bytes(a));
  SplitAttention(c, a, t, {.parts = parts, .shares = shares.address}).build();
  // Teams would waste most of their lanes on a few parts, which matters where there are many rows.
  constexpr int kFewRows = 128;
  const Case several = c.where(at_most(2, parts));
  const Expr few_parts = c.bound(rows_of(a.op.shape)) > kFewRows ? at_most(parts, kPartsOfALane) : 0;
  if (const Case calls = several.where(few_parts); calls.possible()) merge_parts(calls, a, parts, shares.address, 1);
  if (const Case calls = several.where(negation(few_parts)); calls.possible())
    merge_parts(calls, a, parts, shares.address, most_parts(c) / kPartsOfALane);
  workspace.release(shares);
}

void build_with(const Case& c, const AttentionShape& a) {
  Case rest = c;
  if (c.has(Feature::kBulkCopy) && c.target().kind != Target::kPlain) {
    rest = rest.where(negation(build_in_one_block(rest, a)));
    rest = rest.where(negation(build_in_clusters(rest, a)));
  }
  if (rest.possible()) build_with_merge(rest, a);
}

void build(const Case& c, const AttentionShape& a) {
  c.for_each_memory([&](const Case& roomy) { return tiles_for_many_keys(roomy, a).bytes(a); },
                    [&](const Case& calls) { build_with(calls, a); });
}

}  // namespace

Offer attention_split(const Case& c, const Step& step) { return offer_attention(c, step, build); }

}  // namespace kgen
