#include "compiler/plan/case.h"

#include <numeric>

namespace kgen {

Case::Case(Lowering& lowering)
    : lowering_(&lowering),
      symbols_(lowering.kernel.signature.symbols),
      when_(lowering.when),
      has_whole_memory_(!lowering.options.for_any_card || lowering.target.kind != Target::kPlain) {}

int Case::choose(std::string_view knob, int fallback) const {
  const CompileOptions& options = lowering_->options;
  if (options.asked_knobs) options.asked_knobs->emplace(knob);
  return options.choices.get(knob, fallback);
}

int64_t Case::bound(const Dim& dim) const {
  int64_t least = upper_bound(dim, symbols_);
  for (const auto& [bounded, highest] : bounds_)
    if (bounded == dim) least = std::min(least, highest);
  return least;
}

int Case::vector(const Dim& dim, int limit) const {
  const int known = power_of_two_in(known_multiple(dim, symbols_), limit);
  return std::ranges::count(aligned_, dim) > 0 ? std::max(known, std::min(limit, kAlignedElements)) : known;
}

bool Case::is_positive(const Dim& dim) const { return lower_bound(dim, symbols_) >= 1; }

std::optional<Storage> Case::dense_storage(NodeId id) const {
  const TypeInfo& type = info(kernel()[id].type);
  Dim skipped = 0;
  for (; kernel()[id].is(Access::kView); id = kernel()[id].operands[0]) {
    const Node& view = kernel()[id];
    if (view.is(ops::kReshape)) continue;
    if (!view.is(ops::kSlice)) return std::nullopt;
    const std::span<const Dim> source = kernel().operand(id, 0).shape;
    const int64_t axis = view.setting("axis");
    if (product(source.first(axis)) != Dim(1) && view.shape[axis] != source[axis]) return std::nullopt;
    skipped = skipped + view.dim("from") * product(source.subspan(axis + 1));
  }
  const auto found = lowering_->storage.find(id);
  if (found == lowering_->storage.end() || kernel()[id].type != type.type) return std::nullopt;
  Storage storage = found->second;
  if (storage.parameter && (storage.parameter->stride_count() > 0 || storage.parameter->scalar)) return std::nullopt;
  if (vector(skipped, 16 * type.block) / type.block * type.bytes % 16 != 0) return std::nullopt;
  storage.address = storage.address + bytes_of(type.type, {skipped});
  return storage;
}

int Case::shared_limit() const {
  return has_whole_memory_ ? target().shared_kib_per_block << 10 : kPortableSharedBytes;
}

Case Case::with_whole_memory() const {
  Case roomy = *this;
  roomy.has_whole_memory_ = true;
  return roomy;
}

Expr Case::has_room_for(int bytes) const {
  return bytes <= shared_limit() ? 1 : at_most(bytes, Expr::named(kSharedLimitName));
}

void Case::for_each_memory(const std::function<int(const Case&)>& needed,
                           const std::function<void(const Case&)>& build) const {
  const Expr fits = has_room_for(needed(with_whole_memory()));
  for (const Case& calls : {with_whole_memory().where(fits), where(negation(fits))})
    if (calls.possible()) build(calls);
}

Case Case::where(const Expr& condition) const {
  Case narrower = *this;
  narrower.when_ = both(when_, condition);
  return narrower;
}

Case Case::unguarded() const {
  Case all = *this;
  all.when_ = 1;
  return all;
}

Case Case::between(const Dim& dim, int64_t lowest, int64_t highest) const {
  if (lowest > std::min(highest, bound(dim)) || lower_bound(dim, symbols_) > highest ||
      (!dim.is_fixed() && known_multiple(dim, symbols_) > highest) || (highest == 1 && lowering_->not_one == dim))
    return where(0);
  const Expr from = lower_bound(dim, symbols_) >= lowest ? 1 : at_most(lowest, dim);
  Case narrower =
      where(lowest == highest ? equal(dim, lowest) : both(from, bound(dim) <= highest ? 1 : at_most(dim, highest)));
  narrower.bounds_.emplace_back(dim, highest);
  if (!dim.is_product()) return narrower;
  // The product is not zero, so no factor is, and none exceeds it.
  for (Symbol& symbol : narrower.symbols_) {
    if (std::ranges::count(dim.terms[0].names, symbol.name) == 0) continue;
    symbol.min = std::max<int64_t>(symbol.min, 1);
    if (highest != kUnbounded) symbol.max = std::min(symbol.max, highest / dim.terms[0].factor);
  }
  return narrower;
}

std::pair<Case, Case> Case::by_size(const std::vector<Dim>& dims, int64_t highest) const {
  Case fits = unguarded();
  for (const Dim& dim : dims)
    if (!is_positive(dim) || bound(dim) > highest) fits = fits.between(dim, 1, highest);
  const Case rest = where(negation(fits.when_));
  fits.when_ = both(when_, fits.when_);
  return {fits, rest};
}

std::vector<Case> Case::by_alignment(const std::vector<Dim>& dims) const {
  Case aligned = *this;
  Expr condition = 1;
  for (const Dim& dim : dims) {
    if (dim.is_fixed() || aligned.vector(dim, kAlignedElements) == kAlignedElements) continue;
    if (!dim.is_product()) {
      aligned.aligned_.push_back(dim);
      condition = both(condition, equal(Expr(dim) % kAlignedElements, 0));
      continue;
    }
    const DimTerm& term = dim.terms[0];
    Symbol& symbol = *std::ranges::find(aligned.symbols_, term.names.back(), &Symbol::name);
    if (symbol.max < kAlignedElements) continue;
    symbol.multiple = std::lcm(symbol.multiple, kAlignedElements / power_of_two_in(term.factor, kAlignedElements));
    condition = both(condition, equal(Expr::named(symbol.name) % symbol.multiple, 0));
  }
  for (const Parameter& parameter : kernel().signature.parameters)
    for (size_t axis = 0; axis < parameter.stride_count(); axis++)
      condition = both(condition, equal(Expr::named(parameter.stride_name(axis)) % kAlignedElements, 0));
  if (condition.number()) return {*this};
  aligned.strides_aligned_ = true;
  return {aligned.where(condition), where(negation(condition))};
}

}  // namespace kgen
