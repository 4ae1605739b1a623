#include "ir/op/passes/passes.h"

namespace kgen {
namespace {

/// The float type of all tensors that a value is computed from: f16, bf16, or f32 for any other and for a mix. It is
/// empty for numbers, scalars and integers, which take the type of what they meet in PyTorch too.
using Origin = std::optional<DType>;

bool is_narrow(Origin type) { return type == DType::kF16 || type == DType::kBf16; }

std::vector<Origin> find_origins(const OpKernel& kernel) {
  std::vector<Origin> origins;
  for (const Node& node : kernel.nodes) {
    Origin& origin = origins.emplace_back();
    if (is_integer(node.type) || (node.is(Access::kLeaf) && node.shape.empty())) continue;
    if (node.is(ops::kParameter) || (node.is(ops::kCast) && (origins[node.operands[0]] || is_narrow(node.type)))) {
      origin = is_narrow(node.type) ? node.type : DType::kF32;
      continue;
    }
    for (size_t i = 0; i < node.operands.size(); i++) {
      // Settings such as a rope's factors or an attention's bias do not decide the type.
      if (!node.has_operand(i) || node.op->operands[i].given == Given::kByName) continue;
      const Origin other = origins[node.operands[i]];
      if (other) origin = !origin || origin == other ? other : DType::kF32;
    }
  }
  return origins;
}

}  // namespace

Dim tokens_of(const OpKernel& kernel, const Node& product) {
  const Shape& input = kernel[product.operands[ProductOperand::kInput]].shape;
  if (product.has_operand(ProductOperand::kExperts)) {
    const Shape& ids = kernel[product.operands[ProductOperand::kExperts]].shape;
    return ids.size() == 1 ? rows_of(input) : rows_of(ids);
  }
  if (kernel[product.operands[ProductOperand::kWeights]].shape.size() == 2) return rows_of(input);
  return columns_of(leading(input, 1));
}

std::vector<std::optional<DType>> narrow_types(const OpKernel& kernel, std::span<const FixedDim> fixed) {
  const std::vector<Origin> origins = find_origins(kernel);
  std::vector<std::optional<DType>> types(kernel.nodes.size());
  const auto round = [&](NodeId id) {
    if (kernel[id].type == DType::kF32) types[kernel.viewed(id)] = origins[id];
  };
  for (const Node& node : kernel.nodes) {
    if (!node.is(Access::kContraction) && !node.is(Access::kAttention)) continue;
    if (node.type != DType::kF32 || node.word("precision") == "exact") continue;
    // These are a product's input and weights, or an attention's values and keys.
    const NodeId first = node.operands[node.is(Access::kAttention) ? 2 : 0];
    const NodeId second = node.operands[1];
    if (!is_narrow(origins[second]) || origins[first] != origins[second]) continue;
    if (node.is(Access::kContraction)) {
      const bool few = upper_bound(specialise(tokens_of(kernel, node), fixed), kernel.signature.symbols) <= kGemvTokens;
      // `fast` already reaches f16 weights, and scales its rows so that they cannot overflow.
      if (few || (is_fast(kernel, node) && kernel[second].type == DType::kF16)) continue;
    }
    round(first);
    round(second);
    if (origins[node.operands[0]] == origins[second]) round(node.operands[0]);
  }
  return types;
}

}  // namespace kgen
