// The GEMM over block weights by wgmma. Only its A operand can come from registers, so this is the transposed product:
// warpgroups decode rows of weights straight into A fragments, and the tokens are the columns of B.
//
// The weights' bytes arrive by tile copies, 256 columns at a time. A row need not start on 16 bytes, as a copy must, so
// the map's rows are each `period` rows of the matrix, and each residue gets a copy and a box of its own. A lane's two
// rows are neighbours, and so lie in neighbouring boxes.
#include "compiler/schedules/gemm/fragment_decoder.h"
#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemm/results.h"
#include "compiler/tiles/accumulator.h"
#include "compiler/tiles/ring.h"
#include "compiler/tiles/roles.h"

namespace kgen {
namespace {

constexpr int kDepth = 256;
constexpr int kPanelDepth = kPanel / 2;
/// Columns that are decoded at once. Their codes share bytes in some formats.
constexpr int kChunk = 128;

constexpr int64_t kTinyWeights = 10'000'000;

/// How one matrix lies in a stage.
struct Boxes {
  int step_bytes;
  int period;
  int pitch;      ///< An odd number of units, so that the rows of a fragment lie in different banks.
  int alignment;  ///< Of a step of a row.

  Boxes(const Case& c, const Products& p, const Matrix& matrix)
      : step_bytes(static_cast<int>(bytes_of(matrix.type, kDepth))) {
    const int row_alignment = p.row_alignment(c, matrix);
    period = std::max(kUnit / row_alignment, 2);
    alignment = power_of_two_in(step_bytes, row_alignment);
    const bool skewed = alignment < kUnit;
    pitch = static_cast<int>(ceil_div(step_bytes + (skewed ? kUnit - 2 : 0), kUnit) | 1) * kUnit;
  }
};

/// For each matrix. Those of one group share the longest of their periods.
std::vector<Boxes> boxes_of(const Case& c, const Products& p) {
  std::vector<Boxes> all;
  p.for_each_group([&](const Group& group, size_t first) {
    for (size_t m = first; m < first + group.anchors.size(); m++) all.emplace_back(c, p, p.matrices[m]);
    all[first].period = all.back().period = std::max(all[first].period, all.back().period);
  });
  return all;
}

struct Tiles {
  const TokenOrder* order;
  int tokens;
  int slabs;           ///< Of a warpgroup; a group of two matrices has one of each.
  int warpgroups = 2;  ///< Of a team.
  /// With few tokens, decoding waits on its own latencies. A second team then takes the second chunk of every step.
  int teams = 1;

  int consumers() const { return warpgroups * teams; }
  int slab_rows() const { return 64 * warpgroups; }
  int slabs_of(const Group& group) const { return group.anchors.size() == 1 ? slabs : 1; }
  /// In a plain product, only the tiles of 128 tokens serve more tokens than they hold.
  Expr across(const Products& p) const { return tokens < 128 && !p.grouped ? 1 : order->tiles(tokens); }
  Expr count(const Products& p, const Group& group, const Matrix& matrix) const {
    return ceil_div(Expr(matrix.outputs), slab_rows() * slabs_of(group)) * across(p);
  }
  Expr count(const Products& p) const {
    Expr total = 0;
    p.for_each_group([&](const Group& group, size_t first) { total = total + count(p, group, p.matrices[first]); });
    return total;
  }
};

class BlockGemm {
 public:
  BlockGemm(const Case& c, const Products& p, const Operands& operands, const Tiles& t)
      : k_(c, "gemm_blocks", t.consumers() * kWarpgroup + (is_large(p, t) ? kWarpgroup : 2 * kWarpSize)),
        p_(p),
        operands_(operands),
        t_(t),
        results_(c, p, operands.order(), operands.factors()),
        steps_(ceil_div(Expr(p.depth), kDepth)),
        boxes_(boxes_of(c, p)),
        grids_(k_, p.weight_types()),
        barrier_(k_, t.consumers() * kGroupWarps) {}

