#include "compiler/schedules/gemm/block_feed.h"

#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

constexpr int kStep = BlockTiles::kStep;

struct Depths {
  int stages;
  int in_flight;
};

/// With few tokens the launch is short, and a shallow ring leaves the memory to the loads that it waits for.
Depths usual_depths(const BlockTiles& t, int64_t weight_bytes) {
  constexpr int64_t kTinyWeights = 10'000'000;
  if (t.tokens > 64 || t.order->is_sorted()) return {.stages = 8, .in_flight = 8};
  if (weight_bytes > kLargeWeights) return {.stages = 4, .in_flight = 4};
  if (t.teams > 1) return {.stages = 3, .in_flight = 3};
  if (weight_bytes > kTinyWeights) return {.stages = 3, .in_flight = 2};
  return {.stages = t.tokens > 32 ? 3 : 2, .in_flight = 1};
}

}  // namespace

Boxes::Boxes(const Case& c, const Products& p, const Matrix& matrix)
    : step_bytes(static_cast<int>(bytes_of(matrix.type, kStep))),
      period(std::max(kUnit / p.row_alignment(c, matrix), 2)),
      alignment(power_of_two_in(step_bytes, p.row_alignment(c, matrix))),
      pitch(static_cast<int>(ceil_div(step_bytes + (alignment < kUnit ? kUnit - 2 : 0), kUnit) | 1) * kUnit) {}

std::vector<Boxes> Boxes::of(const Case& c, const Products& p) {
  std::vector<Boxes> all;
  p.for_each_group([&](const Group& group, size_t first) {
    for (size_t m = first; m < first + group.anchors.size(); m++) all.emplace_back(c, p, p.matrices[m]);
    all[first].period = all.back().period = std::max(all[first].period, all.back().period);
  });
  return all;
}

BlockFeed::BlockFeed(Frame& k, const Products& p, const Operands& operands, const BlockTiles& t)
    : k_(k),
      p_(p),
      operands_(operands),
      t_(t),
      boxes_(Boxes::of(k.facts(), p)),
      grids_(k, p.weight_types()),
      input_layout_{.rows = t.tokens, .row_bytes = BlockTiles::kChunk * t.teams * 2},
      input_source_(operands.input_source(k, t.tokens)) {
  int weight_bytes = 0;
  p.for_each_group([&](const Group& group, size_t first) {
    const int rows = t.slabs_of(group) * t.slab_rows();
    int bytes = 0;
    for (size_t m = first; m < first + group.anchors.size(); m++) {
      weight_sources_.push_back(weight_source(m, rows));
      bytes += boxes_[m].pitch * rows;
    }
    weight_bytes = std::max(weight_bytes, bytes);
  });
  make_rings(weight_bytes);
}

TileSource BlockFeed::weight_source(size_t m, int rows) const {
  const Boxes& b = boxes_[m];
  const Storage storage = k_.facts().dense_storage(p_.matrices[m].weight).value();
  const Expr period_bytes = row_bytes(m) * b.period;
  const Expr periods = Expr(p_.stack_size * p_.matrices[m].height) / b.period;
  return TileSource::of(k_, storage.address, storage.is_const(),
                        {.element = TensorMap::kB32,
                         .axes = {{.size = period_bytes / 4, .box = b.pitch / 4},
                                  {.size = periods, .stride = period_bytes, .box = rows / b.period}}});
}

/// Both rings reach equally far ahead, since the activations queue behind the weights.
void BlockFeed::make_rings(int weight_bytes) {
  constexpr int kSlack = 2048;  // For the rings' barriers and alignment.
  const Case& c = k_.facts();
  const int input_bytes = input_layout_.bytes();
  const int inputs_of_a_step = kStep * 2 / input_layout_.row_bytes;
  const auto room = [&](int bytes) {
    return std::min(bytes, c.shared_limit()) - kSlack - k_.function().entry.shared_bytes;
  };
  const int wanted = room(c.choose("ring.kib", 227) << 10);
  const int bytes = wanted >= 2 * (weight_bytes + input_bytes) ? wanted : room(c.shared_limit());
  const Depths usual = usual_depths(t_, p_.weight_bytes(c));
  const int stages =
      std::clamp(bytes / (weight_bytes + input_bytes * inputs_of_a_step), 2, c.choose("gemm.stages", usual.stages));
  const int in_flight = c.choose("ring.in_flight", usual.in_flight == usual.stages ? stages : usual.in_flight);
  const int input_stages = std::min((bytes - stages * weight_bytes) / input_bytes, stages * inputs_of_a_step);
  const int warps = t_.consumers() * kGroupWarps;
  input_.emplace(k_, Ring::Plan{.stages = input_stages, .stage_bytes = input_bytes, .consumer_warps = warps});
  weights_.emplace(
      k_, Ring::Plan{.stages = stages, .stage_bytes = weight_bytes, .in_flight = in_flight, .consumer_warps = warps});
}

