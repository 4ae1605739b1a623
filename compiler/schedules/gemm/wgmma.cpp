// The dense GEMM by wgmma. Blocks are persistent: a producer streams tiles of both operands through a ring, and runs
// ahead into the next output tile while the consumer warpgroups finish the last. Two blocks of a cluster take
// neighbouring rows, and each fetches half of their weights for both.
#include <bit>

#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemm/panel_writer.h"
#include "compiler/schedules/gemm/row_gather.h"
#include "compiler/tiles/tiles.h"

namespace kgen {
namespace {

constexpr int kSlab = 64;  // Rows of one wgmma.

struct Tiles {
  int warpgroups;
  int slabs;    ///< Of a warpgroup.
  int columns;  ///< Of each matrix.
  int cluster;
  bool splits;

  int rows() const { return warpgroups * slabs * kSlab; }
  Expr down(const Operands& operands) const { return operands.order().tiles(rows() * cluster); }
  Expr across(const Products& p) const { return ceil_div(Expr(p.matrices[0].outputs), columns); }
};

TensorMap::Element map_element(DType type) {
  return type == DType::kF32 ? TensorMap::kTf32 : info(type).bytes == 2 ? TensorMap::kB16 : TensorMap::kB8;
}

class WgmmaGemm {
 public:
  WgmmaGemm(const Case& c, const Products& p, const Operands& operands, const Tiles& t)
      : k_(c, "gemm_wgmma", (t.warpgroups + 1) * kWarpgroup),
        p_(p),
        operands_(operands),
        t_(t),
        results_(c, p, operands),
        depth_(kPanel / info(operands.type()).bytes),
        columns_(t.columns * static_cast<int>(p.matrices.size())),
        transposed_(operands.weights(p.matrices[0]).transposed),
        piece_(transposed_              ? depth_
               : p.matrices.size() == 1 ? t.columns / t.cluster
                                        : t.columns),
        steps_(ceil_div(Expr(p.depth), depth_)),
        tiles_(t.down(operands) * t.across(p)) {}

  void build() {
    const Case& c = k_.facts();
    const Expr sms = Expr::named(kSmCountName);
    if (t_.splits) results_.allow_splits(tiles_, t_.rows() * columns_, steps_ / 4, sms);
    k_.function().cluster = t_.cluster;
    k_.function().resident_blocks = 1;
    make_maps();
    if (!t_.splits && PanelWriter::suits(c, p_) && c.choose("gemm.store", 1) == 1)
      panels_.emplace(k_, p_, operands_.order(), results_, t_.warpgroups * 4);
    const int stage_bytes = (t_.rows() + columns_) * kPanel;
    stages_ = std::min((c.shared_limit() - k_.function().entry.shared_bytes - Ring::kOverheadBytes) / stage_bytes,
                       c.choose("gemm.stages", 8));
    Ring ring(k_, {.stages = stages_,
                   .stage_bytes = stage_bytes,
                   .in_flight = stages_,
                   .copiers = operands_.gathers() ? 1 + RowGather::kWarps : 1,
                   .consumer_warps = t_.warpgroups * 4,
                   .cluster = t_.cluster});
    k_.release_next();
    k_.await_previous();
    const Value warp = uniform_warp(k_);
    split_roles(
        k_, warp, t_.warpgroups,
        t_.warpgroups == 1    ? 0
        : operands_.gathers() ? 224
                              : 232,
        [&] {
          k_.when(operands_.gathers() ? Value(true) : warp == t_.warpgroups * 4,
                  [&] { for_each_tile([&](const Work& work) { produce(ring, work); }); });
        },
        [&] {
          for_each_tile([&](const Work& work) {
            k_.when(has_rows(warp, work), [&] { consume(ring, warp, work); }, [&] { pass_on(ring, work); });
          });
          if (panels_) panels_->finish();
        });
    // No block may end while the other can still free its stages.
    if (t_.cluster > 1) k_.run("barrier.cluster.arrive"), k_.run("barrier.cluster.wait");
    k_.launch(min(tiles_ * results_.splits(), max(sms / t_.cluster, 1)) * t_.cluster);
    results_.reduce();
  }

 private:
  struct Work {
    TokenTile tokens;
    Value column, split;
    Value first_step, end_step;
  };

  const Dim& outputs() const { return p_.matrices[0].outputs; }
  Value rank() { return k_.block() % t_.cluster; }

