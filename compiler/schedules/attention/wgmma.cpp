// Flash attention by wgmma. Blocks are persistent. A producer warpgroup streams keys and values through two rings, and
// two consumer warpgroups have 64 rows of queries each. While one works on its softmax, the other has the
// tensor cores; and within each, a tile's softmax overlaps the last tile's product with the values.
#include "compiler/schedules/attention/attention.h"
#include "compiler/tiles/ring.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

constexpr int kConsumers = 2;
constexpr int kRows = 64 * kConsumers;
constexpr int kProducerWarps = 4;

bool has_large_heads(const AttentionShape& a) { return std::max(a.size, a.value_size) > 128; }

/// Whether the queries stay in registers. A bias or a mask needs those for itself.
bool keeps_queries(const Case& c, const AttentionShape& a) {
  const bool crowded = a.size > 64 && (a.has(kBias) || a.has(kMask));
  return !has_large_heads(a) && c.choose("attention.registers", crowded ? 0 : 1) == 1;
}

/// A soft cap needs more registers than a step of 128 keys leaves beside the sums of a head above 64.
int usual_keys(const AttentionShape& a) { return a.has(kSoftcap) && std::max(a.size, a.value_size) > 64 ? 64 : 128; }

class WgmmaAttention {
 public:
  WgmmaAttention(const Case& c, const AttentionShape& a)
      : k_(c, "attention_wgmma", (kConsumers + 1) * kWarpgroup),
        a_(a),
        keys_(std::clamp(c.choose("attention.keys", usual_keys(a)) / 32, 1, has_large_heads(a) ? 2 : 4) * 32),
        query_layout_(a.layout(kQ, keeps_queries(c, a) ? 0 : kRows)),
        run_(keys_ / kProducerWarps),
        box_(a.has(kPages) ? c.vector(a.page, power_of_two_in(run_, kWarpSize)) : run_),
        stages_(std::min(c.choose("attention.stages", 2), (c.shared_limit() - query_layout_.bytes() - 3072) /
                                                              (layout(kK).bytes() + layout(kV).bytes()))),
        turns_(c.choose("attention.turns", a.has(kSoftcap) || a.has(kBias) ? 1 : 0) == 1),
        queries_(k_.shared(query_layout_.bytes())),
        key_ring_(k_, plan(kK)),
        value_ring_(k_, plan(kV)),
        presence_(k_.shared(int64_t{stages_} * kUnit)) {}

  void build() {
    k_.function().resident_blocks = 1;
    for (const auto which : {kK, kV}) maps_[which - kK] = map_of(which);
    const bool copies = QueryTile::copies(k_, a_, a_.operand(kK)) && QueryTile::copies(k_, a_, a_.operand(kV));
    k_.release_next();
    k_.await_previous();
    const Value warp = uniform_warp(k_);
    split_roles(
        k_, warp, kConsumers, copies ? 232 : 224,
        [&] { for_each_tile([&](const QueryTile& tile) { produce(tile, warp % kProducerWarps); }); },
        [&] {
          k_.when(warp >= 4, [&] { pass_turn(warp); });
          for_each_tile([&](const QueryTile& tile) { consume(tile, warp); });
          k_.when(warp < 4, [&] { await_turn(warp); });
        });
    k_.launch(min(a_.items(kRows), Expr::named(kSmCountName)));
  }

 private:
  TileLayout layout(AttentionOperand::Index cache) const { return a_.layout(cache, keys_); }
  Ring::Plan plan(AttentionOperand::Index cache) const {
    return {.stages = stages_,
            .stage_bytes = layout(cache).bytes(),
            .in_flight = stages_,
            .copiers = kProducerWarps,
            .consumer_warps = kConsumers * 4};
  }

  std::optional<Value> map_of(AttentionOperand::Index cache) {
    const NodeId operand = a_.operand(cache);
    const std::optional<Storage> storage = k_.facts().dense_storage(operand);
    if (!storage || k_.node(operand).type != a_.type || box_ < 8) return std::nullopt;
    const Expr head = a_.size_of(cache) * 2;
    return k_.tensor_map(storage->address, storage->is_const(),
                         {.element = TensorMap::kB16,
                          .swizzled = true,
                          .axes = {{a_.size_of(cache), 0, kPanel / 2},
                                   {a_.groups, head, 1},
                                   {a_.page, head * a_.groups, box_},
                                   {k_.node(operand).shape[0], head * a_.groups * a_.page, 1}}});
  }

