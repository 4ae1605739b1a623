#include "compiler/schedules/attention/mma.h"

#include <bit>

#include "compiler/tiles/warp_products.h"

namespace kgen {

using enum AttentionOperand::Index;

namespace {

/// Warps that divide the head add up their scores through shared memory.
int exchange_bytes(const AttentionTiles& t) {
  return t.division == AttentionTiles::kColumns ? t.warps * kWarpRows * t.run * 4 : 0;
}

/// The stages later hold each warp's sums, where the split schedule merges them.
int scratch_bytes(const AttentionShape& a, const AttentionTiles& t) {
  const int merged = t.division == AttentionTiles::kRows ? 0 : t.warps / t.head_parts() * kWarpRows;
  return std::max(t.stages * t.stage_bytes(a), merged * (a.value_size * 4 + kUnit));
}

}  // namespace

int AttentionTiles::bytes(const AttentionShape& a) const {
  // That is enough for the keys' presence, and for the statistics of the split schedule.
  constexpr int kSmallThings = 1536;
  return scratch_bytes(a, *this) + exchange_bytes(*this) + kSmallThings;
}

bool AttentionTiles::divides_head(const Case& c, const AttentionShape& a, bool prefers) {
  if (a.largest_size() <= 128 || !a.divides_among_warps()) return false;
  if (a.largest_size() > kLargestWholeHead || !has_mma_for(c, a.type)) return true;
  return c.choose("attention.columns", prefers ? 1 : 0) == 1;
}

void AttentionTiles::shrink_to(const Case& c, const AttentionShape& a, int limit) {
  // Without cp.async a fetch is over before the products start, and a second stage would only save a barrier.
  if (!c.has(Feature::kAsyncCopy)) stages = 1;
  while (bytes(a) > limit) {
    if (stages > 2) {
      stages--;
    } else if (run > (division == kRows ? 8 : 16)) {
      run /= 2;
    } else if (division != kColumns && warps > (division == kRows ? 2 : 1)) {
      warps /= 2;
    } else if (stages == 2) {
      stages = 1;
    } else {
      return;
    }
  }
}

Expr has_room_for_attention(const Case& c, const AttentionShape& a) {
  if (a.largest_size() <= kLargestWholeHead) return 1;
  const int bytes = AttentionTiles{.division = AttentionTiles::kColumns, .run = 16, .stages = 1}.bytes(a);
  return bytes > c.with_whole_memory().shared_limit() ? 0 : c.has_room_for(bytes);
}

MmaAttention::MmaAttention(Frame& k, const AttentionShape& a, const AttentionTiles& t)
    : k_(k),
      a_(a),
      t_(t),
      stager_(k, k.facts().has(Feature::kAsyncCopy)),
      base_(k.shared(scratch_bytes(a, t))),
      presence_(k.shared(int64_t{t.stages} * t.warps * 4)),
      exchange_(k.shared(exchange_bytes(t))) {
  k.function().resident_blocks = 1;
}

HeadPart MmaAttention::head_part() const {
  return {.count = t_.head_parts(), .number = t_.head_parts() == 1 ? Value::u32(0) : k_.warp()};
}

/// A bias and a mask are read in aligned runs. Otherwise the steps start where the window does, which may save one.
MmaAttention::Steps MmaAttention::find_steps(const QueryTile& tile, const Value& part, const Value& parts) {
  const bool aligned = a_.has(kBias) || a_.has(kMask);
  Steps steps{.first_key = (aligned ? tile.begin / t_.keys() * t_.keys() : tile.begin) + part * t_.keys(),
              .stride = parts * t_.keys()};
  for (int stage = 0; stage < t_.stages; stage++)
    steps.pages.push_back(keys_from(tile, steps.first_key + steps.stride * stage).page);
  // A pin keeps these loads ahead of the wait for the last launch.
  if (a_.has(kPages) && !is_wide(steps.pages[0].type()))
    for (Value& page : steps.pages) page = k_.op("pin", {page});
  return steps;
}

Value MmaAttention::own_first(const Value& first) const {
  return t_.division == AttentionTiles::kColumns ? first : first + k_.warp() * t_.run;
}

MmaAttention::Keys MmaAttention::keys_from(const QueryTile& tile, const Value& first) const {
  return {.first = first, .page = tile.page_of(own_first(first), t_.run)};
}

QueryTile::Run MmaAttention::own_run(const QueryTile& tile, const Keys& keys) const {
  return tile.locate(own_first(keys.first), t_.run, tile.end, keys.page);
}

SharedTile MmaAttention::tile_of(AttentionOperand::Index cache, const Value& stage) const {
  const int offset = cache == kK || a_.values_in_keys ? 0 : a_.layout(kK, t_.keys()).bytes();
  return {.address = stage * t_.stage_bytes(a_) + (base_ + offset), .layout = a_.layout(cache, t_.keys())};
}

void MmaAttention::prefetch(const QueryTile& tile, const Steps& steps) {
  const QueryTile::Run run = own_run(tile, {.first = steps.first_key, .page = steps.pages[0]});
  // The threads that have looked up the same key take its cache lines in turn.
  const int threads = kWarpSize * t_.head_parts();
  for (const auto which : a_.caches()) {
    const NodeId cache = a_.operand(which);
    if (!k_.facts().dense_storage(cache)) continue;
    k_.when(run.row != QueryTile::kNoRow, [&] {
      const Value row = k_.address(cache, {run.row, Value::u32(0)}, 1).value;
      k_.loop(k_.thread() % threads / t_.run * kPanel, bytes_of(k_.node(cache).type, a_.size_of(which)),
              threads / t_.run * kPanel, [&](const Value& byte) { k_.run("prefetch", {row + byte}); });
    });
  }
}

void MmaAttention::fetch(const QueryTile& tile, const Keys& keys, const Value& stage) {
  const QueryTile::Run run = own_run(tile, keys);
  k_.when(keys.first < tile.end, [&] {
    QueryTile::Run brought = run;
    brought.count = t_.keys() / t_.warps;
    const Value first_row = k_.warp() * brought.count;
    if (t_.division == AttentionTiles::kColumns)
      brought.row = k_.shuffle("from", run.row, first_row + k_.lane() % brought.count);
    for (const auto cache : a_.caches())
      tile.fetch(cache, brought, {.tile = tile_of(cache, stage), .first_row = first_row}, true);
    if (!a_.has(kPages)) return;
    const Value present = k_.op("vote.ballot", {run.row != QueryTile::kNoRow});
    k_.when(k_.lane() == 0,
            [&] { k_.store(Space::kShared, (stage * t_.warps + k_.warp()) * 4 + presence_, {present}); });
  });
  stager_.commit();
}

/// Starts to fill the stage that the last step has left, and waits until this step's is full.
void MmaAttention::refill(const QueryTile& tile, const Keys& keys, const Value& stage) {
  const auto sync = [&] { k_.run(t_.division == AttentionTiles::kKeys ? "barrier.warp" : "barrier"); };
  // One barrier can say both that the last stage is free and that this one is full. That leaves one stage fewer on its
  // way, which only many rows can afford.
  const bool one_barrier = t_.division == AttentionTiles::kRows && t_.stages > 1;
  if (one_barrier) stager_.await_all_but(t_.stages - 2);
  sync();
  fetch(tile, keys, select(stage == 0, t_.stages - 1, stage - 1));
  if (one_barrier) return;
  stager_.await_all_but(t_.stages - 1);
  sync();
}

void MmaAttention::add_other_columns(RegisterTile& scores) {
  const int warp_bytes = exchange_bytes(t_) / t_.warps;
  const auto place = [&](const Value& warp, int first) {
    return warp * warp_bytes + k_.lane() * kUnit + (first / 8 * kWarpSize * kUnit + exchange_);
  };
  // The barriers of `refill` lie between the last step's loads and these stores.
  for (int first = 0; first < scores.columns(); first += 8)
    k_.store(Space::kShared, place(k_.warp(), first), scores.read(first));
  k_.run("barrier");
  // Every warp adds in the same order, so all have the same weights.
  for (int first = 0; first < scores.columns(); first += 8) {
    Values total = k_.load(Space::kShared, Type::kF32, place(Value::u32(0), first), 4);
    for (int warp = 1; warp < t_.warps; warp++) {
      const Values more = k_.load(Space::kShared, Type::kF32, place(Value::u32(warp), first), 4);
      for (size_t i = 0; i < total.size(); i++) total[i] = total[i] + more[i];
    }
    scores.write(total, first);
  }
}

void MmaAttention::step(Softmax& softmax, const Value& first, const Value& stage, RegisterTile& sums) {
  const Value first_run = t_.division == AttentionTiles::kKeys ? k_.warp() : Value::u32(0);
  const int runs = t_.division == AttentionTiles::kRows ? t_.warps : 1;
  const auto multiply = [&](const Fragments& left, AttentionOperand::Index cache, Along along, RegisterTile& into) {
    const Value first_unit = head_part().number * (a_.size_of(cache) / t_.head_parts() / 8);
    add_product(k_, a_.type, left, tile_of(cache, stage).rows_from(first_run * t_.run), along, into, first_unit);
  };
  RegisterTile scores(k_, runs * t_.run);
  multiply(softmax.queries(), kK, Along::kDepth, scores);
  if (t_.division == AttentionTiles::kColumns) add_other_columns(scores);

  Softmax::Presence presence{.run = t_.run};
  for (int i = 0; a_.has(kPages) && i < runs; i++)
    presence.words.push_back(k_.load(Space::kShared, Type::kU32, (stage * t_.warps + first_run + i) * 4 + presence_));
  sums.scale_rows(softmax.weigh(scores, first + first_run * t_.run, presence));
  multiply(Fragments::of_sums(k_, a_.type, scores), kV, Along::kColumns, sums);
}

void MmaAttention::attend(const QueryTile& tile, const Steps& steps,
                          const std::function<void(Softmax&, const RegisterTile&)>& finish) {
  const Value& start = steps.first_key;
  const Value& stride = steps.stride;
  if (t_.stages > 1) {
    k_.sure_loop(0, t_.stages - 1, 1, [&](const Value& stage) {
      Value page = steps.pages[0];
      for (int i = 1; i < t_.stages - 1; i++) page = select(stage == i, steps.pages[i], page);
      fetch(tile, {.first = start + stage * stride, .page = page}, stage);
    });
  }
  const Value lead = stride * (t_.stages - 1);
  // Each page is read a step before its keys are fetched, which hides the time of that load.
  Var page = k_.variable(steps.pages.back());
  const Value first_row = t_.division == AttentionTiles::kRows ? k_.warp() * kWarpRows : Value::u32(0);
  Softmax softmax(k_, a_, tile, first_row, head_part());
  RegisterTile sums(k_, a_.value_size / t_.head_parts());
  Var stage = k_.variable(Value::u32(0));
  k_.loop(start, tile.end, stride, [&](const Value& first) {
    const Value current = t_.stages == 1 ? Value::u32(0) : stage.get();
    refill(tile, {.first = first + lead, .page = page}, current);
    k_.mark_stream(first == start);
    page = keys_from(tile, first + lead + stride).page;
    step(softmax, first, current, sums);
    stage = select(current == t_.stages - 1, 0, current + 1);
  });
  k_.mark_epilogue();
  finish(softmax, sums);
}

namespace {

AttentionTiles choose_tiles(const Case& c, const AttentionShape& a) {
  AttentionTiles t{.division = AttentionTiles::kColumns, .run = 32, .stages = c.choose("attention.stages", 2)};
  if (!AttentionTiles::divides_head(c, a, false)) {
    const int keys =
        c.choose("attention.keys", has_mma_for(c, a.type) ? 64 : 32) >= 64 && a.largest_size() <= 128 ? 64 : 32;
    t.division = AttentionTiles::kRows;
    t.warps = std::clamp(static_cast<int>(std::bit_floor<unsigned>(c.choose("attention.warps", 4))), 2, keys / 8);
    t.run = keys / t.warps;
  }
  t.shrink_to(c, a, c.shared_limit());
  return t;
}

void build_with(const Case& c, const AttentionShape& a) {
  const AttentionTiles t = choose_tiles(c, a);
  Frame k(c, "attention_mma", t.warps * kWarpSize);
  MmaAttention attention(k, a, t);
  k.release_next();
  k.await_previous();
  const QueryTile tile(k, a, t.rows(), k.block());
  k.when(tile.live_rows != 0, [&] {
    attention.attend(tile, attention.find_steps(tile, Value::u32(0), Value::u32(1)),
                     [](Softmax& softmax, const RegisterTile& sums) { softmax.finish(sums); });
  });
  k.launch(a.items(t.rows()));
}

void build(const Case& c, const AttentionShape& a) {
  c.for_each_memory([&](const Case& roomy) { return choose_tiles(roomy, a).bytes(a); },
                    [&](const Case& calls) { build_with(calls, a); });
}

}  // namespace

Offer attention_mma(const Case& c, const Step& step) { return offer_attention(c, step, build); }

}  // namespace kgen