  void make_maps() {
    const TensorMap::Element element = map_element(operands_.type());
    const PlainMatrix& x = operands_.input();
    if (!operands_.gathers())
      input_map_ = map_of(k_, x, element, {{p_.depth, 0, depth_}, {operands_.input_rows(), x.pitch, t_.rows()}});
    for (const Matrix& matrix : p_.matrices) {
      const PlainMatrix& w = operands_.weights(matrix);
      weight_maps_.push_back(map_of(
          k_, w, element,
          {{transposed_ ? outputs() : p_.depth, 0, depth_}, {transposed_ ? p_.depth : outputs(), w.pitch, piece_}},
          p_.grouped ? Expr(p_.stack_size) : 0));
    }
  }

  /// Goes down a band of tiles before it moves across, so that the blocks at work share few rows and columns.
  void for_each_tile(const std::function<void(const Work&)>& body) {
    const int most = std::max(k_.facts().choose("gemm.band", 16) / t_.cluster, 1);
    // Tiles that meet different matrices of a stack share nothing. Experts do not end with the bands, though, and each
    // that a band's edge divides is read twice, unless a wave spans the whole width.
    const Expr of_a_matrix = p_.grouped ? Expr(p_.tokens) / p_.stack_size / t_.rows() : most;
    const Value band = k_.narrow(min(max(of_a_matrix, operands_.order().is_sorted() ? t_.across(p_) : 1), most));
    k_.loop(k_.block() / t_.cluster, k_.narrow(tiles_ * results_.splits()), k_.blocks() / t_.cluster,
            [&](const Value& item) {
              const Value tile = item / k_.narrow(results_.splits());
              const Value split = item % k_.narrow(results_.splits());
              const Value in_band = k_.narrow(t_.across(p_)) * band;
              const Value top = tile / in_band * band;
              const Value height = min(k_.narrow(t_.down(operands_)) - top, band);
              const auto [first, end] = results_.steps_of(k_, split, steps_);
              const Work work{.tokens = operands_.order().tile(k_, t_.rows(),
                                                               (top + tile % in_band % height) * t_.cluster + rank()),
                              .column = tile % in_band / height * t_.columns,
                              .split = split,
                              .first_step = first,
                              .end_step = end};
              k_.when(work.tokens.live, [&] { body(work); });
            });
  }

  /// One thread starts the tile copies of a step.
  void copy_tiles(const Ring::Stage& stage, const Work& work, const Value& step, const Value& row) {
    k_.run("mbarrier.expect", {stage.barrier, ((operands_.gathers() ? 0 : t_.rows()) + columns_) * kPanel});
    if (!operands_.gathers()) k_.run("copy.tile", {stage.data, input_map_, step * depth_, row, stage.barrier});
    for (int first = 0; first < columns_; first += piece_) {
      const Value column = work.column + first % t_.columns;
      Values operands = {stage.data + (t_.rows() + first) * kPanel, weight_maps_[first / t_.columns],
                         transposed_ ? column : step * depth_, transposed_ ? step * depth_ : column};
      if (p_.grouped) operands.push_back(work.tokens.pick.matrix.to(Type::kU32));
      operands.push_back(stage.barrier);
      if (t_.cluster > 1) operands.emplace_back((1 << t_.cluster) - 1);
      k_.when(rank() == first / piece_ % t_.cluster,
              [&] { k_.run(t_.cluster > 1 ? "copy.tile.multicast" : "copy.tile", operands); });
    }
  }

  void produce(Ring& ring, const Work& work) {
    const Value row = operands_.input_row(k_, work.tokens.first);
    std::optional<RowGather> gather;
    if (operands_.gathers()) gather.emplace(k_, operands_, work.tokens, t_.rows(), stages_);
    const Value number = gather ? k_.thread() % kWarpgroup : k_.lane();
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
      const Ring::Stage stage = ring.claim();
      k_.when(number == 0, [&] { copy_tiles(stage, work, step, row); });
      if (gather) gather->fill(stage, step);
    });
    if (gather) gather->finish();
    if (t_.splits) return;
    k_.when(gather ? number < kWarpSize : Value(true),
            [&] { results_.prefetch(k_, 0, work.tokens, t_.rows(), work.column, t_.columns); });
  }

  void multiply(Accumulator& sums, const Value& stage, const Value& slab, bool keep) {
    const Descriptor a(k_, stage + slab * (kSlab * kPanel));
    const Descriptor b(k_, stage + t_.rows() * kPanel, depth_ * kPanel);
    for (int i = 0; i < 4; i++)
      sums.add({a.plus(i * 32)}, b.plus(i * (transposed_ ? 16 * kPanel : 32)), keep || i > 0, transposed_);
  }

