#include "compiler/schedules/gemm/wgmma_feed.h"

#include "compiler/schedules/gemm/row_gather.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

/// Small stages come in greater numbers. That keeps more on its way, and keeps two blocks from sharing an SM while
/// another stands idle.
int usual_stages(const WgmmaTiles& t) { return t.stage().bytes() <= 14 << 10 ? 16 : 8; }

std::optional<int64_t> number_of(const Dim& dim) { return Expr(dim).number(); }

}  // namespace

WgmmaFeed::WgmmaFeed(Frame& k, const Products& p, const Operands& operands, const WgmmaTiles& t)
    : k_(k),
      p_(p),
      operands_(operands),
      t_(t),
      depth_(kPanel / info(operands.type()).bytes),
      transposed_(operands.weights(p.matrices[0]).transposed),
      stages_(std::min(Ring::most_stages(k, k.facts().shared_limit(), t.stage().bytes()),
                       k.facts().choose("gemm.stages", usual_stages(t)))) {
  if (!operands.gathers()) {
    const std::optional<int64_t> total = p.experts == kAbsent ? number_of(p.run) : std::nullopt;
    input_ = plan_rows(t.tokens, total, t.shares_input, [&](int rows) { return operands.input_source(k, rows); });
  }
  for (const Matrix& matrix : p.matrices) {
    const auto source = [&](int rows) {
      PlainMatrix own = operands.weights(matrix);
      own.address = own.address + Expr(matrix.first_row) * own.pitch;
      return own.source(k, operands.type(),
                        {.length = transposed_ ? matrix.outputs : p.depth,
                         .rows = transposed_ ? p.depth : matrix.outputs,
                         .box_rows = rows,
                         .stack = p.grouped ? p.stack_size : 0,
                         .height = p.linear || transposed_ ? matrix.height : matrix.outputs});
    };
    const TileCopy::Mode mode = t.shares_input ? TileCopy::kPlain : TileCopy::kShared;
    weights_.push_back(transposed_ ? Rows{.count = depth_, .mode = mode, .boxes = {{depth_, source(depth_)}}}
                                   : plan_rows(t.columns, number_of(matrix.outputs), !t.shares_input, source));
  }
  ring_.emplace(k, Ring::Plan{.stages = stages_,
                              .stage_bytes = t.stage().bytes(),
                              .copiers = operands.gathers() ? 1 + RowGather::kWarps : 1,
                              .consumer_warps = t.warpgroups() * kGroupWarps,
                              .cluster = t.cluster});
}

WgmmaFeed::Rows WgmmaFeed::plan_rows(int count, std::optional<int64_t> total, bool shared,
                                     const std::function<TileSource(int)>& source) const {
  const int longest = count / (shared ? t_.cluster : 1);
  std::set<int> lengths = {longest};
  if (total && *total % longest != 0) lengths.insert(static_cast<int>(*total % longest));
  // Each map costs the host time at every launch, and a launch has room for only a few.
  const int open_lengths = t_.matrices > 2 ? 1 : std::min(longest / 16, 4);
  for (int i = 1; i < open_lengths && !total; i++) lengths.insert(longest * i / open_lengths);

  Rows rows{.count = count,
            .mode = shared ? TileCopy::kShared : TileCopy::kPlain,
            .is_ragged = !total || *total % (int64_t{longest} * t_.cluster) != 0};
  for (const int length : lengths) rows.boxes[length] = source(length);
  return rows;
}

void WgmmaFeed::add_copies(std::vector<TileCopy>& all, const Rows& rows, const Values& at, const Value& live,
                           const SharedTile& to) {
  const auto& [longest, whole] = *rows.boxes.rbegin();
  for (int first = 0; first < rows.count; first += longest) {
    TileCopy copy{.source = whole, .at = at, .to = to.rows_from(first).address, .mode = rows.mode};
    copy.at[1] = at[1] + first;
    if (rows.is_ragged) copy.active = live > first;
    for (auto box = std::next(rows.boxes.rbegin()); box != rows.boxes.rend(); ++box)
      copy.source = box->second.or_else(live <= first + box->first, copy.source);
    all.push_back(copy);
  }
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
