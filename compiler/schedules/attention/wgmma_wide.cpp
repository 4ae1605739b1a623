// Both consumer warpgroups work on one slab of queries, and each sums about half of the values' columns. The leader
// also takes the scores and their softmax. It posts each step's weights to the follower through shared memory.
#include "compiler/schedules/attention/wgmma_wide.h"

#include "compiler/schedules/attention/key_feed.h"
#include "compiler/tiles/accumulator.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

using enum AttentionOperand::Index;

constexpr int kConsumers = 2;
constexpr int kPanelColumns = kPanel / 2;

/// Takes a factor for each row, and some words, from each thread of the leader to the same thread of the follower.
class Mailbox {
 public:
  struct Letter {
    RowVector factors;
    Values words;
  };

  Mailbox(Frame& k, int most_words)
      : k_(k),
        ring_(k, {.stages = 1,
                  .stage_bytes = kFactorBytes + kWarpgroup * most_words * 4,
                  .copiers = kWarpgroup,
                  .consumer_warps = kGroupWarps}) {}

  void post(const Letter& letter) {
    const Ring::Stage stage = ring_.claim();
    k_.store(Space::kShared, factors_at(stage.data), {letter.factors[0], letter.factors[1]});
    for (int first = 0; first < std::ssize(letter.words); first += 4)
      k_.store(Space::kShared, words_at(stage.data, first), part(letter.words, first, 4));
    k_.run("mbarrier.arrive", {stage.barrier});
  }

  Letter collect(int words) {
    const Value stage = ring_.acquire();
    const Values factors = k_.load(Space::kShared, Type::kF32, factors_at(stage), 2);
    Letter letter{.factors = {factors[0], factors[1]}};
    for (int first = 0; first < words; first += 4)
      extend(letter.words, k_.load(Space::kShared, Type::kU32, words_at(stage, first), 4));
    ring_.release();
    return letter;
  }

 private:
  static constexpr int kFactorBytes = kWarpgroup * 8;

  Value factors_at(const Value& stage) const { return stage + k_.thread() % kWarpgroup * 8; }
  Value words_at(const Value& stage, int first) const {
    return stage + k_.thread() % kWarpgroup * kUnit + (kFactorBytes + first * 4 * kWarpgroup);
  }

  Frame& k_;
  Ring ring_;
};

class WideAttention {
 public:
  WideAttention(const Case& c, const AttentionShape& a)
      : k_(c, "attention_wgmma", (kConsumers + 1) * kWarpgroup),
        a_(a),
        keys_(c.choose("attention.keys", 64) >= 64 ? 64 : 32),
        leader_columns_(a.value_size / kPanelColumns / 2 * kPanelColumns),
        queries_{.address = Value::u32(k_.shared(a.layout(kK, kSlab).bytes())), .layout = a.layout(kK, kSlab)},
        mailbox_(k_, keys_ / 4),
        feed_(k_, a,
              {.keys = keys_,
               .key_warps = kGroupWarps,
               .value_warps = kConsumers * kGroupWarps,
               .one_ring = a.values_in_keys}),
        barriers_(k_, 1) {}

  void build() {
    const auto each_tile = [&](void (WideAttention::*work)(const QueryTile&, const Value&), const Value& warp) {
      feed_.for_each_tile(kSlab, [&](const QueryTile& tile) { (this->*work)(tile, warp % kGroupWarps); });
    };
    k_.function().resident_blocks = 1;
    k_.release_next();
    k_.await_previous();
    Roles{.consumers = kConsumers, .consumer_registers = 216}.run(
        k_, [&](const Value& warp) { each_tile(&WideAttention::produce, warp); },
        [&](const Value& warp) {
          k_.when(
              warp < kGroupWarps, [&] { each_tile(&WideAttention::lead, warp); },
              [&] { each_tile(&WideAttention::follow, warp); });
        });
    k_.launch(min(a_.items(kSlab), Expr::named(kSmCountName)));
  }

 private:
  /// A tile that sees no key still takes one step.
  void for_each_step(const QueryTile& tile, const std::function<void(Value)>& body) {
    k_.sure_loop(feed_.first_key(tile), tile.end, keys_, body);
  }

  void add_values(Accumulator& sums, const Mailbox::Letter& weights, const SharedTile& values, int first_column) {
    sums.update([&](RegisterTile& done) { done.scale_rows(weights.factors); });
    const SharedTile own{.address = values.panel(first_column / kPanelColumns), .layout = values.layout};
    sums.add(Fragments{pinned(k_, weights.words)}, own, Along::kColumns);
    sums.wait();
    feed_.release(kV);
  }

  void produce(const QueryTile& tile, const Value& warp) { feed_.produce(tile, warp); }

  void lead(const QueryTile& tile, const Value& warp) {
    Softmax softmax(k_, a_, tile, warp * kWarpRows);
    store_operand(k_, softmax.queries(), queries_.rows_from(warp * kWarpRows));
    barriers_.sync(warp);
    TensorQueue queue(k_);
    Accumulator scores(queue, a_.type, keys_);
    Accumulator sums(queue, a_.type, leader_columns_);
    for_each_step(tile, [&](const Value& first_key) {
      const SharedTile keys = feed_.acquire(kK);
      scores.set(queries_, keys);
      const Softmax::Presence presence = feed_.presence(keys);
      Mailbox::Letter weights;
      scores.update([&](RegisterTile& done) {
        if (!a_.values_in_keys) feed_.release(kK);
        weights.factors = softmax.weigh(done, first_key, presence);
        weights.words = Fragments::of_sums(k_, a_.type, done).words;
      });
      mailbox_.post(weights);
      add_values(sums, weights, a_.values_in_keys ? keys : feed_.acquire(kV), 0);
    });
    const RowVector factors = softmax.normalisers();
    mailbox_.post({.factors = factors});
    finish_sums(k_, a_, tile, {warp * kWarpRows, Value::u32(0)}, sums.wait(), factors);
  }

  void follow(const QueryTile& tile, const Value& warp) {
    TensorQueue queue(k_);
    Accumulator sums(queue, a_.type, a_.value_size - leader_columns_);
    for_each_step(tile, [&](const Value&) {
      const SharedTile values = feed_.acquire(kV);
      add_values(sums, mailbox_.collect(keys_ / 4), values, leader_columns_);
    });
    const RowVector factors = mailbox_.collect(0).factors;
    finish_sums(k_, a_, tile, {warp * kWarpRows, Value::u32(leader_columns_)}, sums.wait(), factors);
  }

  Frame k_;
  const AttentionShape& a_;
  int keys_;
  int leader_columns_;  ///< Whole panels.
  SharedTile queries_;
  Mailbox mailbox_;
  KeyFeed feed_;
  WarpgroupBarriers barriers_;
};

}  // namespace

bool suits_wide_attention(const AttentionShape& a) {
  return a.value_size >= kConsumers * kPanelColumns && a.value_size <= kConsumers * kLargestWholeHead;
}

void build_wide_attention(const Case& c, const AttentionShape& a) { WideAttention(c, a).build(); }

}  // namespace kgen
