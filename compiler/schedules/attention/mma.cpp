#include "compiler/schedules/attention/mma.h"

namespace kgen {

using enum AttentionOperand::Index;

MmaAttention::MmaAttention(Frame& k, const AttentionShape& a, const Tiles& t)
    : k_(k),
      a_(a),
      t_(t),
      keys_(a.layout(kK, t.keys)),
      values_(a.layout(kV, t.keys)),
      run_(t.keys / t.warps),
      base_(k.shared(int64_t{t.stages} * stage_bytes(a, t.keys))),
      presence_(k.shared(int64_t{t.stages} * t.warps * 4)) {
  k.function().resident_blocks = 1;
}

void MmaAttention::prefetch(const QueryTile& tile, const Value& part, const Value& parts) {
  for (int i = 0; i + 1 < t_.stages; i++) {
    const QueryTile::Run run = tile.locate(first_key(tile, part + parts * i) + k_.warp() * run_, run_, tile.end);
    for (const auto which : {kK, kV}) {
      const NodeId cache = a_.operand(which);
      if (!k_.facts().dense_storage(cache)) continue;
      k_.when(run.row != QueryTile::kNoRow, [&] {
        const Value row = k_.address(cache, {run.row, Value::u32(0)}, 1).value;
        k_.loop(k_.lane() / run_ * kPanel, bytes_of(k_.node(cache).type, a_.size_of(which)), kWarpSize / run_ * kPanel,
                [&](const Value& byte) { k_.run("prefetch", {row + byte}); });
      });
    }
  }
}

void MmaAttention::fetch(const QueryTile& tile, const Value& first, const Value& stage) {
  const QueryTile::Run run = tile.locate(first + k_.warp() * run_, run_, tile.end);
  k_.when(first < tile.end, [&] {
    for (const auto which : {kK, kV})
      tile.fetch(which, run, run_, stage_at(stage) + (which - kK) * keys_.bytes(), a_.layout(which, t_.keys),
                 k_.warp() * run_, true);
    if (!a_.has(kPages)) return;
    const Value present = k_.op("vote.ballot", {run.row != QueryTile::kNoRow});
    k_.when(k_.lane() == 0,
            [&] { k_.store(Space::kShared, (stage * t_.warps + k_.warp()) * 4 + presence_, {present}); });
  });
  if (k_.facts().has(Feature::kAsyncCopy)) k_.run("copy.commit");
}

void MmaAttention::step(Softmax& softmax, const Value& first, const Value& stage, Vars& sums) {
  const int keys = t_.split ? run_ : t_.keys;
  const Value own = t_.split ? k_.warp() * run_ : Value::u32(0);
  Vars scores = k_.variables(keys / 2, Value::f32(0));
  for (int i = 0; i < a_.size / 16; i++) {
    for (int key = 0; key < keys; key += 16) {
      const Values b = load_matrices(
          k_, stage_at(stage) + keys_.at(own + key + k_.lane() / 16 * 8 + k_.lane() % 8, k_.lane() / 8 % 2 + 2 * i));
      for (int j = 0; j < 2; j++)
        multiply_add(k_, a_.type, softmax.query(i), part(b, 2 * j, 2), scores, key / 2 + 4 * j);
    }
  }
  Softmax::Presence presence{.run = run_};
  for (int i = 0; a_.has(kPages) && i < keys / run_; i++)
    presence.words.push_back(k_.load(Space::kShared, Type::kU32, (stage * t_.warps + own / run_ + i) * 4 + presence_));
  Softmax::fade(sums, softmax.weigh(scores, first + own, presence));
  const Values weights = softmax.fragments(scores);
  for (int key = 0; key < keys; key += 16) {
    for (int i = 0; i < a_.value_size / 16; i++) {
      const Values b = load_matrices(
          k_, stage_at(stage) + keys_.bytes() + values_.at(own + key + k_.lane() % 16, k_.lane() / 16 + 2 * i), true);
      for (int j = 0; j < 2; j++)
        multiply_add(k_, a_.type, part(weights, key / 4, 4), part(b, 2 * j, 2), sums, 8 * i + 4 * j);
    }
  }
}

void MmaAttention::attend(const QueryTile& tile, const Value& part, const Value& parts,
                          const std::function<void(Softmax&, const Vars&)>& finish) {
  const Value start = first_key(tile, part);
  const Value stride = parts * t_.keys;
  k_.sure_loop(0, t_.stages - 1, 1, [&](const Value& stage) { fetch(tile, start + stage * stride, stage); });
  Softmax softmax(k_, a_, tile, t_.split ? Value::u32(0) : k_.warp() * 16);
  Vars sums = k_.variables(a_.value_size / 2, Value::f32(0));
  Var stage = k_.variable(Value::u32(0));
  k_.loop(start, tile.end, stride, [&](const Value& first) {
    // A warp that shares no keys can start the next copy before it waits.
    const auto wait = [&](int newest) {
      if (k_.facts().has(Feature::kAsyncCopy)) k_.run("copy.wait", {newest});
      k_.run(t_.split ? "barrier.warp" : "barrier");
    };
    t_.split ? k_.run("barrier.warp") : wait(t_.stages - 2);
    fetch(tile, first + stride * (t_.stages - 1), select(stage == 0, t_.stages - 1, stage - 1));
    if (t_.split) wait(t_.stages - 1);
    step(softmax, first, stage, sums);
    stage = select(stage == t_.stages - 1, 0, stage + 1);
  });
  finish(softmax, sums);
}

namespace {

void build(const Case& c, const AttentionShape& a) {
  MmaAttention::Tiles t{
      .warps = 4, .keys = c.choose("attention.keys", 64) >= 64 && std::max(a.size, a.value_size) <= 128 ? 64 : 32};
  while (2 * MmaAttention::stage_bytes(a, t.keys) >= c.shared_limit()) t.keys /= 2;
  t.warps = std::min(t.warps, t.keys / 8);
  t.stages =
      std::min(c.choose("attention.stages", 2), (c.shared_limit() - 1024) / MmaAttention::stage_bytes(a, t.keys));
  Frame k(c, "attention_mma", t.warps * kWarpSize);
  MmaAttention attention(k, a, t);
  k.release_next();
  k.await_previous();
  const QueryTile tile(k, a, t.rows(), k.block());
  k.when(tile.live_rows != 0, [&] {
    attention.attend(tile, Value::u32(0), Value::u32(1),
                     [](Softmax& softmax, const Vars& sums) { softmax.finish(sums); });
  });
  k.launch(a.items(t.rows()));
}

}  // namespace

Offer attention_mma(const Case& c, const Step& step) { return offer_attention(c, step, build); }

}  // namespace kgen
