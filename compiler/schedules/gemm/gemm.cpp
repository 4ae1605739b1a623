// What the GEMMs' offers share.
#include "compiler/schedules/gemm/gemm.h"

namespace kgen {

std::pair<Case, Case> within_gemm_limits(const Case& c, const Products& p) {
  if (!p.grouped && (!tensor_core_type(c, p) || c.choose("portable", 0) == 1)) return {c, c.where(0)};
  std::vector<Dim> axes = {p.tokens, p.depth};
  for (const Matrix& matrix : p.matrices) {
    axes.push_back(matrix.outputs);
    if (p.grouped) axes.push_back(p.stack_size * matrix.height);
  }
  Case fits = c.unguarded().by_size(axes, kLongestAxis).first;
  if (p.experts != kAbsent) fits = fits.by_size({p.stack_size}, TokenOrder::kMostExperts).first;
  return {fits.where(c.when()), c.where(negation(fits.when()))};
}

std::optional<Offer> decline_tensor_cores(const Case& c, const Products& p) {
  if (tensor_core_type(c, p)) return std::nullopt;
  const DType input = c.kernel()[p.input].type;
  const Matrix& matrix = p.matrices[0];
  const std::string why = strf("the tensor cores of this target cannot multiply {} by {} {}", name_of(input),
                               name_of(matrix.type), matrix.fast ? "at all" : "exactly");
  const bool narrow = matrix.type == DType::kF16 || (matrix.type == DType::kBf16 && c.has(Feature::kWideMma));
  if (p.type != Type::kF32) return Offer::decline(why);
  if (is_block(matrix.type)) return Offer::decline(why, "leave out `precision = exact`");
  if (narrow) return Offer::decline(why, strf("cast the input to {}", name_of(matrix.type)));
  return Offer::decline(why, matrix.type == DType::kF8e4m3 ? "cast the input to f16" : "");
}

Offer offer_tensor_cores(const Products& p, void (*build)(const Case&, const Products&, const Operands&),
                         Operands::Rows rows, const Expr& unpacks) {
  return Offer::take([p, build, rows, unpacks](const Case& c) {
    const Operands operands(c, p, rows, unpacks);
    for (const Group& group : p.step) build(c, Products(c, {group}), operands);
  });
}

std::array<Case, 3> by_token_count(const Case& c, const Products& p) {
  if (p.experts == kAbsent)
    return {c.between(p.run, 1, 32), c.between(p.run, 33, 64), c.between(p.run, 65, kUnbounded)};
  const Expr light = at_most(p.tokens, p.stack_size * 24);
  const Expr heavy = at_most(p.stack_size * 56, p.tokens);
  return {c.where(light), c.where(negation(either(light, heavy))), c.where(heavy)};
}

std::vector<Case> by_tile(const Case& c, const std::vector<TileOption>& options) {
  const int pinned = std::min(c.choose("gemm.tile", -1), static_cast<int>(options.size()) - 1);
  const auto time = [&](size_t i) { return ceil_div(options[i].tiles, c.target().typical_sms) * options[i].cost; };
  std::vector<Case> cases;
  for (int i = 0; i < std::ssize(options); i++) {
    Expr best = pinned < 0 || pinned == i ? 1 : 0;
    for (int j = 0; pinned < 0 && j < std::ssize(options); j++)
      if (j != i) best = both(best, at_most(time(i) + (j > i ? 1 : 0), time(j)));
    cases.push_back(c.where(best));
  }
  return cases;
}

}  // namespace kgen
