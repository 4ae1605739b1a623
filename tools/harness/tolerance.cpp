#include "tools/harness/tolerance.h"

#include <algorithm>
#include <map>

#include "ir/op/passes/passes.h"

namespace kgen {
namespace {

/// Of any op in f32, with its approximate exponentials and long sums.
constexpr double kSingleError = 1e-10;
/// Of a product whose activations are rounded to 8 bits in groups of 32, or to TF32.
constexpr double kFastError = 1e-4;

/// Both sides round, but a value near a tie may round either way.
double rounding_error(DType type) {
  switch (type) {
    case DType::kF64: return 1e-24;
    case DType::kF32: return 1e-14;
    case DType::kF16: return 0x1p-22;
    case DType::kBf16: return 0x1p-16;
    case DType::kF8e4m3: return 0x1p-10;
    case DType::kQ8_0: return 0x1p-16;
    default: return is_block(type) ? 0x1p-8 : 0;
  }
}

/// What each node is computed from. An op that reads a cache depends on the last store to it.
class Sources {
 public:
  explicit Sources(const OpKernel& kernel) : kernel_(kernel), sources_(kernel.nodes.size()) {
    for (NodeId id = 0; id < std::ssize(sources_); id++) {
      for (const NodeId operand : kernel[id].operands)
        if (operand != kAbsent) sources_[id].push_back(latest(operand));
      if (kernel[id].written() != kAbsent) last_store_[kernel.viewed(kernel[id].written())] = id;
    }
  }

  const std::vector<NodeId>& of(NodeId id) const { return sources_[id]; }

  /// The node that last wrote what `id` views.
  NodeId latest(NodeId id) const {
    const auto store = last_store_.find(kernel_.viewed(id));
    return store == last_store_.end() ? kernel_.viewed(id) : store->second;
  }

 private:
  const OpKernel& kernel_;
  std::vector<std::vector<NodeId>> sources_;
  std::map<NodeId, NodeId> last_store_;
};

/// An op counts once however many paths lead from it, or each residual connection would double the sum.
double summed_error(const OpKernel& kernel, const Sources& sources, const std::vector<OwnError>& errors, NodeId root) {
  std::vector<bool> reached(root + 1);
  reached[root] = true;
  double total = 0;
  for (NodeId id = root; id >= 0; id--) {
    if (!reached[id] || is_integer(kernel[id].type)) continue;
    total += errors[id].total();
    for (const NodeId source : sources.of(id)) reached[source] = true;
  }
  return total;
}

/// For each node, all but the size of the error.
std::vector<Tolerance> find_jumps(const OpKernel& kernel, const Sources& sources, const std::vector<OwnError>& errors) {
  std::vector<Tolerance> all(kernel.nodes.size());
  std::vector<bool> rounded(kernel.nodes.size());
  for (NodeId id = 0; id < std::ssize(all); id++) {
    const Node& node = kernel[id];
    bool from_rounded = false;
    for (const NodeId source : sources.of(id)) {
      from_rounded |= rounded[source];
      all[id].picks |= all[source].picks;
      all[id].steps |= all[source].steps;
    }
    rounded[id] = !is_integer(node.type) && (from_rounded || errors[id].total() > 0);
    const Errors kind = node.op->results[node.result].errors;
    const bool coarse =
        is_integer(node.type) || kind == Errors::kSteps || rounding_error(node.type) >= rounding_error(DType::kF8e4m3);
    if (from_rounded && coarse) (kind == Errors::kPicks ? all[id].picks : all[id].steps) = true;
    all[id].steps |= decides_by_a_sum(node);
  }
  return all;
}

double computing_error(const OpKernel& kernel, const Node& node, const std::vector<std::optional<DType>>& narrow) {
  if (decides_by_a_sum(node)) return kSingleError;
  if (node.is(Access::kLeaf) || node.is(Access::kView) || is_integer(node.type)) return 0;
  if (node.is(ops::kCast) || node.is(Access::kEffect)) return rounding_error(node.type);
  if (node.type == DType::kF64) return rounding_error(DType::kF64);
  if (node.is(Access::kContraction) && is_fast(kernel, node)) return kFastError;
  if (node.is(ops::kDeltaRule) && node.word("precision") == "fast") return kFastError;
  if (node.is(Access::kAttention) && node.word("precision") != "exact") {
    // Over a narrow cache the queries and the weights are rounded to 16 bits, and so are decoded keys and values.
    const NodeId id = node.operands[AttentionOperand::kK];
    const DType keys = narrow[kernel.viewed(id)].value_or(kernel[id].type);
    if (keys == DType::kF16 || keys == DType::kBf16) return 2 * rounding_error(keys);
    if (is_block(keys)) return 4 * rounding_error(DType::kF16);
  }
  return kSingleError;
}

}  // namespace

bool decides_by_a_sum(const Node& node) {
  return node.type == DType::kI1 && node.op->results[node.result].errors == Errors::kSums;
}

std::vector<OwnError> own_errors(const OpKernel& kernel) {
  const std::vector<std::optional<DType>> narrow = narrow_types(kernel);
  std::vector<OwnError> all;
  for (NodeId id = 0; id < std::ssize(kernel.nodes); id++) {
    const std::optional<DType> type = narrow[id];
    all.push_back(
        {.computing = computing_error(kernel, kernel[id], narrow), .narrowing = type ? rounding_error(*type) : 0});
  }
  return all;
}

std::vector<Tolerance> tolerances(const OpKernel& kernel) {
  const Sources sources(kernel);
  const std::vector<OwnError> errors = own_errors(kernel);
  const std::vector<Tolerance> jumps = find_jumps(kernel, sources, errors);
  std::vector<Tolerance> all(kernel.bindings.size());
  for (size_t i = 0; i < all.size(); i++) {
    const Parameter& p = kernel.signature.parameters[i];
    if (!p.written()) continue;
    const NodeId root = sources.latest(kernel.bindings[i]);
    all[i] = jumps[root];
    all[i].error = std::max(summed_error(kernel, sources, errors, root), rounding_error(p.type));
  }
  return all;
}

}  // namespace kgen
