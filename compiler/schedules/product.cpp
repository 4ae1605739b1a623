#include "compiler/schedules/product.h"

#include "compiler/kernel/math.h"
#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemv/streaming.h"

namespace kgen {
namespace {

void portable(const Case& c, const Products& all, void (*schedule)(const Case&, const Products&)) {
  if (!c.possible()) return;
  for (const Group& group : all.step) {
    const Products p(c, {group});
    for (const Case& variant : c.by_alignment({p.linear ? p.depth : p.matrices[0].outputs})) schedule(variant, p);
  }
}

/// A tuned schedule where it applies, with the portable one for the cards and shapes that it leaves.
void gemv(const Case& c, const Products& p, bool (*tuned)(const Case&, const Products&, bool)) {
  if (!c.possible()) return;
  Case rest = c;
  if (c.choose("portable", 0) == 0 && can_stream(c, p)) {
    const bool ring = c.has(Feature::kBulkCopy) && c.choose("ring", 1) == 1 && can_use_ring(c, p);
    // Plain PTX also runs on later cards, which may have less shared memory.
    const bool guarded = ring && c.lowering().options.for_any_card && c.target().kind == Target::kPlain;
    const Expr fits = guarded ? at_most(ring_budget(c, p), Expr::named(kSharedLimitName)) : 1;
    if (ring && tuned(c.where(fits), p, true)) rest = c.where(negation(fits));
    if (!rest.possible() || tuned(rest, p, false)) return;
  }
  portable(rest, p, p.linear ? gemv_rows : gemv_columns);
  schedule_elementwise(rest, p.tail);
}

void on_tensor_cores(const Case& c, const Products& p, DType type) {
  Operands operands(c, p, type);
  const bool warpgroups = c.has(Feature::kWgmma) && c.choose("wgmma", 1) == 1;
  const Case rest = warpgroups ? gemm_blocks(c, p, operands) : c;
  if (!rest.possible()) return;
  for (const Group& group : p.step) {
    const Products one(rest, {group});
    const bool dense = std::ranges::none_of(one.matrices, [&](const Matrix& m) { return operands.decodes(m); });
    (warpgroups && dense ? gemm_wgmma : gemm_mma)(rest, one, operands);
  }
}

void gemm(const Case& c, const Products& p) {
  if (!c.possible()) return;
  const bool tuned = c.choose("portable", 0) == 0;
  const std::optional<DType> type = tuned ? tensor_core_type(c, p) : std::nullopt;
  if (!type) {
    portable(c, p, tuned && can_use_dp4a(c, p) ? gemm_dp4a : gemm_tiled);
    return;
  }
  std::vector<Dim> axes = {p.tokens, p.depth};
  for (const Matrix& matrix : p.matrices) axes.push_back(matrix.outputs);
  const auto [fits, rest] = c.by_size(axes, kLongestAxis);
  if (fits.possible()) on_tensor_cores(fits, p, *type);
  for (const Group& group : p.step)
    if (rest.possible()) gemm_small_tiles(rest, Products(rest, {group}));
}

}  // namespace

Products::Products(const Case& c, const Step& groups) {
  for (const Group& group : groups) (group.anchors.empty() ? tail : step).push_back(group);
  const OpKernel& kernel = c.kernel();
  const Node& first = kernel[step[0].anchors[0]];
  input = first.operands[0];
  linear = first.op == Op::kLinear;
  type = register_type(first.type);
  tokens = rows_of(kernel[input].shape);
  depth = kernel[input].shape.back();
  if (kernel[input].op == Op::kRmsnorm && !c.lowering().fusion.stored[input]) {
    norm = &kernel[input];
    input = norm->operands[0];
  }
  for (const Group& group : step)
    for (const NodeId anchor : group.anchors)
      matrices.push_back({kernel[anchor].operands[1], kernel.operand(anchor, 1).type, kernel[anchor].shape.back(),
                          kernel[anchor].chosen()});
}

int64_t Products::weight_bytes(const Case& c) const {
  int64_t total = 0;
  for (const Matrix& m : matrices) total += bytes_of(m.type, std::min(c.bound(m.outputs * depth), kMaxElements));
  return total;
}

Values Products::read_input(Frame& k, const Index& at, int count, Var& squares) const {
  Values x = k.read(input, at, count, type);
  if (!norm) return x;
  for (const Value& element : x) squares = fma(element, element, squares);
  if (norm->operands[1] == kAbsent) return x;
  const Values gamma = k.read(norm->operands[1], {Value::u32(0), at.column}, count, type);
  for (int i = 0; i < count; i++) x[i] = x[i] * gamma[i];
  return x;
}

Value Products::norm_factor(Frame& k, const Value& squares) const {
  const Value mean = squares * reciprocal(k, max(k.dim(depth), 1).to(type));
  return inverse_root(k, mean + k.setting(norm->operands[2], type, kDefaultEpsilon));
}

void Products::finish_run(Frame& k, const Index& at, const std::vector<Vars>& sums, int first, int count,
                          const Value& factor) const {
  std::vector<Values> results(sums.size());
  for (size_t m = 0; m < sums.size(); m++)
    for (int n = first; n < first + count; n++) results[m].push_back(norm ? sums[m][n] * factor : sums[m][n].get());
  k.when((at.row < k.dim(tokens)) & (at.column < k.dim(matrices[0].outputs)), [&] { k.finish(step[0], at, results); });
}

void Products::for_each_group(const std::function<void(const Group&, size_t)>& body) const {
  size_t first = 0;
  for (const Group& group : step) {
    body(group, first);
    first += group.anchors.size();
  }
}

void schedule_products(const Case& c, const Step& step) {
  const Products p(c, step);
  const int mma_from = c.choose("mma.from", 2);
  gemv(c.between(p.tokens, 1, mma_from - 1), p, gemv_stream);
  gemv(c.between(p.tokens, mma_from, kGemvTokens), p, gemv_mma);
  gemm(c.between(p.tokens, kGemvTokens + 1, kUnbounded), p);
}

}  // namespace kgen
