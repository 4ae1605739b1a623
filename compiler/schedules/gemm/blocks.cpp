// The GEMM over block weights by wgmma. Only its A operand can come from registers, so this is the transposed product:
// warpgroups decode rows of weights straight into A fragments, and the tokens are the columns of B.
#include "compiler/schedules/gemm/block_feed.h"
#include "compiler/schedules/gemm/results.h"
#include "compiler/tiles/team_sums.h"

namespace kgen {
namespace {

constexpr int kStep = BlockTiles::kStep;
constexpr int kChunk = BlockTiles::kChunk;

/// Whether the consumers need the producers' registers.
bool is_large(const Products& p, const BlockTiles& t) { return t.teams == 1 && t.tokens * std::ssize(p.matrices) > 64; }

class BlockGemm {
 public:
  BlockGemm(const Case& c, const Products& p, const Operands& operands, const BlockTiles& t)
      : k_(c, "gemm_blocks", t.consumers() * kWarpgroup + (is_large(p, t) ? kWarpgroup : 2 * kWarpSize)),
        p_(p),
        type_(operands.type()),
        t_(t),
        results_(c, p, operands.order(), operands.factors()),
        steps_(ceil_div(Expr(p.depth), kStep)),
        team_sums_(k_, t.teams, t.cluster, t.tokens),
        feed_(k_, p, operands, t) {}

  void build() {
    if (t_.splits)
      results_.allow_splits({.tiles = t_.count(p_),
                             .tile_size = 2 * t_.slab_rows() * t_.tokens,
                             .most = steps_,
                             .blocks = Expr::named(kSmCountName)});
    k_.function().resident_blocks = 1;
    k_.function().cluster = t_.cluster;
    k_.release_next();
    k_.prefetch_constants(p_.step);
    const Roles roles{.consumers = t_.consumers(), .consumer_registers = is_large(p_, t_) ? 480 / t_.warpgroups : 0};
    roles.run(k_, [&](const Value& warp) { produce(warp); }, [&](const Value& warp) { consume(warp); });
    k_.launch(t_.order->is_sorted() ? min(t_.count(p_), Expr::named(kSmCountName)) : t_.count(p_) * parts());
    results_.reduce();
  }

 private:
  Expr parts() const { return results_.splits() * t_.cluster; }

  /// With experts a block takes one tile after another, so that its rings are full again when it has written the last
  /// one's results. The spare tiles of tokens come last.
  void with_sorted_work(const std::function<void(const BlockWork&)>& body) {
    size_t number = 0;
    p_.for_each_group([&](const Group& group, size_t first) {
      BlockWork work{
          .group = number++, .slabs = feed_.slabs_of(group, first), .rows = t_.slabs_of(group) * t_.slab_rows()};
      const Value down = k_.narrow(ceil_div(Expr(p_.matrices[first].outputs), work.rows));
      work.split = work.first_step = Value::u32(0);
      work.end_step = k_.narrow(steps_);
      k_.loop(k_.block(), k_.narrow(t_.count(p_, group, p_.matrices[first])), k_.blocks(), [&](const Value& tile) {
        work.tokens = t_.order->tile(k_, t_.tokens, tile / down);
        work.row = tile % down * work.rows;
        k_.break_if(!work.tokens.live);
        body(work);
      });
    });
  }

  /// Each group has its own run of blocks. Neighbouring blocks share their weights.
  void with_work(const std::function<void(const BlockWork&)>& body) {
    if (t_.order->is_sorted()) {
      with_sorted_work(body);
      return;
    }
    Expr before = 0;
    size_t number = 0;
    p_.for_each_group([&](const Group& group, size_t first) {
      const Value tile = k_.block() / k_.narrow(parts()) - k_.narrow(before);
      const Expr own = t_.count(p_, group, p_.matrices[first]);
      before = before + own;
      BlockWork work{
          .group = number++, .slabs = feed_.slabs_of(group, first), .rows = t_.slabs_of(group) * t_.slab_rows()};
      k_.when(p_.step.size() == 1 ? Value(true) : tile < k_.narrow(own), [&] {
        const Value across = k_.narrow(t_.across(p_));
        work.tokens = t_.order->tile(k_, t_.tokens, tile % across);
        work.row = tile / across * work.rows;
        work.split = k_.block() % k_.narrow(parts());
        std::tie(work.first_step, work.end_step) = steps_of_part(k_, work.split, parts(), steps_);
        k_.when(work.tokens.live, [&] { body(work); });
      });
    });
  }