  /// A stage is freed once the next one's products have been issued.
  std::vector<Values> sum_in_place(Ring& ring, const Value& first_slab, const Work& work) {
    std::vector<Accumulator> sums;
    for (int s = 0; s < t_.slabs; s++) sums.emplace_back(k_, operands_.type(), columns_);
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
      const Value stage = ring.acquire();
      k_.run("wgmma.fence");
      for (int s = 0; s < t_.slabs; s++) multiply(sums[s], stage, first_slab + s, true);
      k_.run("wgmma.commit");
      k_.run("wgmma.wait", {1});
      k_.when(step != work.first_step, [&] { ring.release(); });
    });
    k_.run("wgmma.wait", {0});
    ring.release();
    std::vector<Values> all;
    for (Accumulator& slab : sums) all.push_back(read_all(slab.settle()));
    return all;
  }

  /// The tensor cores keep only some 14 bits of a sum of fp8 products, so each stage's sums move on into f32.
  std::vector<Values> sum_by_stages(Ring& ring, const Value& first_slab, const Work& work) {
    std::vector<Vars> sums;
    for (int s = 0; s < t_.slabs; s++) sums.push_back(k_.variables(columns_ / 2, Value::f32(0)));
    Accumulator recent(k_, operands_.type(), columns_);
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value&) {
      const Value stage = ring.acquire();
      for (int s = 0; s < t_.slabs; s++) {
        recent.settle();
        k_.run("wgmma.fence");
        multiply(recent, stage, first_slab + s, false);
        k_.run("wgmma.commit");
        k_.run("wgmma.wait", {0});
        if (s + 1 == t_.slabs) ring.release();
        const Vars& more = recent.settle();
        for (size_t i = 0; i < more.size(); i++) sums[s][i] = k_.op("pin", {sums[s][i] + more[i]});
      }
    });
    std::vector<Values> all(sums.size());
    std::ranges::transform(sums, all.begin(), read_all);
    return all;
  }

  /// The last tile of an expert is often so short that a warpgroup has nothing to multiply.
  Value has_rows(const Value& warp, const Work& work) {
    if (!operands_.order().is_sorted() || t_.warpgroups == 1) return true;
    return k_.op("vote.any", {work.tokens.first + warp / 4 * (t_.slabs * kSlab) < work.tokens.end});
  }

  void pass_on(Ring& ring, const Work& work) {
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value&) {
      ring.acquire();
      ring.release();
    });
  }

  void consume(Ring& ring, const Value& warp, const Work& work) {
    const Value first_slab = warp / 4 * t_.slabs;
    const std::vector<Values> sums = operands_.type() == DType::kF8e4m3 ? sum_by_stages(ring, first_slab, work)
                                                                        : sum_in_place(ring, first_slab, work);
    for (int s = 0; s < t_.slabs; s++) {
      const Index corner{work.tokens.first + (first_slab + s) * kSlab + warp % 4 * PanelWriter::kWarpRows, work.column};
      std::vector<Piece> pieces;
      for (int i = 0; i < t_.columns / 2; i += 2) {
        Piece& piece = pieces.emplace_back(
            Piece{{corner.row + fragment_row(k_, i / 2 % 2), corner.column + quarter(k_) * 2 + i / 4 * 8}});
        for (int first = 0; first < columns_; first += t_.columns)
          piece.sums.push_back(part(sums[s], first / 2 + i, 2));
      }
      if (panels_) {
        panels_->write(warp, work.tokens, corner, pieces);
      } else {
        results_.put(k_, 0, work.tokens, work.split, pieces);
      }
    }
  }

  Frame k_;
  const Products& p_;
  const Operands& operands_;
  Tiles t_;
  Results results_;
  int depth_;    ///< Of a stage.
  int columns_;  ///< Of all matrices together.
  bool transposed_;
  int piece_;  ///< Columns of weights in one copy.
  int stages_ = 0;
  Expr steps_, tiles_;
  Value input_map_;
  Values weight_maps_;
  std::optional<PanelWriter> panels_;
};

struct CostedTiles {
  Tiles tiles;
  int cost;
};

