#include "compiler/schedules/attention/key_feed.h"

#include "compiler/tiles/roles.h"

namespace kgen {

using enum AttentionOperand::Index;

KeyFeed::KeyFeed(Frame& k, const AttentionShape& a, const Plan& plan)
    : k_(k),
      a_(a),
      keys_(plan.keys),
      run_(plan.keys / kGroupWarps),
      box_(a.has(kPages) ? k.facts().vector(a.page, power_of_two_in(run_, kWarpSize)) : run_),
      caches_(plan.one_ring ? std::vector{kK} : std::vector{kK, kV}) {
  // The second ring starts on 1 KiB, like the first.
  constexpr int kBetweenRings = 2048;
  const int limit = k.facts().shared_limit();
  const int room = plan.one_ring ? Ring::most_stages(k, limit, layout(kK).bytes())
                                 : Ring::most_stages(k, limit - kBetweenRings, layout(kK).bytes() + layout(kV).bytes());
  stages_ = std::min(k.facts().choose("attention.stages", a.largest_size() <= 64 ? 4 : 2), room);
  for (const auto cache : caches_)
    rings_.emplace_back(k, Ring::Plan{.stages = stages_,
                                      .stage_bytes = layout(cache).bytes(),
                                      .copiers = kGroupWarps,
                                      .consumer_warps = cache == caches_.back() ? plan.value_warps : plan.key_warps});
  presence_ = k.shared(int64_t{stages_} * kUnit);
  for (const auto cache : caches_) sources_[cache - kK] = source_of(cache);
}

/// Blocks take items in turn, forwards and then backwards, which evens out their falling costs.
void KeyFeed::for_each_tile(int rows, const std::function<void(const QueryTile&)>& body) {
  const Value items = k_.narrow(a_.items(rows));
  k_.sure_loop(0, ceil_div(items, k_.blocks()), 1, [&](const Value& round) {
    const Value item = round * k_.blocks() + select(round % 2 == 0, k_.block(), k_.blocks() - 1 - k_.block());
    k_.when(item < items, [&] {
      const QueryTile tile(k_, a_, rows, item);
      k_.when(tile.live_rows != 0, [&] { body(tile); });
    });
  });
}

std::optional<TileSource> KeyFeed::source_of(AttentionOperand::Index cache) {
  const NodeId operand = a_.operand(cache);
  const std::optional<Storage> storage = k_.facts().dense_storage(operand);
  if (!storage || k_.node(operand).type != a_.type || box_ < 8) return std::nullopt;
  const Expr head = a_.size_of(cache) * 2;
  return TileSource::of(k_, storage->address, storage->is_const(),
                        {.element = TensorMap::kB16,
                         .swizzled = true,
                         .axes = {{.size = a_.size_of(cache), .box = kPanel / 2},
                                  {.size = a_.groups, .stride = head},
                                  {.size = a_.page, .stride = head * a_.groups, .box = box_},
                                  {.size = k_.node(operand).shape[0], .stride = head * a_.groups * a_.page}}});
}

Value KeyFeed::presence_of(const Value& stage) const {
  return stage / layout(kK).bytes() % stages_ * kUnit + presence_;
}

void KeyFeed::prefetch_queries(const QueryTile& tile) {
  const NodeId q = a_.operand(kQ);
  if (!k_.facts().dense_storage(q) || is_block(k_.node(q).type)) return;
  const Address query = k_.address(q, {tile.tensor_row(k_.thread() % kWarpgroup), Value::u32(0)}, 1);
  for (int byte = 0; byte < bytes_of(k_.node(q).type, a_.size); byte += kPanel)
    k_.run("prefetch", {query.value + byte});
}

void KeyFeed::fill(AttentionOperand::Index cache, const QueryTile& tile, const QueryTile::Run& run,
                   const Value& present, const Value& warp) {
  const Ring::Stage stage = ring(cache).claim();
  const SharedTile whole{.address = stage.data, .layout = layout(cache)};
  if (cache == kK && a_.has(kPages))
    k_.when(k_.lane() == 0, [&] { k_.store(Space::kShared, presence_of(stage.data) + warp * 4, {present}); });

  const std::optional<TileSource>& source = sources_[cache - kK];
  const auto by_tile_copies = [&] {
    const SharedTile own = whole.rows_from(warp * run_ + k_.lane());
    std::vector<TileCopy> copies;
    for (int panel = 0; panel < whole.layout.panels(); panel++)
      copies.push_back({.source = source.value(),
                        .at = {panel * kPanel / 2, tile.group, run.position, run.page},
                        .to = own.panel(panel)});
    ring(cache).load_by_lanes(stage, copies, run_ / box_, (k_.lane() % box_ == 0) & (k_.lane() < run_));
  };
  const auto by_units = [&] {
    tile.fetch(cache, run, {.tile = whole, .first_row = warp * run_}, false);
    ring(cache).publish(stage);
  };
  // Past the end of the tensor a tile copy gives zeros. Anywhere else a key with no row may be garbage.
  const bool harmless = !a_.has(kPages) && !a_.has(kLengths) && !a_.has(kWindow) && !a_.has(kStarts);
  k_.when(!source ? Value(false) : harmless ? Value(true) : present == 0xffffffff, by_tile_copies, by_units);
}

void KeyFeed::produce(const QueryTile& tile, const Value& warp) {
  prefetch_queries(tile);
  k_.sure_loop(first_key(tile), tile.end, keys_, [&](const Value& first) {
    const QueryTile::Run run = tile.locate(first + warp * run_, run_, tile.length);
    const Value present = k_.op("vote.ballot", {run.row != QueryTile::kNoRow});
    for (const auto cache : caches_) fill(cache, tile, run, present, warp);
  });
}

SharedTile KeyFeed::acquire(AttentionOperand::Index cache) {
  return {.address = ring(cache).acquire(), .layout = layout(cache)};
}

/// Only the lane that will release the stage reads. A warp barrier would order the other lanes' reads as well, but
/// compute-sanitizer does not follow that order through the release, and reports a race with the next store.
Softmax::Presence KeyFeed::presence(const SharedTile& keys) {
  if (!a_.has(kPages)) return {};
  Values words = k_.guarded(k_.lane() == 0, Value::u32(0), kGroupWarps, [&] {
    return k_.load(Space::kShared, Type::kU32, presence_of(keys.address), kGroupWarps);
  });
  for (Value& word : words) word = k_.shuffle("from", word, 0);
  return {.words = words, .run = run_};
}

}  // namespace kgen
