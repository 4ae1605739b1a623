#include "compiler/plan/variants.h"

#include "compiler/plan/common_statistics.h"
#include "compiler/plan/routing.h"
#include "compiler/plan/side_by_side.h"
#include "compiler/plan/widen_rows.h"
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

/// Whether each class of the calls has a schedule that takes all of them, with what the step's epilogue needs.
bool has_schedules(const ScheduleTable& table, const Case& c, const Step& step) {
  return std::ranges::all_of(table.tasks_of(c, step), [&](const Task& task) {
    return !task.calls.possible() || std::ranges::any_of(table.rows, [&](const Schedule& schedule) {
      return schedule.gives >= step[0].needs && std::ranges::count(schedule.works, task.work) > 0 &&
             c.has(schedule.needs) && (!schedule.tuned || c.choose("portable", 0) == 0) &&
             schedule.offer(task.calls, step).when.number() == 1;
    });
  });
}

std::unique_ptr<Lowering> fused(const OpKernel& source, const std::vector<FixedDim>& fixed, const Setting& setting,
                                const ScheduleTable& table) {
  auto variant = std::make_unique<Lowering>(setting, specialise(decompose(source, narrow_types(source, fixed)), fixed));
  const OpKernel& kernel = variant->kernel;
  Fusion& fusion = variant->fusion;
  fusion = fuse(kernel);
  carry_common_statistics(kernel, fusion);
  widen_epilogues(kernel, fusion, [&](const Step& step) {
    Reach least = Reach::kPair;
    for (const Selection& selection : select_schedules(table, Case(*variant), step))
      least = std::min(least, selection.schedule->gives);
    return least;
  });
  join_norms_of_heads(kernel, fusion);
  join_chosen(kernel, fusion);
  sum_in_products(kernel, fusion, [&](const Step& step) { return has_schedules(table, Case(*variant), step); });
  widen_rows(kernel, fusion);
  join_small_steps(kernel, fusion);
  pair_steps(kernel, fusion);
  return variant;
}

size_t count_launches(const Lowering& variant) {
  const std::vector<Step>& steps = variant.fusion.steps;
  size_t count = 0;
  for (size_t i = 0; i < steps.size(); i += steps_in_launch(variant.kernel, variant.fusion, i)) count++;
  return count;
}

/// A GEMV is tuned by the bytes that it may read. With experts, those grow with the count of tokens.
bool has_experts(const OpKernel& kernel) {
  return std::ranges::any_of(kernel.nodes, [](const Node& node) {
    return node.is(ops::kLinear) && node.has_operand(ProductOperand::kExperts);
  });
}

}  // namespace

Variants plan_variants(const OpKernel& kernel, const Setting& setting, const ScheduleTable& table) {
  Variants variants;
  std::unique_ptr<Lowering> rest = fused(kernel, {}, setting, table);
  for (const Dim& tokens : open_token_counts(kernel)) {
    if (!allows(kernel.signature, with_all_names(tokens, 1))) continue;
    std::unique_ptr<Lowering> one = fused(kernel, with_all_names(tokens, 1), setting, table);
    if (count_launches(*one) >= count_launches(*rest) && !has_experts(kernel)) continue;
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
