#include "compiler/plan/variants.h"

#include "ir/op/passes/passes.h"

namespace kgen {
namespace {

constexpr size_t kMostCandidates = 3;

/// The products' counts of tokens that are names, or products of names, and so may be 1.
std::vector<Dim> open_token_counts(const OpKernel& kernel) {
  std::vector<Dim> counts;
  for (const Node& node : kernel.nodes) {
    if (!node.is(Access::kContraction) || counts.size() == kMostCandidates) continue;
    const Dim tokens = tokens_of(kernel, node);
    if (tokens.is_product() && tokens.terms[0].factor == 1 && std::ranges::count(counts, tokens) == 0)
      counts.push_back(tokens);
  }
  return counts;
}

std::vector<FixedDim> with_all_names(const Dim& dim, int64_t value) {
  std::vector<FixedDim> fixed;
  for (const std::string& name : dim.names()) fixed.push_back({.name = name, .value = value});
  return fixed;
}

/// Whether some call may have these values.
bool allows(const Signature& signature, const std::vector<FixedDim>& fixed) {
  const auto in_range = [&](const FixedDim& dim) {
    const Symbol& symbol = *std::ranges::find(signature.symbols, dim.name, &Symbol::name);
    return dim.value >= symbol.min && dim.value % symbol.multiple == 0;
  };
  const auto may_be_ordered = [&](const std::pair<Dim, Dim>& order) {
    return upper_bound(specialise(order.second - order.first, fixed), signature.symbols) >= 0;
  };
  const auto may_be_multiple = [&](const std::pair<Dim, Dim>& multiple) {
    const Dim whole = specialise(multiple.first, fixed);
    const Dim part = specialise(multiple.second, fixed);
    return !whole.is_fixed() || !part.is_fixed() || whole == part || divide(whole, part);
  };
  return std::ranges::all_of(fixed, in_range) && std::ranges::all_of(signature.orders, may_be_ordered) &&
         std::ranges::all_of(signature.multiples, may_be_multiple);
}

std::unique_ptr<Lowering> fused(const OpKernel& source, const std::vector<FixedDim>& fixed, const Setting& setting,
                                const ScheduleTable& table) {
  auto variant = std::make_unique<Lowering>(setting, specialise(decompose(source, narrow_types(source, fixed)), fixed));
  const OpKernel& kernel = variant->kernel;
  Fusion& fusion = variant->fusion;
  fusion = fuse(kernel);
  widen_epilogues(kernel, fusion, [&](const Step& step) {
    Reach least = Reach::kPair;
    for (const Selection& selection : select_schedules(table, Case(*variant), step))
      least = std::min(least, selection.schedule->gives);
    return least;
  });
  join_norms_of_heads(kernel, fusion);
  join_small_steps(kernel, fusion);
  return variant;
}

}  // namespace

Variants plan_variants(const OpKernel& kernel, const Setting& setting, const ScheduleTable& table) {
  Variants variants;
  std::unique_ptr<Lowering> rest = fused(kernel, {}, setting, table);
  for (const Dim& tokens : open_token_counts(kernel)) {
    if (!allows(kernel.signature, with_all_names(tokens, 1))) continue;
    std::unique_ptr<Lowering> one = fused(kernel, with_all_names(tokens, 1), setting, table);
    if (one->fusion.steps.size() >= rest->fusion.steps.size()) continue;
    one->when = equal(tokens, 1);
    variants.push_back(std::move(one));
    if (tokens.is_name() && upper_bound(tokens, kernel.signature.symbols) == 1) {
      if (!allows(kernel.signature, with_all_names(tokens, 0))) return variants;
      rest = fused(kernel, with_all_names(tokens, 0), setting, table);
    }
    rest->when = Expr::apply(Expr::kNe, tokens, 1);
    rest->not_one = tokens;
    break;
  }
  variants.push_back(std::move(rest));
  return variants;
}

}  // namespace kgen
