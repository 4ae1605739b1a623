#include "compiler/schedules/gemm/work_list.h"

namespace kgen {
namespace {

TileOrder order_of(const Case& c, const Products& p, const TokenOrder& tokens, const WgmmaTiles& t) {
  const int most = std::max(c.choose("gemm.band", WorkList::kUsualBand) * t.tokens / t.cluster_tokens(), 1);
  TileOrder order{.down = tokens.tiles(t.cluster_tokens()),
                  .across = ceil_div(Expr(p.matrices[0].outputs), t.cluster_columns()),
                  .band = most};
  if (p.grouped) {
    // Tiles that meet different matrices of a stack share nothing. Experts do not end with the bands, though, and each
    // that a band's edge divides is read twice, unless a wave spans the whole width.
    const Expr of_a_matrix = Expr(p.tokens) / p.stack_size / t.tokens;
    order.band = min(max(of_a_matrix, tokens.is_sorted() ? order.across : 1), most);
  }
  // A band must hold any wave that is thin enough to split.
  if (t.splits) order.band = max(order.band, ceil_div(c.target().typical_sms / t.cluster / 2, order.across));
  return order;
}

}  // namespace

WorkList::WorkList(const Case& c, const Products& p, const Operands& operands, const WgmmaTiles& t, Results& results)
    : tokens_(operands.order()),
      t_(t),
      results_(results),
      order_(order_of(c, p, tokens_, t)),
      steps_(ceil_div(Expr(p.depth), kPanel / info(operands.type()).bytes)) {
  if (!t.splits) return;
  const Expr wave = clusters();
  const bool all = c.choose("gemm.splits", 0) > 1;
  const Expr height = all ? order_.down : min(order_.down, order_.band);
  const Expr last_wave = (order_.count() - 1) % wave + 1;
  const Expr width = all ? order_.across : min(ceil_div(last_wave, height), order_.across);
  split_tiles_ = width * height;
  // Splitting only some of the last wave's tiles would make it longer.
  const Expr helps = all ? 1 : at_most(last_wave, split_tiles_);
  results.allow_splits({.tiles = split_tiles_ * t.cluster,
                        .tile_size = t.reserved_sums,
                        .most = steps_ / kFewestSteps,
                        .blocks = Expr::named(kSmCountName),
                        .first_token = (order_.down - height) * t.cluster_tokens(),
                        .first_column = (order_.across - width) * t.cluster_columns(),
                        .when = helps});
}

void WorkList::for_each(Frame& k, const std::function<void(const GemmWork&)>& body) const {
  const Value splits = k.narrow(results_.splits());
  const Value whole = k.narrow(order_.count()) - k.narrow(split_tiles_);
  k.loop(k.block() / t_.cluster, whole + k.narrow(split_tiles_) * splits, k.blocks() / t_.cluster,
         [&](const Value& item) {
           const Value is_part = splits.constant() == 1 ? Value(false) : (item >= whole) & (splits > 1);
           const Value part = (item - whole) % splits;
           const Index place = order_.place(k, select(is_part, whole + (item - whole) / splits, item));
           const Value rank = k.block() % t_.cluster;
           const auto [first, end] = results_.steps_of(k, part, steps_);
           const GemmWork work{
               .tokens = tokens_.tile(k, t_.tokens, t_.shares_input ? place.row : place.row * t_.cluster + rank),
               .column = (t_.shares_input ? place.column * t_.cluster + rank : place.column) * t_.columns,
               .is_part = is_part,
               .part = part,
               .first_step = select(is_part, first, 0),
               .end_step = select(is_part, end, k.narrow(steps_))};
           k.when(work.tokens.live, [&] { body(work); });
         });
}

Expr WorkList::grid() const { return min(items(), clusters()) * t_.cluster; }

}  // namespace kgen
