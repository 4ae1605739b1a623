#include "compiler/plan/lowering.h"

#include <numeric>

namespace kgen {

Workspace::Slot Workspace::take(const Expr& bytes) {
  constexpr int kAlignment = 128;
  const Expr size = ceil_div(bytes, kAlignment) * kAlignment;
  if (const auto spare = std::ranges::find(free_, size, &Slot::bytes); spare != free_.end()) {
    Slot slot = *spare;
    free_.erase(spare);
    return slot;
  }
  Slot slot{size, Expr::named(kWorkspaceName) + this->bytes()};
  auto count = std::ranges::find(counts_, size, &std::pair<Expr, int64_t>::first);
  if (count == counts_.end()) count = counts_.insert(count, {size, 0});
  count->second++;
  return slot;
}

Expr Workspace::bytes() const {
  Expr total = 0;
  for (const auto& [size, count] : counts_) total = total + size * count;
  return total;
}

Lowering::Lowering(const OpKernel& kernel, const Target& target, const CompileOptions& options)
    : kernel(kernel),
      target(target),
      options(options),
      features(usable_features(target, options.ptx)),
      fusion(fuse(kernel)) {
  result_.signature = kernel.signature;
  for (size_t i = 0; i < kernel.bindings.size(); i++) {
    const Parameter& parameter = kernel.signature.parameters[i];
    storage[kernel.bindings[i]] = {Expr::named(parameter.name), &parameter};
  }
}

void Lowering::add(ThreadFunction function, Launch launch) {
  if (launch.arguments.size() > kMaxLaunchArguments)
    refuse("one launch of kernel '{}' needs more than {} arguments. Split the kernel", kernel.signature.name,
           kMaxLaunchArguments);
  const auto [entry, fresh] = by_code_.try_emplace(print(function), result_.functions.size());
  if (fresh) {
    try {
      verify(function);
    } catch (const RuleError& rule) {
      bug(strf("in {}, {}", function.entry.name, rule.message));
    }
    function.entry.name += strf("_{}", entry->second);
    result_.functions.push_back(std::move(function));
  }
  launch.entry = entry->second;
  result_.launches.push_back(std::move(launch));
}

ThreadKernel Lowering::finish() {
  result_.workspace_bytes = workspace.bytes();
  return std::move(result_);
}

Case::Case(Lowering& lowering) : lowering_(&lowering), symbols_(lowering.kernel.signature.symbols) {}

int Case::choose(std::string_view knob, int fallback) const {
  const CompileOptions& options = lowering_->options;
  if (options.asked_knobs) options.asked_knobs->emplace(knob);
  return options.choices.get(knob, fallback);
}

const Storage* Case::dense_storage(NodeId id) const {
  while (!lowering_->fusion.stored[id] && kernel()[id].op == Op::kReshape) id = kernel()[id].operands[0];
  const auto found = lowering_->storage.find(id);
  if (found == lowering_->storage.end()) return nullptr;
  const Parameter* parameter = found->second.parameter;
  return parameter && parameter->stride_count() > 0 ? nullptr : &found->second;
}

int Case::shared_limit() const {
  const bool travels = lowering_->options.for_any_card && target().kind == Target::kPlain;
  return travels ? kPortableSharedBytes : target().shared_kib_per_block << 10;
}

Case Case::where(const Expr& condition) const {
  Case narrower = *this;
  narrower.when_ = both(when_, condition);
  return narrower;
}

Case Case::between(const Dim& dim, int64_t lowest, int64_t highest) const {
  if (lowest > std::min(highest, bound(dim)) || (!dim.is_fixed() && known_multiple(dim, symbols_) > highest))
    return where(0);
  Case narrower =
      where(lowest == highest ? equal(dim, lowest)
                              : both(at_most(lowest, dim), bound(dim) <= highest ? 1 : at_most(dim, highest)));
  narrower.positive_.insert(dim.names.begin(), dim.names.end());
  // The product is not zero, so no factor exceeds it.
  for (Symbol& symbol : narrower.symbols_)
    if (highest != kUnbounded && std::ranges::count(dim.names, symbol.name) > 0)
      symbol.max = std::min(symbol.max, highest / dim.factor);
  return narrower;
}

std::pair<Case, Case> Case::by_size(const std::vector<Dim>& dims, int64_t highest) const {
  Case fits = *this;
  fits.when_ = 1;
  for (const Dim& dim : dims)
    if (dim.is_fixed() || !std::ranges::includes(positive_, dim.names) || bound(dim) > highest)
      fits = fits.between(dim, 1, highest);
  const Case rest = where(negation(fits.when_));
  fits.when_ = both(when_, fits.when_);
  return {fits, rest};
}

std::vector<Case> Case::by_alignment(const std::vector<Dim>& dims) const {
  Case aligned = *this;
  Expr condition = 1;
  for (const Dim& dim : dims) {
    if (dim.is_fixed() || aligned.vector(dim, kAlignedElements) == kAlignedElements) continue;
    Symbol& symbol = *std::ranges::find(aligned.symbols_, dim.names.back(), &Symbol::name);
    if (symbol.max < kAlignedElements) continue;
    symbol.multiple = std::lcm(symbol.multiple, kAlignedElements / power_of_two_in(dim.factor, kAlignedElements));
    condition = both(condition, equal(Expr::named(symbol.name) % symbol.multiple, 0));
  }
  for (const Parameter& parameter : kernel().signature.parameters)
    for (size_t axis = 0; axis < parameter.stride_count(); axis++)
      condition = both(condition, equal(Expr::named(parameter.stride_name(axis)) % kAlignedElements, 0));
  if (condition.number()) return {*this};
  aligned.strides_aligned_ = true;
  return {aligned.where(condition), where(negation(condition))};
}

Expr bytes_of(DType type, const Shape& shape) { return Expr(product(shape)) / info(type).block * info(type).bytes; }

}  // namespace kgen
