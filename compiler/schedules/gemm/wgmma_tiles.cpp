#include "compiler/schedules/gemm/wgmma_tiles.h"

#include <bit>
#include <cmath>

#include "compiler/schedules/gemm/gemm.h"

namespace kgen {
namespace {

constexpr int kWidest = 256;

/// At 2,048 tokens on an H100, decoding the weights first takes as long as it saves.
int fewest_unpacked_tokens(const Case& c) { return c.choose("gemm.unpack_from", 3072); }

struct WgmmaVariant {
  Case calls;
  WgmmaTiles tiles;
};

int matrix_count(const Products& p) { return static_cast<int>(p.matrices.size()); }

/// For one of the three usual tiles, which the matrices share.
int columns_in(int width, const Products& p) {
  return std::max(width / static_cast<int>(std::bit_ceil(p.matrices.size())), kSlab);
}

/// Clusters start later, which a launch of a few waves feels more than the traffic that they save.
int cluster_for(const Case& c, const Products& p, int64_t results) {
  constexpr int64_t kManyResults = int64_t{1} << 24;
  // Neighbouring tiles of a grouped product may not share their weights.
  return p.grouped ? 1 : c.choose("gemm.cluster", results >= kManyResults ? 2 : 1);
}

/// Three sizes, of which each call takes the one with the least time over its waves, and one that splits K.
std::vector<WgmmaVariant> by_waves(const Case& c, const Products& p, const Operands& operands) {
  const Dim& outputs = p.matrices[0].outputs;
  const auto tiles = [&](int tokens, int width, int64_t results = 0) {
    return WgmmaTiles{.tokens = tokens,
                      .columns = columns_in(width, p),
                      .matrices = matrix_count(p),
                      .cluster = cluster_for(c, p, results)};
  };
  const auto count = [&](const WgmmaTiles& t) {
    return operands.order().tiles(t.tokens * t.cluster) * ceil_div(Expr(outputs), t.columns) * t.cluster;
  };
  // Summing fp8 by stages takes half of the registers. Sorted tokens have no tiles of four slabs.
  const int fp8_tokens = p.matrices.size() > 2 || operands.order().is_sorted() ? 128 : 256;
  const int64_t results = c.bound(p.tokens * outputs);
  const std::array sizes = {
      tiles(64, 128), tiles(128, 128),
      operands.type() == DType::kF8e4m3 ? tiles(fp8_tokens, 128, results) : tiles(128, kWidest, results)};

  WgmmaTiles split = sizes[0];
  split.cluster = 1;
  split.splits = true;
  Expr few = either(at_most(p.tokens, kSlab), at_most(count(split), c.target().typical_sms / 2));
  if (c.choose("gemm.tile", -1) >= 0) few = 0;
  if (c.choose("gemm.splits", 0) > 1) few = 1;
  if (p.grouped) few = 0;

  const std::vector<Case> cases =
      by_tile(c.where(negation(few)), {{count(sizes[0]), 35}, {count(sizes[1]), 58}, {count(sizes[2]), 100}});
  std::vector<WgmmaVariant> variants = {{.calls = c.where(few), .tiles = split}};
  for (size_t i = 0; i < sizes.size(); i++) variants.push_back({.calls = cases[i], .tiles = sizes[i]});
  return variants;
}

/// Every shape that fits the registers. Weights that run along N arrive in whole panels, and only as columns.
std::vector<WgmmaTiles> all_shapes(const Products& p, bool transposed) {
  const int matrices = matrix_count(p);
  std::vector<WgmmaTiles> shapes;
  for (const int tokens : {64, 128, 192})
    for (int columns = 32; columns * matrices <= kWidest; columns += 16)
      if (!transposed || columns % kSlab == 0)
        shapes.push_back({.tokens = tokens, .columns = columns, .matrices = matrices});
  for (int tokens = 16; tokens <= kWidest && !transposed; tokens += 16)
    for (const int columns : {64, 128, 192, 256})
      shapes.push_back({.tokens = tokens, .columns = columns, .matrices = matrices, .swapped = true});
  std::erase_if(shapes, [](const WgmmaTiles& t) {
    const int slabs = t.slabs() / t.warpgroups();
    return slabs > 2 || slabs * t.width() > (t.warpgroups() == 3 ? 192 : kWidest);
  });
  return shapes;
}

/// Each shape alone and in both kinds of cluster, with and without splits. Pinned knobs narrow them down, as far as any
/// are left.
std::vector<WgmmaTiles> candidates(const Case& c, const Products& p, bool transposed) {
  std::vector<WgmmaTiles> all;
  for (WgmmaTiles t : all_shapes(p, transposed)) {
    for (int variant = 0; variant < 6; variant++) {
      t.splits = variant % 2 == 1;
      t.cluster = variant < 2 ? 1 : 2;
      t.shares_input = variant >= 4;
      // Sharing the much smaller operand saves little, and ties the two blocks together.
      const int shared = t.shares_input ? t.tokens : t.stage().rows - t.tokens;
      if (t.cluster == 1 || shared * 10 >= (t.stage().rows - shared) * 7) all.push_back(t);
    }
  }
  const auto keep = [&](int pinned, const auto& value_of) {
    const auto differs = [&](const WgmmaTiles& t) { return static_cast<int>(std::invoke(value_of, t)) != pinned; };
    if (!std::ranges::all_of(all, differs)) std::erase_if(all, differs);
  };
  const int parts = c.choose("gemm.splits", 0);
  keep(parts > 0 ? std::min(parts - 1, 1) : c.choose("gemm.tail", -1), &WgmmaTiles::splits);
  keep(c.choose("gemm.swap", -1), &WgmmaTiles::swapped);
  keep(c.choose("gemm.cluster", -1), &WgmmaTiles::cluster);
  keep(c.choose("gemm.share", -1), &WgmmaTiles::shares_input);
  keep(c.choose("gemm.tokens", -1), &WgmmaTiles::tokens);
  keep(c.choose("gemm.outputs", -1), &WgmmaTiles::columns);
  return all;
}

/// The calls with up to `most` tokens, and more than the range before has.
struct TokenRange {
  int64_t most;
  std::vector<double> times;  ///< For each candidate.
  double best = 0;            ///< The least of them.
};

/// Ranges end where tiles do. The last stands for all larger counts too.
std::vector<TokenRange> token_ranges(const Case& c, const Products& p, const std::vector<WgmmaTiles>& shapes,
                                     int64_t fewest) {
  constexpr int64_t kLastRange = 8192;
  const int64_t highest = p.tokens.is_fixed() ? p.tokens.number : std::min(c.bound(p.tokens), kLastRange);
  std::vector<TokenRange> ranges;
  for (int64_t most = std::min(fewest, highest) - 1; most < highest;) {
    most += most < 256 ? 16 : most < 1024 ? 32 : 128;
    most = p.tokens.is_fixed() ? highest : std::min(most, highest);
    const GemmSize size{.tokens = most, .outputs = p.matrices[0].outputs.number, .depth = p.depth.number};
    TokenRange& range = ranges.emplace_back(TokenRange{.most = most});
    for (const WgmmaTiles& t : shapes) range.times.push_back(estimate_microseconds(t, size));
    range.best = std::ranges::min(range.times);
  }
  return ranges;
}

size_t fastest(const TokenRange& range, const std::vector<size_t>& chosen) {
  return std::ranges::min(chosen, {}, [&](size_t i) { return range.times[i]; });
}

/// Each variant costs time to compile, so they are added one by one, for as long as some range is much slower than it
/// could be.
std::vector<size_t> choose_few(const std::vector<TokenRange>& ranges) {
  constexpr size_t kMostVariants = 10;
  constexpr double kGoodEnough = 1.07;
  const auto slowdown = [](const TokenRange& range, const std::vector<size_t>& chosen) {
    return range.times[fastest(range, chosen)] / range.best;
  };
  std::vector<size_t> chosen;
  for (double worst = HUGE_VAL; worst > kGoodEnough && chosen.size() < kMostVariants;) {
    // Squares make the worst ranges count the most.
    std::vector<double> losses(ranges[0].times.size());
    chosen.emplace_back();
    for (size_t i = 0; i < losses.size(); i++) {
      chosen.back() = i;
      for (const TokenRange& range : ranges) losses[i] += std::pow(slowdown(range, chosen) - 1, 2);
    }
    chosen.back() = std::ranges::min_element(losses) - losses.begin();
    worst = 1;
    for (const TokenRange& range : ranges) worst = std::max(worst, slowdown(range, chosen));
  }
  return chosen;
}

/// With N and K fixed, the model's choice is worked out here for every count of tokens, and the plan only looks it up.
std::vector<WgmmaVariant> by_cost(const Case& c, const Products& p, const Operands& operands) {
  const std::vector<WgmmaTiles> shapes = candidates(c, p, operands.weights(p.matrices[0]).transposed);
  const std::vector<TokenRange> ranges = token_ranges(c, p, shapes, operands.unpacks() ? fewest_unpacked_tokens(c) : 1);
  const std::vector<size_t> chosen = choose_few(ranges);
  std::vector<WgmmaVariant> variants;
  for (const size_t shape : chosen) {
    Expr serves = 0;
    const auto is_own = [&](size_t r) { return r < ranges.size() && fastest(ranges[r], chosen) == shape; };
    for (size_t first = 0; first < ranges.size(); first++) {
      if (!is_own(first)) continue;
      const Expr above = first == 0 ? 1 : at_most(ranges[first - 1].most + 1, p.tokens);
      while (is_own(first + 1)) first++;
      serves = either(serves, both(above, first + 1 == ranges.size() ? 1 : at_most(p.tokens, ranges[first].most)));
    }
    variants.push_back({.calls = c.where(serves), .tiles = shapes[shape]});
  }
  return variants;
}

void build(const Case& c, const Products& p, const Operands& operands) {
  const bool modelled = p.depth.is_fixed() && p.matrices[0].outputs.is_fixed() && !p.grouped &&
                        p.matrices.size() <= 2 && info(operands.type()).bytes == 2 && c.choose("gemm.tile", -1) < 0;
  std::vector<WgmmaVariant> variants = modelled ? by_cost(c, p, operands) : by_waves(c, p, operands);
  int largest_split = 0;
  for (const WgmmaVariant& variant : variants)
    if (variant.tiles.splits) largest_split = std::max(largest_split, variant.tiles.sums());
  for (WgmmaVariant& variant : variants) {
    variant.tiles.reserved_sums = largest_split;
    for (const Case& calls : variant.calls.by_alignment({p.matrices[0].outputs}))
      if (calls.possible()) build_wgmma_gemm(calls, p, operands, variant.tiles);
  }
}

/// Whether it can also take calls with a GEMV's few tokens, with no copy of the weights.
bool suits_few_tokens(const Case& c, const Products& p) {
  constexpr int64_t kLarge = 1 << 20;
  const auto suits = [&](const Matrix& m) {
    return m.outputs.is_fixed() && m.outputs.number <= kLongestAxis && c.bound(m.outputs * p.depth) >= kLarge &&
           info(m.type).bytes == 2 && tensor_core_type(c, p) == m.type && c.dense_storage(m.weight) &&
           c.vector(p.linear ? p.depth : m.outputs, 8) == 8;
  };
  return !p.grouped && !p.needs_statistics_first() && p.depth.is_fixed() && p.depth.number <= kLongestAxis &&
         std::ranges::all_of(p.matrices, suits);
}

/// Where wide experts meet few tokens each, the weights' arrival sets the pace, and tile copies keep more in flight.
bool prefers_sorted_copy(const Case& c, const Products& p) {
  constexpr int64_t kWide = 2048;
  constexpr int64_t kFewTokens = 192;
  return c.bound(p.matrices[0].outputs) > kWide && c.bound(p.tokens) / kFewTokens < c.bound(p.stack_size);
}

}  // namespace

Offer gemm_unpacked(const Case& c, const Step& step) {
  // Small matrices gain too little for the time that more variants take to compile. The largest would be a large
  // workspace.
  constexpr int64_t kFewestWeights = 1 << 22;
  constexpr int64_t kMostWeights = 1 << 29;
  const Products p(c, step);
  if (c.choose("wgmma", 1) == 0) return Offer::decline("wgmma=0 is pinned");
  if (!p.linear || p.grouped || !is_block(p.matrices[0].type))
    return Offer::decline("it takes linear over one matrix of block weights");
  if (std::optional<Offer> declined = decline_tensor_cores(c, p)) return Offer::decline(declined->why_not);
  Dim weights = 0;
  for (const Matrix& matrix : p.matrices) weights = weights + matrix.outputs * p.depth;
  const int fewest = fewest_unpacked_tokens(c);
  const bool is_pinned = c.choose("gemm.unpack_from", 0) > 0;
  if (!weights.is_fixed() || weights.number < (is_pinned ? 1 : kFewestWeights) || weights.number > kMostWeights)
    return Offer::decline("it takes a fixed count of 2^22 to 2^29 weights");
  const Expr many = c.unguarded().between(p.tokens, fewest, kUnbounded).when();
  return {.when = many,
          .build = offer_tensor_cores(p, build, Operands::Rows::kMustFollow, /*unpacks=*/many).build,
          .why_not = strf("it takes {} tokens or more", fewest)};
}

Offer gemm_wgmma(const Case& c, const Step& step) {
  const Products p(c, step);
  if (c.choose("wgmma", 1) == 0) return Offer::decline("wgmma=0 is pinned");
  if (p.linear && is_block(p.matrices[0].type)) return Offer::decline("it takes dense weights");
  if (c.bound(p.run) <= kGemvTokens && !suits_few_tokens(c, p))
    return Offer::decline("with up to eight tokens it takes only large 16-bit matrices of a fixed size");
  const bool gathers = p.experts != kAbsent && c.choose("gemm.gather", prefers_sorted_copy(c, p) ? 0 : 1) == 1;
  return decline_tensor_cores(c, p).value_or(
      offer_tensor_cores(p, build, gathers ? Operands::Rows::kMayGather : Operands::Rows::kMustFollow));
}

}  // namespace kgen
