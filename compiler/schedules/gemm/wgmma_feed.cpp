#include "compiler/schedules/gemm/wgmma_feed.h"

#include "compiler/schedules/gemm/row_gather.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

constexpr int kStrip = 16;

}  // namespace

WgmmaFeed::WgmmaFeed(Frame& k, const Products& p, const Operands& operands, const WgmmaTiles& t)
    : k_(k),
      p_(p),
      operands_(operands),
      t_(t),
      depth_(kPanel / info(operands.type()).bytes),
      transposed_(operands.weights(p.matrices[0]).transposed),
      stages_(std::min(Ring::most_stages(k, k.facts().shared_limit(), t.stage().bytes()),
                       k.facts().choose("gemm.stages", 8))) {
  if (!operands.gathers()) {
    // Any expert's last tile may be as short as one token.
    const Dim total = p.experts == kAbsent ? p.run : Dim(1);
    input_ = plan_rows(t.tokens, total, t.shares_input, [&](int rows) { return operands.input_source(k, rows); });
  }
  for (const Matrix& matrix : p.matrices) {
    const auto source = [&](int rows) {
      return operands.weights(matrix).source(k, operands.type(),
                                             {.length = transposed_ ? matrix.outputs : p.depth,
                                              .rows = transposed_ ? p.depth : matrix.outputs,
                                              .box_rows = rows,
                                              .stack = p.grouped ? p.stack_size : 0});
    };
    const TileCopy::Mode mode = t.shares_input ? TileCopy::kPlain : TileCopy::kShared;
    weights_.push_back(transposed_ ? Rows{.count = depth_, .mode = mode, .whole = source(depth_)}
                                   : plan_rows(t.columns, matrix.outputs, !t.shares_input, source));
  }
  ring_.emplace(k, Ring::Plan{.stages = stages_,
                              .stage_bytes = t.stage().bytes(),
                              .copiers = operands.gathers() ? 1 + RowGather::kWarps : 1,
                              .consumer_warps = t.warpgroups() * kGroupWarps,
                              .cluster = t.cluster});
}

WgmmaFeed::Rows WgmmaFeed::plan_rows(int count, const Dim& total, bool shared,
                                   const std::function<TileSource(int)>& source) const {
  Rows rows{.count = count,
            .mode = shared ? TileCopy::kShared : TileCopy::kPlain,
            .whole = source(count / (shared ? t_.cluster : 1))};
  const int span = count * (shared ? 1 : t_.cluster);
  const bool has_short_tiles = !total.is_fixed() || round_up(total.number, span) - total.number >= kStrip;
  if (has_short_tiles && count > kStrip) rows.strips = source(kStrip);
  return rows;
}

void WgmmaFeed::add_copies(std::vector<TileCopy>& all, const Rows& rows, const Values& at, const Value& live,
                           const SharedTile& to) {
  const Value is_whole = rows.strips ? live > rows.count - kStrip : Value(true);
  for (int first = 0; first < rows.count; first += rows.whole.box_rows) {
    Values own = at;
    own[1] = at[1] + first;
    all.push_back({.source = rows.whole,
                   .at = own,
                   .to = to.rows_from(first).address,
                   .mode = rows.mode,
                   .boxes = is_whole.to(Type::kU32)});
  }
  if (!rows.strips) return;
  const Value strips = select(is_whole, 0, ceil_div(live, kStrip));
  all.push_back({.source = *rows.strips, .at = at, .to = to.address, .mode = rows.mode, .boxes = strips});
}

std::vector<TileCopy> WgmmaFeed::copies(const Value& stage, const GemmWork& work, const Value& row,
                                        const Value& step) const {
  const SharedTile tile{.address = stage, .layout = t_.stage()};
  const Value depth = step * depth_;
  const auto before = [](const Value& edge, const Value& first) { return max(edge, first) - first; };
  std::vector<TileCopy> all;
  if (input_) add_copies(all, *input_, {depth, row}, before(work.tokens.end, work.tokens.first), tile);
  const Value columns = before(k_.narrow(p_.matrices[0].outputs), work.column);
  for (size_t m = 0; m < weights_.size(); m++) {
    // Weights that run along N are a panel of the stage for each 64 columns.
    for (int first = 0; first < t_.columns; first += weights_[m].count) {
      Values at = transposed_ ? Values{work.column + first, depth} : Values{depth, work.column};
      if (p_.grouped) at.push_back(work.tokens.pick.matrix.to(Type::kU32));
      add_copies(all, weights_[m], at, columns, tile.rows_from(t_.tokens + m * t_.columns + first));
    }
  }
  return all;
}

void WgmmaFeed::produce(const GemmWork& work) {
  const Value row = operands_.order().packed_row(k_, work.tokens.first);
  std::optional<RowGather> gather;
  if (operands_.gathers()) gather.emplace(k_, operands_, work.tokens, t_.tokens, stages_);
  const Value leads = (gather ? k_.thread() % kWarpgroup : k_.lane()) == 0;
  k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
    const Ring::Stage stage = ring_->claim();
    k_.when(leads, [&] { ring_->load(stage, copies(stage.data, work, row, step)); });
    if (gather) gather->fill(stage, step);
  });
  if (gather) gather->finish();
}

Value WgmmaFeed::slab_start(const Value& warpgroup, int slab) const {
  const int each = (t_.swapped ? t_.columns : t_.tokens) / kSlab / t_.warpgroups();
  return (warpgroup * each + slab % each) * kSlab;
}

WgmmaFeed::Step WgmmaFeed::acquire(const Value& warpgroup) {
  const SharedTile tokens{.address = ring_->acquire(), .layout = t_.stage()};
  SharedTile weights = tokens.rows_from(t_.tokens);
  if (transposed_) weights.layout = {.rows = depth_, .row_bytes = t_.width() * 2};
  Step step{.right = t_.swapped ? tokens : weights, .along = transposed_ ? Along::kColumns : Along::kDepth};
  const int slabs = t_.slabs() / t_.warpgroups();
  for (int slab = 0; slab < slabs; slab++) {
    const SharedTile left = t_.swapped ? weights.rows_from(slab * t_.matrices / slabs * t_.columns) : tokens;
    step.slabs.push_back(left.rows_from(slab_start(warpgroup, slab)));
  }
  return step;
}

}  // namespace kgen