  void build() {
    if (t_.slabs == 1)
      results_.allow_splits({.tiles = t_.count(p_),
                             .tile_size = 2 * t_.slab_rows() * t_.tokens,
                             .most = steps_,
                             .blocks = Expr::named(kSmCountName)});
    make_maps();
    make_rings();
    k_.release_next();
    k_.prefetch_constants(p_.step);
    Roles{.consumers = t_.consumers(), .consumer_registers = is_large(p_, t_) ? 480 / t_.warpgroups : 0}.run(
        k_,
        [&](const Value& warp) {
          const auto is_const = [&](const Matrix& m) { return k_.facts().dense_storage(m.weight).value().is_const(); };
          const bool early = p_.experts == kAbsent && std::ranges::all_of(p_.matrices, is_const);
          if (!early) k_.await_previous();
          k_.when(warp == 0, [&] { with_work([&](const Work& work) { fetch_weights(work); }); });
          if (early) k_.await_previous();
          k_.when(warp == 1, [&] { with_work([&](const Work& work) { fetch_input(work); }); });
        },
        [&](const Value& warp) {
          k_.await_previous();
          with_work([&](const Work& work) { t_.teams == 1 ? consume(warp, work) : consume_in_teams(warp, work); });
        });
    k_.launch(t_.count(p_) * results_.splits());
    results_.reduce();
  }

 private:
  struct Slab {
    size_t matrix;
    int index;   ///< Among that matrix's.
    int offset;  ///< Of that matrix in a stage.
  };
  struct Work {
    size_t group;
    std::vector<Slab> slabs;
    int rows;  ///< Of each matrix.
    TokenTile tokens;
    Value row, split, first_step, end_step;
  };

  /// Needs the producers' registers.
  static bool is_large(const Products& p, const Tiles& t) {
    return t.teams == 1 && t.tokens * std::ssize(p.matrices) > 64;
  }
  int input_depth() const { return kChunk * t_.teams; }
  TileLayout input_layout() const { return {.rows = t_.tokens, .row_bytes = input_depth() * 2}; }
  Expr row_bytes(size_t m) const { return bytes_of(p_.matrices[m].type, {p_.depth}); }

  void make_maps() {
    input_source_ = operands_.input_source(k_, t_.tokens);
    p_.for_each_group([&](const Group& group, size_t first) {
      for (size_t m = first; m < first + group.anchors.size(); m++) {
        const Boxes& b = boxes_[m];
        const Storage storage = k_.facts().dense_storage(p_.matrices[m].weight).value();
        weight_sources_.push_back(
            TileSource::of(k_, storage.address, storage.is_const(),
                           {.element = TensorMap::kB32,
                            .axes = {{row_bytes(m) * b.period / 4, 0, b.pitch / 4},
                                     {Expr(p_.stack_size * p_.matrices[m].outputs) / b.period, row_bytes(m) * b.period,
                                      t_.slabs_of(group) * t_.slab_rows() / b.period}}}));
      }
    });
  }

  /// Both rings reach equally far ahead, since the activations queue behind the weights.
  void make_rings() {
    const Case& c = k_.facts();
    int weights = 0;
    p_.for_each_group([&](const Group& group, size_t first) {
      int bytes = 0;
      for (size_t m = first; m < first + group.anchors.size(); m++)
        bytes += boxes_[m].pitch * t_.slab_rows() * t_.slabs_of(group);
      weights = std::max(weights, bytes);
    });
    const int input = input_layout().bytes();
    const auto room = [&](int bytes) {
      return std::min(bytes, c.shared_limit()) - 2048 - StagedGrids::bytes(p_.weight_types());
    };
    const int wanted = room(c.choose("ring.kib", 227) << 10);
    const int bytes = wanted >= 2 * (weights + input) ? wanted : room(c.shared_limit());
    // With few tokens the launch is short, and a shallow ring leaves the memory to the loads that it waits for.
    const int64_t total = p_.weight_bytes(c);
    const int usual = t_.tokens > 64 ? 8 : total > kLargeWeights ? 4 : total > kTinyWeights || t_.tokens > 32 ? 3 : 2;
    const int stages =
        std::clamp(bytes / (weights + input * kDepth / input_depth()), 2, c.choose("gemm.stages", usual));
    const int in_flight = c.choose("ring.in_flight", t_.tokens > 64 || total > kLargeWeights ? stages
                                                     : total > kTinyWeights                  ? 2
                                                                                             : 1);
    const int input_stages = std::min((bytes - stages * weights) / input, stages * kDepth / input_depth());
    const int warps = t_.consumers() * kGroupWarps;
    input_.emplace(k_, Ring::Plan{.stages = input_stages, .stage_bytes = input, .consumer_warps = warps});
    weights_.emplace(
        k_, Ring::Plan{.stages = stages, .stage_bytes = weights, .in_flight = in_flight, .consumer_warps = warps});
    k_.function().resident_blocks = 1;
  }

