// The GEMM over block weights on the 8-bit tensor cores, which on GeForce cards run four times as fast as f16 with f32
// sums. The weights are the left operand. Each warp decodes its own rows straight into fragments, and multiplies them
// with up to 64 tokens.
#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemm/int8_feed.h"
#include "compiler/schedules/gemm/results.h"
#include "compiler/tiles/tile_order.h"

namespace kgen {
namespace {

constexpr int kChunk = QuantisedInput::kChunk;

/// One group of products. All groups of a step share a launch, in which each has its own run of blocks.
struct Part {
  Part(const Case& c, const Group& group, const TokenOrder& tokens, const Int8Tiles& t)
      : p(c, {group}),
        layout(c, p, t),
        order{.down = tokens.tiles(t.tokens),
              .across = ceil_div(Expr(p.matrices[0].outputs), layout.rows()),
              .band = c.choose("gemm.band", 4)} {}

  Products p;
  Int8Layout layout;
  TileOrder order;
};

std::vector<Part> parts_of(const Case& c, const Products& p, const TokenOrder& tokens, const Int8Tiles& t) {
  std::vector<Part> parts;
  for (const Group& group : p.step) parts.emplace_back(c, group, tokens, t);
  return parts;
}

int buffer_bytes(const Case& c, const Products& p, const Int8Tiles& t) {
  int most = 0;
  for (const Group& group : p.step) most = std::max(most, Int8Layout(c, Products(c, {group}), t).bytes());
  return most;
}

int shared_bytes(const Case& c, const Products& p, const Int8Tiles& t) {
  return buffer_bytes(c, p, t) + StagedGrids::bytes(p.weight_types());
}

class Int8Gemm {
 public:
  Int8Gemm(const Case& c, const Products& p, const TokenOrder& tokens, const QuantisedInput& input, const Int8Tiles& t)
      : k_(c, "gemm_int8", t.threads()),
        p_(p),
        tokens_(tokens),
        input_(input),
        t_(t),
        parts_(parts_of(c, p, tokens, t)),
        results_(c, p, tokens, input.factors()),
        memory_(k_.shared(buffer_bytes(c, p, t))),
        grids_(k_, p.weight_types()) {}

  void build() {
    constexpr int kLargestStep = 256;
    const Case& c = k_.facts();
    Expr tiles = 0;
    for (const Part& part : parts_) tiles = tiles + part.order.count();
    const int resident = t_.token_warps == 1 ? 2 : 1;
    results_.allow_splits({.tiles = tiles,
                           .tile_size = 2 * Int8Tiles::kSlabRows * t_.tokens,
                           .most = Expr(p_.depth) / kLargestStep / 2,
                           .blocks = Expr::named(kSmCountName) * c.choose("gemm.blocks", resident)});
    k_.function().resident_blocks = resident;
    k_.await_previous();
    Expr before = 0;
    for (size_t group = 0; group < parts_.size(); group++) {
      const Value tile = k_.block() / k_.narrow(results_.splits()) - k_.narrow(before);
      const Expr own = parts_[group].order.count();
      k_.when(parts_.size() == 1 ? Value(true) : tile < k_.narrow(own), [&] { work_on(group, tile); });
      before = before + own;
    }
    k_.launch(tiles * results_.splits());
    results_.reduce();
  }

 private:
  void work_on(size_t group, const Value& tile) {
    const Part& part = parts_[group];
    const Index place = part.order.place(k_, tile);
    const TokenTile tokens = tokens_.tile(k_, t_.tokens, place.row);
    const Value column = place.column * part.layout.rows();
    const Value split = k_.block() % k_.narrow(results_.splits());
    k_.when(tokens.live, [&] {
      const Int8Feed feed(k_, part.p, part.layout, input_, tokens_, tokens, column, memory_);
      const auto [first, end] = results_.steps_of(k_, split, ceil_div(Expr(p_.depth), part.layout.step));
      const std::vector<RegisterTile> sums = sum(feed, part.layout, first, end);
      k_.mark_epilogue();
      results_.put(k_, group, tokens, split, pieces_of(part, {tokens.first, column}, sums));
    });
  }

  std::vector<RegisterTile> sum(const Int8Feed& feed, const Int8Layout& layout, const Value& first, const Value& end) {
    const int chunks = layout.step / kChunk;
    const bool doubled = t_.buffers == 2;
    std::vector<RegisterTile> sums;
    for (size_t s = 0; s < layout.slabs.size(); s++) sums.emplace_back(k_, t_.tokens / t_.token_warps);
    const bool asynchronous = k_.facts().has(Feature::kAsyncCopy);
    Stager stager(k_, asynchronous);
    const auto fetch_next = [&](const Value& step, int chunk) {
      const int next = chunk + layout.input_chunks;
      feed.fetch_input(stager, step * chunks + next, next < chunks ? Value(true) : step + 1 < end);
      stager.commit();
      if (doubled ? chunk > 0 : next < chunks) return;
      feed.fetch_weights(stager, step + 1, step + 1 < end);
      stager.commit();
    };
    const Values start = starting_sums(k_);
    feed.fetch_input(stager, first * chunks, true);
    feed.fetch_weights(stager, first, true);
    stager.commit();
    stager.land();
    k_.sure_loop(first, end, 1, [&](const Value& step) {
      for (int chunk = 0; chunk < chunks; chunk += layout.input_chunks) {
        // With two buffers, the next step's weights may stay on their way until that step.
        stager.await_all_but(doubled && chunk > 0 ? 1 : 0);
        k_.run("barrier");
        const bool overlaps = doubled || !asynchronous;
        // A warp stands still until its copies are accepted, so the two that share a scheduler start theirs apart.
        const bool staggers = doubled && t_.token_warps == 2;
        const auto at_half = [&](const Value& half) {
          if (staggers) k_.when(half == k_.warp() / Int8Tiles::kRowWarps, [&] { fetch_next(step, chunk); });
        };
        if (overlaps && !staggers) fetch_next(step, chunk);
        for (int i = chunk; i < chunk + layout.input_chunks; i++)
          add_chunk(k_, start, feed.weights(grids_, step), feed.tokens(step, i), sums, at_half);
        if (!doubled) k_.run("barrier");
        if (!overlaps) fetch_next(step, chunk);
        stager.land();
      }
    });
    return sums;
  }

