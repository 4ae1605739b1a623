#include "compiler/schedules/product.h"

#include "compiler/kernel/math.h"
#include "compiler/kernel/row.h"
#include "compiler/schedules/gemm/gemm.h"

namespace kgen {

using enum ProductOperand::Index;

namespace {

Matrix matrix_of(const OpKernel& kernel, const Node& product) {
  const Node& weights = kernel[product.operands[kWeights]];
  const int64_t axis = std::ssize(weights.shape) - 2;
  const bool is_part =
      product.is(ops::kLinear) && axis > 0 && weights.is(ops::kSlice) && weights.setting("axis") == axis;
  const NodeId whole = is_part ? weights.operands[0] : product.operands[kWeights];
  return {.weight = whole,
          .type = weights.type,
          .outputs = product.shape.back(),
          .height = kernel[whole].shape[axis],
          .first_row = is_part ? weights.dim("from") : Dim(0),
          .fast = is_fast(kernel, product)};
}

}  // namespace

Products::Products(const Case& c, Step groups) : step(std::move(groups)) {
  const OpKernel& kernel = c.kernel();
  const Node& first = kernel[step[0].anchors[0]];
  const Shape& weights = kernel[first.operands[kWeights]].shape;
  input = first.operands[kInput];
  if (first.has_operand(kExperts)) experts = first.operands[kExperts];
  if (c.lowering().fusion.carried.contains(input)) carried = c.lowering().fusion.carried.at(input);
  linear = first.is(ops::kLinear);
  grouped = weights.size() > 2;
  type = register_type(first.type);
  tokens = rows_of(first.shape);
  run = tokens_of(kernel, first);
  depth = kernel[input].shape.back();
  stack_size = product(leading(weights, 2));
  for (const Group& group : step)
    for (const NodeId anchor : group.anchors) matrices.push_back(matrix_of(kernel, kernel[anchor]));
  summed = sum_of_experts(kernel, c.lowering().fusion, step[0]);
}

std::vector<DType> Products::weight_types() const {
  std::vector<DType> types(matrices.size());
  std::ranges::transform(matrices, types.begin(), &Matrix::type);
  return types;
}

int Products::row_alignment(const Case& c, const Matrix& matrix) const {
  const TypeInfo& t = info(matrix.type);
  return power_of_two_in(int64_t{std::max(c.vector(depth, 16 * t.block) / t.block, 1)} * t.bytes, 16);
}

Value Products::columns_from(Frame& k, const Value& step, int width) const {
  return k.facts().vector(depth, width) == width ? Value::u32(width) : k.narrow(depth) - step * width;
}

int64_t Products::weight_bytes(const Case& c) const {
  const int64_t used = std::min(c.bound(stack_size), c.bound(tokens));
  int64_t total = 0;
  for (const Matrix& m : matrices)
    total += bytes_of(m.type, std::min(saturating_product(c.bound(m.outputs * depth), used), kMaxElements));
  return total;
}

Value Products::input_row(Frame& k, const Value& token) const {
  const Shape& shape = k.node(input).shape;
  if (rows_of(shape) == tokens) return token;
  if (experts != kAbsent) return token / k.dim(k.node(experts).shape.back());
  return k.broadcast(k.node(step[0].anchors[0]).shape, shape, {token, Value::u32(0)}).row;
}

Pick Products::pick(Frame& k, const Value& token) const {
  if (!grouped) return {};
  if (experts != kAbsent) {
    const Value id = k.read_flat(experts, token).to(Type::kU64);  // A negative id becomes a huge one.
    const Value valid = id < k.dim(stack_size);
    return {.matrix = k.widened(select(valid, id, 0), k.facts().bound(stack_size)), .valid = valid};
  }
  // Both stacks count as the rows of a tensor with one column.
  Shape batch = leading(k.node(step[0].anchors[0]).shape, k.node(input).shape.size() == 1 ? 1 : 2);
  Shape stack = leading(k.node(matrices[0].weight).shape, 2);
  batch.emplace_back(1);
  stack.emplace_back(1);
  return {.matrix = k.broadcast(batch, stack, {token / k.dim(run), Value::u32(0)}).row};
}

Value Products::weight_row(Frame& k, const Matrix& matrix, const Pick& pick, const Value& row) const {
  if (!grouped) return row;
  const int64_t bound = k.facts().bound(rows_of(k.node(matrix.weight).shape));
  return k.widened(pick.matrix, bound) * k.dim(matrix.height) + k.dim(matrix.first_row) + row;
}

Values Products::read_input(Frame& k, const Index& at, int count, Var& statistic) const {
  if (!scales()) return k.read(input, at, count, type);
  const NodeId terms = k.node(carried.statistics[0]).operands[0];
  Values x;
  k.share_reads([&] {
    k.with_value(carried.scale, k.real(register_type(k.node(carried.scale).type), 1),
                 [&] { x = k.read(input, at, count, type); });
    const Node& term = k.node(terms);
    if (!term.is(ops::kMultiply) || k.facts().lowering().fusion.stored[terms]) {
      for (const Value& element : k.read(terms, at, count, type)) statistic += element;
      return;
    }
    const Values a = k.read_broadcast(term.shape, term.operands[0], at, count);
    const Values b = k.read_broadcast(term.shape, term.operands[1], at, count);
    for (int i = 0; i < count; i++) statistic = fma(a[i].to(type), b[i].to(type), statistic);
  });
  return x;
}

Value Products::row_factor(Frame& k, const Value& input_row, const Value& statistic) const {
  Value scale;
  k.with_value(carried.statistics[0], statistic,
               [&] { scale = k.read(carried.scale, {input_row, Value::u32(0)}).to(type); });
  // An empty row may have no finite scale, but its sums are zeros.
  return select(k.dim(depth) == 0, k.real(type, 1), carried.divides ? 1 / scale : scale);
}

Value Products::corrected(const Value& sum, const Value& factor, const Pick& pick) const {
  return select(pick.valid, scales() ? sum * factor : sum, 0);
}

void Products::with_statistics(Frame& k, const Value& input_row, int team, const Builder::Body& body) const {
  constexpr int kMostHeld = 32;
  if (!needs_statistics_first()) {
    body();
    return;
  }
  const Case& c = k.facts();
  const RowLayout layout = RowLayout::for_team(c.vector(depth, 4), team, c.bound(depth), kMostHeld);
  Row(k, layout, input_row, Value::u32(0), k.dim(depth)).with_statistics(carried.statistics, kAbsent, body);
}

int Products::statistics_bytes() const {
  constexpr int kTwoWordsOfEachWarp = 2 * 8 * kWarpSize;
  return needs_statistics_first() ? static_cast<int>(carried.statistics.size()) * kTwoWordsOfEachWarp : 0;
}

void Products::for_each_group(const std::function<void(const Group&, size_t)>& body) const {
  size_t first = 0;
  for (const Group& group : step) {
    body(group, first);
    first += group.anchors.size();
  }
}

std::vector<Task> product_tasks(const Case& c, const Step& step) {
  constexpr int64_t kLargeMatrix = 1 << 20;
  constexpr int64_t kManyProducts = 1 << 27;
  const Products p(c, step);
  const int64_t size = c.bound(p.matrices[0].outputs * p.depth);
  // In a GEMM with open sizes, the calls with few tokens are not worth a warning.
  const bool large_gemv = size >= kLargeMatrix && (p.depth.is_fixed() || c.bound(p.run) <= kGemvTokens);
  const bool large_gemm = saturating_product(size, c.bound(p.tokens)) >= kManyProducts;
  const int few_from = p.grouped ? kGemvTokens + 1 : c.choose("mma.from", 2);
  const auto [many, odd] = within_gemm_limits(c.between(p.run, kGemvTokens + 1, kUnbounded), p);
  return {{.work = Work::kOneToken, .calls = c.between(p.run, 1, few_from - 1), .large = large_gemv},
          {.work = Work::kFewTokens, .calls = c.between(p.run, few_from, kGemvTokens), .large = large_gemv},
          {.work = Work::kManyTokens, .calls = many, .large = large_gemm},
          {.work = Work::kOddProduct, .calls = odd}};
}

std::optional<Offer> decline_gaps(const Case& c, const Products& p) {
  if (std::ranges::all_of(p.matrices, [&](const Matrix& m) { return c.dense_storage(m.weight).has_value(); }))
    return std::nullopt;
  return Offer::decline("the weights are computed, or have gaps",
                        "pass the weights without `strided`, and take only whole rows of them");
}

std::optional<Offer> decline_rounded_input(const Case& c, const Products& p) {
  if (!p.linear || p.type != Type::kF32 || !is_block(p.matrices[0].type))
    return Offer::decline("it takes linear over block weights");
  if (!p.matrices[0].fast)
    return Offer::decline("the input of block weights would be rounded to 8 bits", "leave out `precision = exact`");
  return decline_gaps(c, p);
}

Offer offer_each_group(const Step& step, void (*build)(const Case&, const Products&)) {
  return Offer::take([step, build](const Case& c) {
    for (const Group& group : step) {
      const Products p(c, {group});
      for (const Case& variant : c.by_alignment({p.linear ? p.depth : p.matrices[0].outputs})) build(variant, p);
    }
  });
}

}  // namespace kgen