/// With fixed sizes, a tile that is a little narrower than the largest may fill its last wave better.
CostedTiles best_width(const Case& c, const Products& p, const Operands& operands, const CostedTiles& largest) {
  const Tiles& t = largest.tiles;
  if (c.choose("gemm.tile", -1) >= 0 || p.matrices.size() > 2 || info(operands.type()).bytes != 2 ||
      operands.weights(p.matrices[0]).transposed || operands.order().is_sorted())
    return largest;
  const auto time = [&](const CostedTiles& option) {
    const Expr tiles = option.tiles.down(operands) * option.tiles.across(p) * t.cluster;
    return (ceil_div(tiles, kTypicalSms) * option.cost).number().value_or(0);
  };
  CostedTiles best = largest;
  for (const auto& [eighths, cost] : {std::pair{7, 91}, std::pair{6, 80}}) {
    CostedTiles option{.tiles = t, .cost = cost};
    option.tiles.columns = t.columns / 8 * eighths;
    if (time(option) < time(best)) best = option;
  }
  return best;
}

void build(const Case& c, const Products& p, const Operands& operands) {
  const auto count = static_cast<int>(std::bit_ceil(p.matrices.size()));
  const auto columns = [&](int total) { return std::max(total / count, kSlab); };
  // Clusters start later, which a launch of a few waves feels more than the traffic that they save.
  constexpr int64_t kManyOutputs = int64_t{1} << 24;
  // Neighbouring tiles of a grouped product may not share their weights.
  const int cluster =
      p.grouped ? 1 : c.choose("gemm.cluster", c.bound(p.tokens * p.matrices[0].outputs) >= kManyOutputs ? 2 : 1);
  const int small_cluster = p.grouped ? 1 : c.choose("gemm.cluster", 1);
  std::vector<Tiles> sizes = {{1, 1, columns(128), small_cluster, false},
                              {2, 1, columns(128), small_cluster, false},
                              {2, 1, columns(256), cluster, false}};
  // Summing by stages takes half of the registers. Sorted tokens have no tiles of four slabs.
  const int fp8_slabs = count > 2 || operands.order().is_sorted() ? 1 : 2;
  if (operands.type() == DType::kF8e4m3) sizes[2] = {2, fp8_slabs, columns(128), cluster, false};
  const CostedTiles large = best_width(c, p, operands, {.tiles = sizes[2], .cost = 100});
  sizes[2] = large.tiles;
  const std::array costs = {35, 58, large.cost};
  std::vector<TileOption> options;
  for (size_t i = 0; i < sizes.size(); i++)
    options.push_back({sizes[i].down(operands) * sizes[i].across(p) * sizes[i].cluster, costs[i]});
  const Tiles split{1, 1, columns(128), 1, true};
  const int pinned_splits = c.choose("gemm.splits", 0);
  const Expr few =
      p.grouped           ? 0
      : pinned_splits > 1 ? 1
      : c.choose("gemm.tile", -1) >= 0
          ? 0
          : either(at_most(p.tokens, kSlab), at_most(split.down(operands) * split.across(p), kTypicalSms / 2));
  std::vector<Case> cases = by_tile(c.where(negation(few)), options);
  cases.push_back(c.where(few));
  sizes.push_back(split);
  for (size_t i = 0; i < sizes.size(); i++)
    for (const Case& variant : cases[i].by_alignment({p.matrices[0].outputs}))
      if (variant.possible()) WgmmaGemm(variant, p, operands, sizes[i]).build();
}

/// Where wide experts meet few tokens each, the weights' arrival sets the pace, and tile copies keep more in flight.
bool prefers_sorted_copy(const Case& c, const Products& p) {
  constexpr int64_t kWide = 2048;
  constexpr int64_t kFewTokens = 192;
  return c.bound(p.matrices[0].outputs) > kWide && c.bound(p.tokens) / kFewTokens < c.bound(p.stack_size);
}

}  // namespace

Offer gemm_wgmma(const Case& c, const Step& step) {
  const Products p(c, step);
  if (c.choose("wgmma", 1) == 0) return Offer::decline("wgmma=0 is pinned");
  if (p.linear && is_block(p.matrices[0].type)) return Offer::decline("it takes dense weights");
  const bool gathers = p.experts != kAbsent && c.choose("gemm.gather", prefers_sorted_copy(c, p) ? 0 : 1) == 1;
  return decline_tensor_cores(c, p).value_or(
      offer_tensor_cores(p, build, gathers ? Operands::Rows::kMayGather : Operands::Rows::kMustFollow));
}

}  // namespace kgen