  /// Blocks take items in turn, forwards and then backwards, which evens out their falling costs.
  void for_each_tile(const std::function<void(const QueryTile&)>& body) {
    const Value items = k_.narrow(a_.items(kRows));
    k_.sure_loop(0, ceil_div(items, k_.blocks()), 1, [&](const Value& round) {
      const Value item = round * k_.blocks() + select(round % 2 == 0, k_.block(), k_.blocks() - 1 - k_.block());
      k_.when(item < items, [&] {
        const QueryTile tile(k_, a_, kRows, item);
        k_.when(tile.live_rows != 0, [&] { body(tile); });
      });
    });
  }

  /// A tile that sees no key still takes one step, in which all is masked.
  Value first_key(const QueryTile& tile) const { return tile.begin / keys_ * keys_; }
  Value presence_of(const Value& stage) const { return stage / layout(kK).bytes() % stages_ * kUnit + presence_; }

  void produce(const QueryTile& tile, const Value& warp) {
    if (k_.facts().dense_storage(a_.operand(kQ)) && !is_block(k_.node(a_.operand(kQ)).type)) {
      const Address query = k_.address(a_.operand(kQ), {tile.tensor_row(k_.thread() % kRows), Value::u32(0)}, 1);
      for (int byte = 0; byte < bytes_of(k_.node(a_.operand(kQ)).type, a_.size); byte += kPanel)
        k_.run("prefetch", {query.value + byte});
    }
    k_.sure_loop(first_key(tile), tile.end, keys_, [&](const Value& first) {
      const QueryTile::Run run = tile.locate(first + warp * run_, run_, tile.length);
      const Value present = k_.op("vote.ballot", {run.row != QueryTile::kNoRow});
      // Past the end of the tensor a tile copy gives zeros. Anywhere else a key with no row may be garbage.
      const bool harmless = !a_.has(kPages) && !a_.has(kLengths) && !a_.has(kWindow) && !a_.has(kStarts);
      const Value whole = harmless ? Value(true) : present == 0xffffffff;
      for (const auto which : {kK, kV}) {
        const Ring::Stage stage = (which == kK ? key_ring_ : value_ring_).claim();
        if (which == kK && a_.has(kPages))
          k_.when(k_.lane() == 0, [&] { k_.store(Space::kShared, presence_of(stage.data) + warp * 4, {present}); });
        k_.when(
            maps_[which - kK] ? whole : Value(false), [&] { copy_tiles(which, tile, run, stage, warp); },
            [&] {
              tile.fetch(which, run, run_, stage.data, layout(which), warp * run_, false);
              k_.run("copy.commit"), k_.run("copy.wait", {0}), k_.run("fence.async"), k_.run("barrier.warp");
              k_.when(k_.lane() == 0, [&] { k_.run("mbarrier.arrive", {stage.barrier}); });
            });
      }
    });
  }

  void copy_tiles(AttentionOperand::Index cache, const QueryTile& tile, const QueryTile::Run& run,
                  const Ring::Stage& stage, const Value& warp) {
    const Value map = maps_[cache - kK].value();
    k_.when(k_.lane() == 0,
            [&] { k_.run("mbarrier.expect", {stage.barrier, run_ * layout(cache).panels() * kPanel}); });
    k_.when((k_.lane() % box_ == 0) & (k_.lane() < run_), [&] {
      for (int panel = 0; panel < layout(cache).panels(); panel++)
        k_.run("copy.tile", {stage.data + (warp * run_ + k_.lane() + panel * keys_) * kPanel, map, panel * kPanel / 2,
                             tile.group, run.position, run.page, stage.barrier});
    });
  }

  void await_turn(const Value& warp) {
    if (turns_) k_.run("barrier.group", {1 + warp / 4, kConsumers * kWarpgroup});
  }
  void pass_turn(const Value& warp) {
    if (turns_) k_.run("barrier.arrive", {2 - warp / 4, kConsumers * kWarpgroup});
  }

