#include "compiler/schedules/gemm/block_tiles.h"

#include "compiler/schedules/gemm/block_feed.h"
#include "compiler/schedules/gemm/gemm.h"

namespace kgen {
namespace {

/// Three warpgroups, and teams, have room for one matrix each.
bool has_single_products(const Products& p) { return p.matrices.size() == p.step.size(); }

/// For up to 64 tokens, which one tile holds.
BlockTiles tiles_for_few(const Case& c, const Products& p, const TokenOrder& order, int tokens) {
  const int sms = c.target().typical_sms;
  const bool pinned = c.choose("gemm.splits", 0) > 0;
  BlockTiles plain{.order = &order, .tokens = tokens};
  BlockTiles teams{.order = &order, .tokens = tokens, .warpgroups = 1, .teams = 2};
  const int64_t plain_count = plain.count(p).number().value_or(0);
  const int64_t team_count = teams.count(p).number().value_or(0);
  // Code that allows for splits starts later, even where there are none.
  plain.splits = pinned || plain_count <= sms / 2;
  teams.splits = pinned || team_count <= sms / 2;
  if (tokens < 64 || !has_single_products(p) || p.grouped) return plain;

  const auto blocks = [&](int64_t count) { return sms / count * count; };
  const bool fills_as_well = plain_count > 0 && team_count <= sms && blocks(team_count) * 10 >= blocks(plain_count) * 9;
  if (c.choose("gemm.teams", fills_as_well ? 2 : 1) == 1) return plain;
  const bool has_two_steps = p.depth.is_fixed() && p.depth.number > BlockTiles::kStep;
  const bool has_two_parts = team_count > 0 && sms / team_count == 2 && !pinned;
  if (has_two_steps && c.choose("gemm.cluster", has_two_parts ? 2 : 1) == 2) {
    teams.cluster = 2;
    teams.splits = false;
  }
  return teams;
}

void build_for_experts(const Case& c, const Products& p, const Operands& operands) {
  const auto [few, some, many] = by_token_count(c, p);
  const Expr sparse = at_most(p.tokens, p.stack_size * 8);
  const auto build_with = [&](const Case& calls, int tokens) {
    const BlockTiles t{.order = &operands.order(), .tokens = tokens, .slabs = 2, .splits = false};
    if (calls.possible()) build_block_gemm(calls, p, operands, t);
  };
  build_with(few.where(sparse), 16);
  build_with(few.where(negation(sparse)), 32);
  build_with(some, 64);
  build_with(many, 128);
}

void build(const Case& c, const Products& p) {
  const Operands operands(c, p, Operands::Rows::kMustFollow);
  if (p.experts != kAbsent) {
    build_for_experts(c, p, operands);
    return;
  }
  const TokenOrder& order = operands.order();
  const auto build_with = [&](const Case& variant, const BlockTiles& t) {
    if (variant.possible()) build_block_gemm(variant, p, operands, t);
  };
  const auto [few, some, many] = by_token_count(c, p);
  build_with(few, tiles_for_few(c, p, order, c.bound(p.run) <= 16 ? 16 : 32));
  if (some.possible()) build_with(some, tiles_for_few(c, p, order, 64));

  std::vector<BlockTiles> sizes = {{.order = &order, .tokens = 128}};
  std::vector<TileOption> options = {{.tiles = sizes[0].count(p), .cost = 58}};
  const auto offer = [&](const BlockTiles& t, int cost) {
    sizes.push_back(t);
    options.push_back({.tiles = t.count(p), .cost = cost});
  };
  if (has_single_products(p)) offer({.order = &order, .tokens = 128, .warpgroups = 3}, 80);
  const BlockTiles largest{.order = &order, .tokens = 128, .slabs = 2, .splits = false};
  if (has_single_products(p) || largest.count(p) != options[0].tiles) offer(largest, 100);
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
  const std::vector<Boxes> boxes = Boxes::of(c, p);
  if (std::ranges::any_of(boxes, [](const Boxes& b) { return b.period > 8; }))
    return Offer::decline("a row of the weights may start on an odd byte");
  for (size_t m = 0; m < boxes.size(); m++)
    for (const Dim& rows : {p.matrices[m].height, p.matrices[m].first_row})
      if (c.vector(rows, boxes[m].period) < boxes[m].period)
        whole_periods = both(whole_periods, equal(Expr(rows) % boxes[m].period, 0));
  return {.when = whole_periods,
          .build = [p](const Case& calls) { build(calls, p); },
          .why_not = "its copies take rows in runs of up to eight, and N is not a whole number of those"};
}

}  // namespace kgen