std::vector<BlockWork::Slab> BlockFeed::slabs_of(const Group& group, size_t first) const {
  std::vector<BlockWork::Slab> slabs;
  int offset = 0;
  for (size_t m = first; m < first + group.anchors.size(); m++) {
    for (int s = 0; s < t_.slabs_of(group); s++) slabs.push_back({.matrix = m, .index = s, .offset = offset});
    offset += t_.slabs_of(group) * t_.slab_rows() * boxes_[m].pitch;
  }
  return slabs;
}

Value BlockFeed::start_of(size_t m, const Value& residue, const Value& step) const {
  return residue * k_.narrow(row_bytes(m)) + step * boxes_[m].step_bytes;
}

void BlockFeed::fetch_weights(const BlockWork& work) {
  // A step's box shares lines of L2 with the next step's. Where L2 is full of other data, such as a KV cache, lines
  // that are marked to leave first are gone by then, and are read from memory twice.
  const bool once = t_.tokens <= 64 && !p_.grouped && k_.facts().choose("ring.evict_first", 0) == 1;
  k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
    const Ring::Stage stage = weights_->claim();
    k_.when(k_.lane() == 0, [&] {
      std::vector<TileCopy> copies;
      for (const auto& [m, index, offset] : work.slabs) {
        const Value row = p_.weight_row(k_, p_.matrices[m], work.tokens.pick, work.row).to(Type::kU32);
        for (int r = 0; index == 0 && r < boxes_[m].period; r++)
          copies.push_back({.source = weight_sources_[m],
                            .at = {start_of(m, Value::u32(r), step) / kUnit * (kUnit / 4), row / boxes_[m].period},
                            .to = stage.data + (weight_sources_[m].box_bytes * r + offset),
                            .mode = once ? TileCopy::kOnce : TileCopy::kPlain});
      }
      weights_->load(stage, copies);
    });
  });
}

void BlockFeed::fetch_input(const BlockWork& work) {
  const Value row = operands_.order().packed_row(k_, work.tokens.first);
  k_.sure_loop(work.first_step * kStep, work.end_step * kStep, input_layout_.row_bytes / 2, [&](const Value& column) {
    const Ring::Stage stage = input_->claim();
    k_.when(k_.lane() == 0, [&] {
      const SharedTile tile{.address = stage.data, .layout = input_layout_};
      std::vector<TileCopy> copies;
      for (int i = 0; i < tile.layout.panels(); i++)
        copies.push_back({.source = input_source_, .at = {column + i * kPanel / 2, row}, .to = tile.panel(i)});
      input_->load(stage, copies);
    });
  });
}

/// It depends on the period, which a group's matrices share.
Value BlockFeed::own_row(const Value& warp, const BlockWork::Slab& slab) const {
  const int period = boxes_[slab.matrix].period;
  return (warp / kGroupWarps + slab.index * t_.warpgroups) * kSlab + warp % kGroupWarps / (period / 2) * (8 * period) +
         k_.lane() / 4 * period + warp % (period / 2) * 2;
}

FragmentDecoder BlockFeed::decoder(const Value& warp, const BlockWork::Slab& slab, const Value& stage,
                                   const Value& step) const {
  const Boxes& b = boxes_[slab.matrix];
  const auto row = [&](int half) {
    const Value residue = warp % (b.period / 2) * 2 + half;
    const Value at = stage + slab.offset + residue * weight_sources_[slab.matrix].box_bytes +
                     own_row(warp, slab) / b.period * b.pitch;
    const Value skew = b.alignment < kUnit ? start_of(slab.matrix, residue, step) % kUnit : Value::u32(0);
    return Address{.space = Space::kShared, .value = at + skew, .alignment = b.alignment};
  };
  const Value valid = p_.columns_from(k_, step, kStep);
  return {k_, grids_.blocks(p_.matrices[slab.matrix].type), operands_.type(), {row(0), row(1)}, valid};
}

}  // namespace kgen