  std::vector<Piece> pieces_of(const Part& part, const Index& corner, const std::vector<RegisterTile>& sums) {
    const int tokens = sums[0].columns();
    const Value token = corner.row + k_.warp() / Int8Tiles::kRowWarps * tokens + quarter(k_) * 2;
    const Value column = corner.column + k_.warp() % Int8Tiles::kRowWarps * kWarpRows + k_.lane() / 4 * 2;
    std::vector<Piece> pieces;
    for (const Cell cell : sums[0].cells()) {
      if (cell.half == 1) continue;
      for (size_t s = 0; s < sums.size(); s++) {
        if (s % part.p.matrices.size() == 0)
          pieces.push_back({.at = {token + cell.column, column + part.layout.slabs[s].first_row}});
        pieces.back().sums.push_back({sums[s][cell], sums[s][{.half = 1, .column = cell.column}]});
      }
    }
    return pieces;
  }

  Frame k_;
  const Products& p_;
  const TokenOrder& tokens_;
  const QuantisedInput& input_;
  Int8Tiles t_;
  std::vector<Part> parts_;
  Results results_;
  int memory_;
  StagedGrids grids_;
};

/// The largest tile of up to `tokens` tokens that fits, with two buffers if it can have them.
std::optional<Int8Tiles> fitting_tiles(const Case& c, const Products& p, int tokens) {
  for (; tokens >= 32; tokens /= 2) {
    for (int buffers = c.has(Feature::kAsyncCopy) ? c.choose("gemm.buffers", 2) : 1; buffers > 0; buffers--) {
      // Where the next step waits in registers, more threads each hold less of it.
      const int token_warps = tokens > (c.has(Feature::kAsyncCopy) ? 64 : 32) ? 2 : 1;
      const Int8Tiles t{.tokens = tokens, .token_warps = token_warps, .buffers = buffers};
      if (shared_bytes(c, p, t) <= c.shared_limit()) return t;
    }
  }
  return std::nullopt;
}

void build(const Case& c, const Products& p) {
  constexpr std::array kTokens = {32, 64, 128};
  const TokenOrder order(c, p);
  const QuantisedInput input(c, p, order);
  const auto build_with = [&](const Case& calls, int tokens) {
    if (calls.possible()) Int8Gemm(calls, p, order, input, fitting_tiles(calls, p, tokens).value()).build();
  };
  const auto needed = [&](const Case& roomy) {
    int most = 0;
    for (const int tokens : kTokens) most = std::max(most, shared_bytes(c, p, fitting_tiles(roomy, p, tokens).value()));
    return most;
  };
  c.for_each_memory(needed, [&](const Case& calls) {
    // Few cards have less than their target, so one size serves them.
    const int pinned = calls.has_whole_memory() ? c.choose("gemm.tile", -1) : 1;
    if (pinned >= 0) {
      build_with(calls, kTokens[pinned]);
      return;
    }
    const std::array<Case, 3> cases = by_token_count(calls, p);
    for (size_t i = 0; i < cases.size(); i++) build_with(cases[i], kTokens[i]);
  });
}

}  // namespace

Offer gemm_int8(const Case& c, const Step& step) {
  const Products p(c, step);
  if (c.choose("int8", 1) == 0) return Offer::decline("int8=0 is pinned");
  if (std::optional<Offer> declined = decline_rounded_input(c, p)) return *declined;
  if (std::ranges::any_of(step, [](const Group& group) { return group.anchors.size() > 2; }))
    return Offer::decline("it takes up to two products for one result");
  if (!fitting_tiles(c, p, 32)) return Offer::decline("it does not fit in shared memory");

  Expr takes = c.bound(p.depth) <= kLongestAxis / 16 ? 1 : at_most(p.depth, kLongestAxis / 16);
  for (const Matrix& m : p.matrices)
    if (p.row_alignment(c, m) < kUnit)
      takes = both(takes, equal(bytes_of(m.type, {p.stack_size, m.height, p.depth}) % kUnit, 0));
  return {.when = takes,
          .build = [p](const Case& calls) { build(calls, p); },
          .why_not = "its copies take 16 bytes, and the weights do not end on those"};
}

}  // namespace kgen
