// Flash attention by wgmma. Blocks are persistent. A producer streams keys and values, and two consumer warpgroups have
// a slab of queries each. While one works on its softmax, the other has the tensor cores; and within each, a step's
// softmax overlaps the last step's product with the values.
#include "compiler/schedules/attention/key_feed.h"
#include "compiler/schedules/attention/wgmma_wide.h"
#include "compiler/tiles/accumulator.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

constexpr int kConsumers = 2;
constexpr int kRows = kSlab * kConsumers;

/// Whether the queries stay in registers. A bias or a mask needs those for itself.
bool keeps_queries(const Case& c, const AttentionShape& a) {
  const bool crowded = a.size > 64 && (a.has(kBias) || a.has(kMask));
  return a.largest_size() <= 128 && c.choose("attention.registers", crowded ? 0 : 1) == 1;
}

/// A soft cap needs more registers than a step of 128 keys leaves beside the sums of a head above 64. Under a short
/// window, much of such a step would be masked.
int keys_of_a_step(const Case& c, const AttentionShape& a) {
  constexpr int kShortWindow = 256;
  const int usual = (a.has(kSoftcap) && a.largest_size() > 64) || a.window_keys <= kShortWindow ? 64 : 128;
  return std::clamp(c.choose("attention.keys", usual) / 32 * 32, 32, a.largest_size() > 128 ? 64 : 128);
}

class WgmmaAttention {
 public:
  WgmmaAttention(const Case& c, const AttentionShape& a)
      : k_(c, "attention_wgmma", (kConsumers + 1) * kWarpgroup),
        a_(a),
        keys_(keys_of_a_step(c, a)),
        query_layout_(a.layout(kQ, keeps_queries(c, a) ? 0 : kRows)),
        queries_(k_.shared(query_layout_.bytes())),
        feed_(k_, a,
              {.keys = keys_,
               .key_warps = kConsumers * kGroupWarps,
               .value_warps = kConsumers * kGroupWarps,
               .one_ring = false}),
        turns_(k_, c.choose("attention.turns", a.has(kSoftcap) || a.has(kBias) || a.largest_size() > 128 ? 1 : 0) == 1),
        barriers_(k_, kConsumers) {}

  void build() {
    const bool copies = QueryTile::copies(k_, a_, a_.operand(kK)) && QueryTile::copies(k_, a_, a_.operand(kV));
    k_.function().resident_blocks = 1;
    k_.release_next();
    k_.await_previous();
    Roles{.consumers = kConsumers, .consumer_registers = copies ? 232 : 224}.run(
        k_, [&](const Value& warp) { for_each_tile([&](const QueryTile& tile) { feed_.produce(tile, warp); }); },
        [&](const Value& warp) {
          turns_.during(warp, [&] { for_each_tile([&](const QueryTile& tile) { consume(tile, warp); }); });
        });
    k_.launch(min(a_.items(kRows), Expr::named(kSmCountName)));
  }

 private:
  void for_each_tile(const std::function<void(const QueryTile&)>& body) { feed_.for_each_tile(kRows, body); }

  Accumulator::Left place_queries(const Fragments& queries, const Value& warp) {
    if (query_layout_.rows == 0) return Fragments{pinned(k_, queries.words)};
    const SharedTile tile{.address = Value::u32(queries_), .layout = query_layout_};
    store_operand(k_, queries, tile.rows_from(warp * kWarpRows));
    barriers_.sync(warp);
    return tile.rows_from(warp / kGroupWarps * kSlab);
  }

  void consume(const QueryTile& tile, const Value& warp) {
    Softmax softmax(k_, a_, tile, warp * kWarpRows);
    const Accumulator::Left queries = place_queries(softmax.queries(), warp);
    TensorQueue queue(k_);
    Accumulator scores(queue, a_.type, keys_);
    Vars weights = k_.variables(keys_ / 4, Value::u32(0));
    Softmax::Presence presence;
    RowVector fades;
    const auto start_scores = [&] {
      const SharedTile keys = feed_.acquire(kK);
      scores.set(queries, keys);
      presence = feed_.presence(keys);
    };
    const auto weigh = [&](const Value& first_key) {
      scores.update([&](RegisterTile& done) {
        feed_.release(kK);
        fades = softmax.weigh(done, first_key, presence);
      });
    };
    const auto keep_weights = [&] {
      assign_all(weights, pinned(k_, Fragments::of_sums(k_, a_.type, scores.wait()).words));
    };

    start_scores();
    weigh(feed_.first_key(tile));
    keep_weights();
    Accumulator sums(queue, a_.type, a_.value_size);
    const auto start_sums = [&] { sums.add(Fragments{read_all(weights)}, feed_.acquire(kV), Along::kColumns); };
    k_.loop(feed_.first_key(tile) + keys_, tile.end, keys_, [&](const Value& first_key) {
      turns_.take(warp, [&] {
        start_scores();
        start_sums();
      });
      weigh(first_key);
      sums.update([&](RegisterTile& done) {
        feed_.release(kV);
        keep_weights();
        done.scale_rows(fades);
      });
    });
    start_sums();
    const RegisterTile& done = sums.wait();
    feed_.release(kV);
    k_.mark_epilogue();
    softmax.finish(done);
  }

  Frame k_;
  const AttentionShape& a_;
  int keys_;
  TileLayout query_layout_;  ///< It has no rows if the queries stay in registers.
  int queries_;
  KeyFeed feed_;
  Turns turns_;
  WarpgroupBarriers barriers_;
};

}  // namespace

Offer attention_wgmma(const Case& c, const Step& step) {
  if (c.choose("wgmma", 1) == 0) return Offer::decline("wgmma=0 is pinned");
  if (const AttentionShape a(c, step[0]); a.largest_size() > kLargestWholeHead && !suits_wide_attention(a))
    return Offer::decline(strf("with heads above {} it takes values of 128 to 512", kLargestWholeHead));
  return offer_attention(c, step, [](const Case& calls, const AttentionShape& a) {
    if (a.largest_size() > kLargestWholeHead) {
      build_wide_attention(calls, a);
    } else {
      WgmmaAttention(calls, a).build();
    }
  });
}

}  // namespace kgen
