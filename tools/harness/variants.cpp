#include "tools/harness/variants.h"

#include <cmath>
#include <random>
#include <set>

#include "tools/harness/timing.h"

namespace kgen {
namespace {

/// Mostly ragged, so that a last tile is partly empty. The multiples of 8 reach the variants for aligned rows.
constexpr auto kSizes = std::to_array<int64_t>(
    {1, 2, 3, 5, 8, 11, 16, 24, 33, 40, 67, 72, 133, 136, 261, 264, 520, 1032, 2056, 4104, 8200, 16392, 65544});
constexpr int kMostSamples = 4096;
constexpr size_t kMostAliases = 64;
/// In operations. The reference takes a fraction of a second for the first, and some ten seconds for the second.
constexpr double kEasyWork = 0x1p28;
constexpr double kMostWork = 0x1p35;

class Search {
 public:
  Search(const OpKernel& kernel, const Plan& plan, const kgen_device_info& card, const std::vector<int64_t>& given)
      : kernel_(kernel), signature_(kernel.signature), plan_(plan), card_(card), given_(given) {}

  Variants run() {
    const std::vector<int64_t> usual = usual_dims();
    Variants variants{.calls = {{.dims = usual}}};
    note_launches(variants.calls[0]);
    const std::vector<Layout> layouts = all_layouts();
    for (const std::vector<int64_t>& dims : dims_by_distance(usual)) {
      for (const Layout& layout : layouts) {
        const Variants::Call call{.dims = dims, .layout = layout};
        if (note_launches(call)) variants.calls.push_back(call);
      }
    }
    std::set<uint32_t> entries;
    for (const size_t launch : reached_) entries.insert(plan_.launches[launch].entry);
    for (uint32_t entry = 0; entry < plan_.entries.size(); entry++)
      if (!entries.contains(entry)) variants.unreached.push_back(plan_.entries[entry].name);
    return variants;
  }

 private:
  /// An element counts as many operations, since it is generated, decoded and copied.
  double work_of(std::span<const int64_t> dims) const {
    constexpr double kPerElement = 256;
    double work = operation_count(kernel_, dims);
    for (const Node& node : kernel_.nodes) {
      const Dim count = product(node.shape);
      if (!count.is_fixed()) work += kPerElement * static_cast<double>(signature_.evaluate(count, dims));
    }
    return work;
  }

  /// The open dimensions near these sizes, if the signature allows that.
  std::optional<std::vector<int64_t>> dims_near(const std::function<int64_t()>& next_size) const {
    std::vector<int64_t> dims = given_;
    for (size_t i = 0; i < dims.size(); i++)
      if (dims[i] < 0) dims[i] = value_near(signature_.symbols[i], next_size());
    return meets_conditions(signature_, dims) ? std::optional(dims) : std::nullopt;
  }

  /// Larger than one tile where that is quick.
  std::vector<int64_t> usual_dims() const {
    std::vector<int64_t> small = given_;
    choose_dims(signature_, small);
    for (const int64_t size : {72, 24})
      if (const auto dims = dims_near([&] { return size; }); dims && work_of(*dims) <= kEasyWork) return *dims;
    return small;
  }

  /// The closest to the usual ones come first, so that a variant is not checked on a needlessly small or large case.
  std::vector<std::vector<int64_t>> dims_by_distance(const std::vector<int64_t>& usual) const {
    std::mt19937 random(0);
    std::set<std::vector<int64_t>> samples = {usual};
    for (int i = 0; i < kMostSamples; i++) {
      // Half of the samples leave most dimensions small, so that one can be large.
      const auto next_size = [&] { return kSizes[random() % (i % 2 == 0 || random() % 3 == 0 ? kSizes.size() : 4)]; };
      if (const auto dims = dims_near(next_size)) samples.insert(*dims);
    }
    const double most = std::max(kMostWork, 4 * work_of(usual));
    std::multimap<double, std::vector<int64_t>> ordered;
    for (const std::vector<int64_t>& dims : samples) {
      const double work = work_of(dims);
      double distance = work / kEasyWork;
      for (size_t i = 0; i < dims.size(); i++)
        distance += std::pow(std::log2(static_cast<double>(dims[i] + 1) / static_cast<double>(usual[i] + 1)), 2);
      if (work <= most) ordered.emplace(distance, dims);
    }
    std::vector<std::vector<int64_t>> all;
    for (auto& entry : ordered) all.push_back(std::move(entry.second));
    return all;
  }

  std::vector<Layout> all_layouts() const {
    std::vector<Layout> layouts = {{}};
    const std::vector<Parameter>& parameters = signature_.parameters;
    if (std::ranges::any_of(parameters, &Parameter::strided))
      layouts = {{.strides = Layout::kAligned}, {.strides = Layout::kOdd}};
    std::set<size_t> inputs;
    for (size_t output = 0; output < parameters.size(); output++)
      for (const size_t input : parameters[output].may_alias)
        if (layouts.size() < kMostAliases && tests_alias(output) && inputs.insert(input).second)
          layouts.push_back({.aliases = {{output, input}}});
    return layouts;
  }

  /// Whether some launch depends on where this output lies.
  bool tests_alias(size_t output) const {
    return std::ranges::any_of(plan_.launches, [&](const Launch& launch) {
      return std::ranges::count(launch.when.terms(), signature_.parameters[output].name, &Expr::Term::name) > 0;
    });
  }

  /// What the plan's expressions would read in this call. A parameter's number stands for its address.
  std::vector<int64_t> slots_of(const Variants::Call& call) const {
    std::vector<int64_t> slots(Slots::kFirstDim);
    slots[Slots::kSmCount] = card_.sm_count;
    slots[Slots::kSharedLimit] = card_.shared_bytes_per_block;
    slots.insert(slots.end(), call.dims.begin(), call.dims.end());
    for (size_t i = 0; i < signature_.parameters.size(); i++) {
      const Parameter& p = signature_.parameters[i];
      slots.push_back(static_cast<int64_t>(call.layout.aliases.contains(i) ? call.layout.aliases.at(i) : i));
      if (!p.strided) continue;
      const std::vector<int64_t> strides = call.layout.strides_of(p, signature_.evaluate(p.shape, call.dims));
      slots.insert(slots.end(), strides.begin(), strides.begin() + static_cast<ptrdiff_t>(p.stride_count()));
    }
    return slots;
  }

  /// Whether the call runs a launch that no earlier one did.
  bool note_launches(const Variants::Call& call) {
    const size_t before = reached_.size();
    if (before == plan_.launches.size()) return false;
    const std::vector<int64_t> slots = slots_of(call);
    const auto holds = [&](const Expr& expr) { return expr.evaluate(slots) != 0; };
    for (size_t i = 0; i < plan_.launches.size(); i++) {
      const Launch& launch = plan_.launches[i];
      if (!reached_.contains(i) && holds(launch.when) && std::ranges::all_of(launch.grid, holds)) reached_.insert(i);
    }
    return reached_.size() > before;
  }

  const OpKernel& kernel_;
  const Signature& signature_;
  const Plan& plan_;
  const kgen_device_info& card_;
  const std::vector<int64_t>& given_;
  std::set<size_t> reached_;
};

}  // namespace

Variants find_variants(const OpKernel& kernel, const Plan& plan, const kgen_device_info& card,
                       const std::vector<int64_t>& given) {
  return Search(kernel, plan, card, given).run();
}

}  // namespace kgen