  /// Each group has its own run of blocks. Neighbouring blocks share their weights.
  void with_work(const std::function<void(const Work&)>& body) {
    Expr before = 0;
    size_t number = 0;
    p_.for_each_group([&](const Group& group, size_t first) {
      const Value splits = k_.narrow(results_.splits());
      const Value tile = k_.block() / splits - k_.narrow(before);
      const Expr own = t_.count(p_, group, p_.matrices[first]);
      before = before + own;
      Work work{.group = number++, .rows = t_.slabs_of(group) * t_.slab_rows()};
      for (size_t m = first, offset = 0; m < first + group.anchors.size(); offset += work.rows * boxes_[m++].pitch)
        for (int s = 0; s < t_.slabs_of(group); s++) work.slabs.push_back({m, s, static_cast<int>(offset)});
      k_.when(p_.step.size() == 1 ? Value(true) : tile < k_.narrow(own), [&] {
        const Value across = k_.narrow(t_.across(p_));
        work.tokens = operands_.order().tile(k_, t_.tokens, tile % across);
        work.row = tile / across * work.rows;
        work.split = k_.block() % splits;
        std::tie(work.first_step, work.end_step) = results_.steps_of(k_, work.split, steps_);
        k_.when(work.tokens.live, [&] { body(work); });
      });
    });
  }

  /// Where a step of a residue starts in the map's row.
  Value start_of(size_t m, const Value& residue, const Value& step) {
    return residue * k_.narrow(row_bytes(m)) + step * boxes_[m].step_bytes;
  }

