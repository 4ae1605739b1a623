#include "compiler/schedules/gemm/wgmma_feed.h"

#include "compiler/schedules/gemm/row_gather.h"
#include "compiler/tiles/roles.h"

namespace kgen {

WgmmaFeed::WgmmaFeed(Frame& k, const Products& p, const Operands& operands, const WgmmaTiles& t)
    : k_(k),
      p_(p),
      operands_(operands),
      t_(t),
      depth_(kPanel / info(operands.type()).bytes),
      transposed_(operands.weights(p.matrices[0]).transposed),
      piece_(transposed_ ? depth_ : t.columns / (t.matrices == 1 && !t.shares_input ? t.cluster : 1)),
      stages_(std::min(Ring::most_stages(k, k.facts().shared_limit(), t.stage().bytes()),
                       k.facts().choose("gemm.stages", 8))) {
  if (!operands.gathers()) input_ = operands.input_source(k, input_piece());
  for (const Matrix& matrix : p.matrices) {
    const Expr length = transposed_ ? matrix.outputs : p.depth;
    const Expr rows = transposed_ ? p.depth : matrix.outputs;
    weights_.push_back(operands.weights(matrix).source(
        k, operands.type(),
        {.length = length, .rows = rows, .box_rows = piece_, .stack = p.grouped ? p.stack_size : 0}));
  }
  ring_.emplace(k, Ring::Plan{.stages = stages_,
                              .stage_bytes = t.stage().bytes(),
                              .copiers = operands.gathers() ? 1 + RowGather::kWarps : 1,
                              .consumer_warps = t.warpgroups() * kGroupWarps,
                              .cluster = t.cluster});
}

std::vector<TileCopy> WgmmaFeed::copies(const Value& stage, const GemmWork& work, const Value& row,
                                        const Value& step) const {
  const SharedTile tile{.address = stage, .layout = t_.stage()};
  const Value depth = step * depth_;
  std::vector<TileCopy> all;
  for (int first = 0; first < t_.tokens && !operands_.gathers(); first += input_piece())
    all.push_back({.source = input_,
                   .at = {depth, row + first},
                   .to = tile.rows_from(first).address,
                   .mode = t_.shares_input ? TileCopy::kShared : TileCopy::kPlain});
  for (int first = 0; first < t_.columns * t_.matrices; first += piece_) {
    const Value column = work.column + first % t_.columns;
    Values at = transposed_ ? Values{column, depth} : Values{depth, column};
    if (p_.grouped) at.push_back(work.tokens.pick.matrix.to(Type::kU32));
    all.push_back({.source = weights_[first / t_.columns],
                   .at = at,
                   .to = tile.rows_from(t_.tokens + first).address,
                   .mode = t_.shares_input ? TileCopy::kPlain : TileCopy::kShared});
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