  void produce(const Value& warp) {
    const auto is_const = [&](const Matrix& m) { return k_.facts().dense_storage(m.weight).value().is_const(); };
    const bool early = p_.experts == kAbsent && std::ranges::all_of(p_.matrices, is_const);
    if (!early) k_.await_previous();
    k_.when(warp == 0, [&] { with_work([&](const BlockWork& work) { feed_.fetch_weights(work); }); });
    if (early) k_.await_previous();
    k_.when(warp == 1, [&] { with_work([&](const BlockWork& work) { feed_.fetch_input(work); }); });
    team_sums_.stand_by();
  }

  void consume(const Value& warp) {
    k_.await_previous();
    with_work([&](const BlockWork& work) { t_.teams == 1 ? sum(warp, work) : sum_in_teams(warp, work); });
  }

  /// Each chunk of weights is decoded while the tensor cores work on the last.
  void sum(const Value& warp, const BlockWork& work) {
    TensorQueue queue(k_);
    std::vector<Accumulator> sums;
    for (size_t s = 0; s < work.slabs.size(); s++) sums.emplace_back(queue, type_, t_.tokens);
    k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
      const Value stage = feed_.weights().acquire();
      std::vector<FragmentDecoder> decoders;
      for (const BlockWork::Slab& slab : work.slabs) decoders.push_back(feed_.decoder(warp, slab, stage, step));
      SharedTile input;
      for (int chunk = 0; chunk < kStep; chunk += kChunk) {
        for (size_t s = 0; s < sums.size(); s++) {
          const Fragments a{pinned(k_, decoders[s].fragments(chunk, kChunk))};
          const bool last = s + 1 == sums.size() && chunk + kChunk == kStep;
          if (last) feed_.weights().fence_loads();
          if (s == 0) input = feed_.acquire_input();
          sums[s].add(a, input);
          if (last) feed_.weights().release();
          queue.await_all_but(1);
          if (s == 0) k_.when(chunk > 0 ? Value(true) : step != work.first_step, [&] { feed_.release_input(); });
        }
      }
    });
    queue.await_all_but(0);
    if (t_.order->is_sorted()) feed_.release_input();
    std::vector<const RegisterTile*> done;
    for (Accumulator& slab : sums) done.push_back(&slab.wait());
    write(warp, work, work.tokens.first, done);
  }

  /// While one team decodes, the tensor cores work for the other.
  void sum_in_teams(const Value& warp, const BlockWork& work) {
    const Value own_warp = warp % kGroupWarps;
    TensorQueue queue(k_);
    Accumulator sums(queue, type_, t_.tokens);
    const auto multiply = [&](int chunk) {
      k_.sure_loop(work.first_step, work.end_step, 1, [&](const Value& step) {
        FragmentDecoder weights = feed_.decoder(own_warp, work.slabs[0], feed_.weights().acquire(), step);
        const Fragments a{pinned(k_, weights.fragments(chunk, kChunk))};
        const SharedTile input = feed_.acquire_input();
        sums.add(a, {.address = input.panel(chunk * 2 / kPanel), .layout = input.layout});
        feed_.weights().fence_loads();
        feed_.weights().release();
        queue.await_all_but(0);
        feed_.release_input();
      });
    };
    k_.when(warp < kGroupWarps, [&] { multiply(0); }, [&] { multiply(kChunk); });
    const RegisterTile totals = team_sums_.add(sums.wait());
    write(own_warp, work, work.tokens.first + team_sums_.first_column(), {&totals});
  }

  void write(const Value& warp, const BlockWork& work, const Value& first_token,
             const std::vector<const RegisterTile*>& sums) {
    k_.mark_epilogue();
    const size_t each = work.rows / t_.slab_rows();
    std::vector<Piece> pieces;
    // Token by token, so that what the epilogue knows of a token is not kept in registers for a later slab.
    for (const Cell cell : sums[0]->cells()) {
      for (size_t s = 0; s < each && cell.half == 0; s++) {
        Piece piece{.at = {first_token + quarter(k_) * 2 + cell.column, work.row + feed_.own_row(warp, work.slabs[s])}};
        for (size_t m = s; m < sums.size(); m += each)
          piece.sums.push_back({(*sums[m])[cell], (*sums[m])[{.half = 1, .column = cell.column}]});
        pieces.push_back(piece);
      }
    }
    results_.put(k_, work.group, work.tokens, work.split, pieces);
  }

  Frame k_;
  const Products& p_;
  DType type_;
  BlockTiles t_;
  Results results_;
  Expr steps_;
  TeamSums team_sums_;
  BlockFeed feed_;
};

}  // namespace

void build_block_gemm(const Case& c, const Products& p, const Operands& operands, const BlockTiles& t) {
  BlockGemm(c, p, operands, t).build();
}

}  // namespace kgen