  /// The A operand for each 16 columns of the head.
  std::vector<Values> place_queries(const Softmax& softmax, const Value& warp) {
    std::vector<Values> operands;
    const Descriptor tile(k_, warp / 4 * (64 * kPanel) + queries_);
    for (int i = 0; i < a_.size / 16; i++) {
      operands.push_back(query_layout_.rows == 0 ? pinned(k_, softmax.query(i))
                                                 : Values{tile.plus(i / 4 * kRows * kPanel + i % 4 * 32)});
      for (int j = 0; query_layout_.rows > 0 && j < 4; j++)
        k_.store(Space::kShared,
                 query_layout_.at(warp * 16 + fragment_row(k_, j % 2), 2 * i + j / 2) + quarter(k_) * 4 + queries_,
                 {softmax.query(i)[j]});
    }
    if (query_layout_.rows > 0) k_.run("fence.async"), k_.run("barrier.group", {3 + warp / 4, kWarpgroup});
    return operands;
  }

  Softmax::Presence start_scores(Accumulator& scores, const std::vector<Values>& queries) {
    const Value stage = key_ring_.acquire();
    const Descriptor keys(k_, stage);
    scores.settle();
    k_.run("wgmma.fence");
    for (int i = 0; i < a_.size / 16; i++)
      scores.add(queries[i], keys.plus(i / 4 * keys_ * kPanel + i % 4 * 32), i > 0);
    k_.run("wgmma.commit");
    return {a_.has(kPages) ? read_presence(stage) : Values(), run_};
  }

  /// Only the lane that will release the stage reads. A warp barrier would order the other lanes' reads as well, but
  /// compute-sanitizer does not follow that order through the release, and reports a race with the next store.
  Values read_presence(const Value& stage) {
    Values words = k_.guarded(k_.lane() == 0, Value::u32(0), kProducerWarps,
                              [&] { return k_.load(Space::kShared, Type::kU32, presence_of(stage), kProducerWarps); });
    for (Value& word : words) word = k_.shuffle("from", word, 0);
    return words;
  }

  void start_sums(Accumulator& sums, const Vars& weights) {
    const Descriptor values(k_, value_ring_.acquire(), keys_ * kPanel);
    k_.run("wgmma.fence");
    for (int i = 0; i < keys_ / 16; i++)
      sums.add(part(read_all(weights), 4 * i, 4), values.plus(i * 16 * kPanel), true, true);
    k_.run("wgmma.commit");
  }

  void consume(const QueryTile& tile, const Value& warp) {
    Softmax softmax(k_, a_, tile, warp * 16);
    const std::vector<Values> queries = place_queries(softmax, warp);
    Accumulator scores(k_, a_.type, keys_);
    Vars weights = k_.variables(keys_ / 4, Value::u32(0));
    const auto keep_weights = [&](const Vars& from) {
      const Values words = pinned(k_, softmax.fragments(from));
      for (size_t i = 0; i < words.size(); i++) weights[i] = words[i];
    };

    const Softmax::Presence first_presence = start_scores(scores, queries);
    k_.run("wgmma.wait", {0});
    key_ring_.release();
    Vars& current = scores.settle();
    softmax.weigh(current, first_key(tile), first_presence);
    keep_weights(current);
    Accumulator sums(k_, a_.type, a_.value_size);
    k_.loop(first_key(tile) + keys_, tile.end, keys_, [&](const Value& first) {
      await_turn(warp);
      const Softmax::Presence presence = start_scores(scores, queries);
      start_sums(sums, weights);
      pass_turn(warp);
      k_.run("wgmma.wait", {1});
      key_ring_.release();
      const std::array<Value, 2> fades = softmax.weigh(scores.settle(), first, presence);
      scores.settle();
      k_.run("wgmma.wait", {0});
      value_ring_.release();
      keep_weights(scores.settle());
      Softmax::fade(sums.settle(), fades);
      sums.settle();
    });
    start_sums(sums, weights);
    k_.run("wgmma.wait", {0});
    value_ring_.release();
    softmax.finish(sums.settle());
  }

  Frame k_;
  const AttentionShape& a_;
  int keys_;                 ///< Of a step.
  TileLayout query_layout_;  ///< Empty if the queries stay in registers.
  int run_;                  ///< Keys that one producer warp brings,
  int box_;                  ///< and one tile copy.
  int stages_;
  bool turns_;
  int queries_;
  Ring key_ring_, value_ring_;
  int presence_;
  std::array<std::optional<Value>, 2> maps_;
};

}  // namespace

Offer attention_wgmma(const Case& c, const Step& step) {
  if (c.choose("wgmma", 1) == 0) return Offer::decline("wgmma=0 is pinned");
  return offer_attention(c, step, [](const Case& calls, const AttentionShape& a) { WgmmaAttention(calls, a).build(); });
}

}  // namespace kgen