  void fetch_weights(const Work& work) {
    const bool once = t_.tokens <= 64 && !p_.grouped && k_.facts().choose("ring.evict_first", 1) == 1;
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

  void fetch_input(const Work& work) {
    const Value row = operands_.order().packed_row(k_, work.tokens.first);
    k_.sure_loop(work.first_step * kDepth, work.end_step * kDepth, input_depth(), [&](const Value& column) {
      const Ring::Stage stage = input_->claim();
      k_.when(k_.lane() == 0, [&] {
        const SharedTile tile{.address = stage.data, .layout = input_layout()};
        std::vector<TileCopy> copies;
        for (int i = 0; i < tile.layout.panels(); i++)
          copies.push_back({.source = input_source_, .at = {column + i * kPanelDepth, row}, .to = tile.panel(i)});
        input_->load(stage, copies);
      });
    });
  }

  /// The first of this lane's two rows within the tile. It depends on the period, which a group's matrices share.
  Value own_row(const Value& warp, const Slab& slab) {
    const int period = boxes_[slab.matrix].period;
    return (warp / 4 + slab.index * t_.warpgroups) * 64 + warp % 4 / (period / 2) * (8 * period) +
           k_.lane() / 4 * period + warp % (period / 2) * 2;
  }

  FragmentDecoder decoder(const Value& warp, const Slab& slab, const Value& stage, const Value& step) {
    const Boxes& b = boxes_[slab.matrix];
    const auto row = [&](int half) {
      const Value residue = warp % (b.period / 2) * 2 + half;
      const Value at = stage + slab.offset + residue * weight_sources_[slab.matrix].box_bytes +
                       own_row(warp, slab) / b.period * b.pitch;
      const Value skew = b.alignment < kUnit ? start_of(slab.matrix, residue, step) % kUnit : Value::u32(0);
      return Address{.space = Space::kShared, .value = at + skew, .alignment = b.alignment};
    };
    const Value valid =
        k_.facts().vector(p_.depth, kDepth) == kDepth ? Value::u32(kDepth) : k_.narrow(p_.depth) - step * kDepth;
    return {k_, grids_.blocks(p_.matrices[slab.matrix].type), operands_.type(), {row(0), row(1)}, valid};
  }

  /// Each chunk of weights is decoded while the tensor cores work on the last.
  void consume(const Value& warp, const Work& work) {
    TensorQueue queue(k_);
    std::vector<Accumulator> sums;
    for (size_t s = 0; s < work.slabs.size(); s++) sums.emplace_back(queue, operands_.type(), t_.tokens);
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
      const Value stage = weights_->acquire();
      std::vector<FragmentDecoder> decoders;
      for (const Slab& slab : work.slabs) decoders.push_back(decoder(warp, slab, stage, step));
      SharedTile input{.layout = input_layout()};
      for (int chunk = 0; chunk < kDepth; chunk += kChunk) {
        for (size_t s = 0; s < sums.size(); s++) {
          const Fragments a{pinned(k_, decoders[s].fragments(chunk, kChunk))};
          const bool last = s + 1 == sums.size() && chunk + kChunk == kDepth;
          if (last) weights_->fence_loads();
          if (s == 0) input.address = input_->acquire();
          sums[s].add(a, input);
          if (last) weights_->release();
          queue.await_all_but(1);
          if (s == 0) k_.when(chunk > 0 ? Value(true) : step != work.first_step, [&] { input_->release(); });
        }
      }
    });
    queue.await_all_but(0);
    write(warp, work, work.tokens.first, finished(sums));
  }

  static std::vector<const RegisterTile*> finished(std::vector<Accumulator>& sums) {
    std::vector<const RegisterTile*> done;
    for (Accumulator& slab : sums) done.push_back(&slab.wait());
    return done;
  }

  /// While one team decodes, the tensor cores work for the other.
  void consume_in_teams(const Value& warp, const Work& work) {
    const Value team = warp / (t_.warpgroups * kGroupWarps);
    const Value own_warp = warp % (t_.warpgroups * kGroupWarps);
    TensorQueue queue(k_);
    std::vector<Accumulator> sums;
    for (size_t s = 0; s < work.slabs.size(); s++) sums.emplace_back(queue, operands_.type(), t_.tokens);
    const auto multiply = [&](int chunk) {
      k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
        const Value stage = weights_->acquire();
        SharedTile input{.layout = input_layout()};
        for (size_t s = 0; s < sums.size(); s++) {
          const Fragments a{pinned(k_, decoder(own_warp, work.slabs[s], stage, step).fragments(chunk, kChunk))};
          if (s == 0) input.address = input_->acquire();
          sums[s].add(a, {.address = input.panel(chunk / kPanelDepth), .layout = input.layout});
          if (s + 1 == sums.size()) {
            weights_->fence_loads();
            weights_->release();
          }
          queue.await_all_but(0);
        }
        input_->release();
      });
    };
    k_.when(team == 0, [&] { multiply(0); }, [&] { multiply(kChunk); });
    const std::vector<RegisterTile> halves = add_teams(k_, team, barrier_, input_->memory(), finished(sums));
    std::vector<const RegisterTile*> done;
    for (const RegisterTile& half : halves) done.push_back(&half);
    write(own_warp, work, work.tokens.first + team * (t_.tokens / 2), done);
  }

  void write(const Value& warp, const Work& work, const Value& first_token,
             const std::vector<const RegisterTile*>& done) {
    const size_t each = work.rows / t_.slab_rows();
    std::vector<Piece> pieces;
    // Token by token, so that what the epilogue knows of a token is not kept in registers for a later slab.
    for (const Cell cell : done[0]->cells()) {
      for (size_t s = 0; s < each && cell.half == 0; s++) {
        Piece piece{.at = {first_token + quarter(k_) * 2 + cell.column, work.row + own_row(warp, work.slabs[s])}};
        for (size_t m = s; m < done.size(); m += each)
          piece.sums.push_back({(*done[m])[cell], (*done[m])[{.half = 1, .column = cell.column}]});
        pieces.push_back(piece);
      }
    }
    results_.put(k_, work.group, work.tokens, work.split, pieces);
  }

  Frame k_;
  const Products& p_;
  const Operands& operands_;
  Tiles t_;
  Results results_;
  Expr steps_;
  std::vector<Boxes> boxes_;
  StagedGrids grids_;
  ConsumerBarrier barrier_;
  TileSource input_source_;
  std::vector<TileSource> weight_sources_;
  std::optional<Ring> input_, weights_;
};

