// `linear` and `matmul`: plain, over a batch of matrices, or with a matrix chosen for each row.
#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

using enum ProductOperand::Index;

Shape shape_with_experts(Typing& t) {
  t.expect_rank(kWeights, 3, 3, "[experts, N, K]");
  t.expect_indices(kExperts);
  t.expect_rank(kExperts, 1, kMaxRank - 1, "[M, U]");
  const Shape& ids = t.in(kExperts).shape;
  const Shape rows = leading(t.in(kInput).shape, 1);
  if (rows != ids && rows != leading(ids, 1))
    Typing::reject(kExperts, strf("{}, and {}", t.subject(kInput), t.subject(kExperts)),
                   "with experts[M, U], x is [M, K] or [M, U, K]");
  if (!t.require_at_most(1, t.in(kWeights).shape[0]))
    Typing::reject(kWeights, t.subject(kWeights), "it needs an expert");
  return ids;
}

Shape shape_with_batch(const Typing& t) {
  const Shape& input = t.in(kInput).shape;
  Shape shape = Typing::broadcast(leading(input, 2), leading(t.in(kWeights).shape, 2), kWeights);
  if (input.size() > 1) shape.push_back(input[input.size() - 2]);
  return shape;
}

void contraction(Typing& t) {
  const bool linear = t.node.is(ops::kLinear);
  t.expect_rank(kInput, 1, kMaxRank, "[M, K]");
  t.expect_rank(kWeights, 2, kMaxRank, linear ? "[N, K]" : "[K, N]");
  const Dim& depth = t.in(kInput).shape.back();
  const Shape& weights = t.in(kWeights).shape;
  const Dim& k = weights[weights.size() - (linear ? 1 : 2)];
  const Dim& n = weights[weights.size() - (linear ? 2 : 1)];
  if (k != depth)
    Typing::reject(kWeights,
                   strf("the shapes of {} do not match: {} has K = {}, but {} has K = {}", t.node.op->name,
                        describe(t.in(kInput)), depth.text(), describe(t.in(kWeights)), k.text()),
                   n == depth ? strf("this operand is laid out the other way: use {}", linear ? "matmul" : "linear")
                   : linear   ? "linear takes x[M, K] and w[N, K]"
                              : "matmul takes a[M, K] and b[K, N]");
  Shape shape = t.has(kExperts) ? shape_with_experts(t) : shape_with_batch(t);
  shape.push_back(n);
  t.result(t.common_type({kInput, kWeights}), shape);
}

/// The scales multiply the result, in f32 for an integer product.
NodeId apply_scales(OpBuilder& b, const Node& node) {
  Node plain = node;
  plain.operands[kScaleA] = kAbsent;
  plain.operands[kScaleB] = kAbsent;
  NodeId value = b.add(plain);
  if (is_integer(node.type)) value = b.cast(value, DType::kF32);
  for (const auto scale : {kScaleA, kScaleB})
    if (node.has_operand(scale)) value = b.add(ops::kMultiply, {value, node.operands[scale]});
  return value;
}

/// Each product is the other over transposed weights. So weights whose last axis has been moved are taken as they lie.
NodeId undo_transpose(OpBuilder& b, const Node& node) {
  const Node weights = b.kernel()[node.operands[kWeights]];
  if (!weights.is(ops::kTranspose) || node.has_operand(kExperts)) return kAbsent;
  Shape axes = weights.list("axes");
  const size_t last = axes.size() - 1;
  if (axes[last - 1] != Dim(static_cast<int64_t>(last))) return kAbsent;
  std::swap(axes[last - 1], axes[last]);
  const bool in_order = std::ranges::is_sorted(axes, {}, &Dim::number);
  const NodeId source = in_order ? weights.operands[0] : b.add(ops::kTranspose, weights.operands, {{"axes", axes}});
  return b.add(node.is(ops::kLinear) ? "matmul" : ops::kLinear, {node.operands[kInput], source},
               {{"precision", node.attribute("precision")}});
}

NodeId simplify_product(OpBuilder& b, const Node& node) {
  return node.has_operand(kScaleA) || node.has_operand(kScaleB) ? apply_scales(b, node) : undo_transpose(b, node);
}

/// A batch of one matrix is a plain product.
NodeId expand_product(OpBuilder& b, const Node& node) {
  const Shape weights = b.kernel()[node.operands[kWeights]].shape;
  if (weights.size() == 2 || node.has_operand(kExperts) || product(leading(weights, 2)) != Dim(1)) return kAbsent;
  Node plain = node;
  plain.operands[kWeights] = b.reshape(node.operands[kWeights], {weights.end() - 2, weights.end()});
  return b.reshape(b.add(plain), node.shape);
}

OpDef product_def(std::string_view name, std::string_view input, std::string_view weights) {
  return {.name = name,
          .access = Access::kContraction,
          .operands = {{.name = input},
                       {.name = weights, .meaning = Meaning::kWeights},
                       {.name = "scale_a", .given = Given::kByName},
                       {.name = "scale_b", .given = Given::kByName}},
          .attributes = {precision_attribute()},
          .results = {{.errors = Errors::kSums}},
          .rule = contraction,
          .simplify = simplify_product,
          .expand = expand_product};
}

}  // namespace

AttributeDef precision_attribute() {
  return {.name = "precision", .kind = AttributeDef::kWord, .given = Given::kByName, .words = {"exact", "fast"}};
}

bool is_fast(const OpKernel& kernel, const Node& product) {
  if (product.has("precision")) return product.word("precision") == "fast";
  const DType weights = kernel[product.operands[kWeights]].type;
  return is_block(weights) || (weights == DType::kF8e4m3 && kernel[product.operands[kInput]].type == DType::kF8e4m3);
}

std::vector<OpDef> product_ops() {
  OpDef linear = product_def(ops::kLinear, "x", "w");
  linear.operands.push_back({.name = "experts", .given = Given::kByName, .meaning = Meaning::kExpertId});
  return {linear, product_def("matmul", "a", "b")};
}

}  // namespace kgen