/// Three warpgroups have room for one matrix each.
bool has_single_products(const Products& p) { return p.matrices.size() == p.step.size(); }

void build(const Case& c, const Products& p) {
  const Operands operands(c, p, Operands::Rows::kMustFollow);
  const auto build_with = [&](const Case& variant, const Tiles& t) {
    if (variant.possible()) BlockGemm(variant, p, operands, t).build();
  };
  const auto tiles = [&](int tokens, int slabs = 1, int warpgroups = 2) {
    return Tiles{.order = &operands.order(),
                 .tokens = tokens,
                 .slabs = slabs,
                 .warpgroups = warpgroups,
                 .teams = tokens <= (has_single_products(p) ? 64 : 32) ? c.choose("gemm.teams", 1) : 1};
  };
  const auto [few, some, many] = by_token_count(c, p);
  build_with(few, tiles(c.bound(p.run) <= 16 && p.experts == kAbsent ? 16 : 32));
  build_with(some, tiles(64));
  std::vector<Tiles> sizes = {tiles(128)};
  std::vector<TileOption> options = {{sizes[0].count(p), 58}};
  for (const auto& [t, cost] : {std::pair{tiles(128, 1, 3), 80}, {tiles(128, 2), 100}}) {
    if (!has_single_products(p) && (t.slabs != 2 || t.count(p) == options[0].tiles)) continue;
    sizes.push_back(t);
    options.push_back({t.count(p), cost});
  }
  const std::vector<Case> cases = by_tile(many, options);
  for (size_t i = 0; i < sizes.size(); i++) build_with(cases[i], sizes[i]);
}

}  // namespace

Offer gemm_blocks(const Case& c, const Step& step) {
  const Products p(c, step);
  if (c.choose("wgmma", 1) == 0) return Offer::decline("wgmma=0 is pinned");
  if (!p.linear || !is_block(p.matrices[0].type)) return Offer::decline("it takes linear over block weights");
  if (std::optional<Offer> declined = decline_tensor_cores(c, p)) return *declined;
  if (std::optional<Offer> declined = decline_gaps(c, p)) return *declined;
  if (std::ranges::any_of(step, [](const Group& group) { return group.anchors.size() > 2; }))
    return Offer::decline("it takes up to two products for one result");

  Expr whole_periods = c.bound(p.depth) <= kLongestAxis / 16 ? 1 : at_most(p.depth, kLongestAxis / 16);
  const std::vector<Boxes> boxes = boxes_of(c, p);
  if (std::ranges::any_of(boxes, [](const Boxes& b) { return b.period > 8; }))
    return Offer::decline("a row of the weights may start on an odd byte");
  for (size_t m = 0; m < boxes.size(); m++)
    if (c.vector(p.matrices[m].outputs, boxes[m].period) < boxes[m].period)
      whole_periods = both(whole_periods, equal(Expr(p.matrices[m].outputs) % boxes[m].period, 0));
  return {.when = whole_periods,
          .build = [p](const Case& calls) { build(calls, p); },
          .why_not = "its copies take rows in runs of up to eight, and N is not a whole number of those"};
}

}  // namespace kgen
