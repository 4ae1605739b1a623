#include "tools/harness/compare.h"

#include <cmath>

#include "ir/reference.h"

namespace kgen {
namespace {

/// Of any op in f32, with its approximate exponentials and long sums.
constexpr double kSingleError = 1e-10;
/// Of a product whose activations are rounded to 8 bits in groups of 32, or to TF32.
constexpr double kFastError = 1e-4;
/// How many times the typical error one element may be off.
constexpr double kWorstElementFactor = 12;

/// Tolerances are for averages. Over fewer elements than this, the tensor may be small by chance while its error is
/// not.
constexpr double kFewElements = 64;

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

double own_error(const OpKernel& kernel, const Node& node) {
  const OpInfo::Kind kind = info(node.op).kind;
  if (kind == OpInfo::kLeaf || kind == OpInfo::kView || is_integer(node.type)) return 0;
  if (node.op == Op::kCast || node.op == Op::kStore) return rounding_error(node.type);
  if (kind == OpInfo::kProduct && node.chosen() && node.type != DType::kF64) return kFastError;
  if (kind == OpInfo::kAttention && node.type != DType::kF64) {
    // Over a narrow cache the queries and the weights are rounded to 16 bits, and so are decoded keys and values.
    const DType keys = kernel[node.operands[AttentionOperand::kK]].type;
    if (keys == DType::kF16 || keys == DType::kBf16) return 2 * rounding_error(keys);
    if (is_block(keys)) return 4 * rounding_error(DType::kF16);
  }
  return node.type == DType::kF64 ? rounding_error(DType::kF64) : kSingleError;
}

}  // namespace

std::vector<double> tolerances(const OpKernel& kernel) {
  std::vector<double> errors(kernel.nodes.size());
  for (size_t id = 0; id < errors.size(); id++) {
    const Node& node = kernel.nodes[id];
    for (const NodeId operand : node.operands)
      if (operand != kAbsent) errors[id] += errors[kernel.viewed(operand)];
    errors[id] = is_integer(node.type) ? 0 : errors[id] + own_error(kernel, node);
    if (node.op == Op::kStore) errors[kernel.viewed(node.operands[0])] = errors[id];
  }
  std::vector<double> result;
  for (size_t i = 0; i < kernel.bindings.size(); i++) {
    const DType type = kernel.signature.parameters[i].type;
    result.push_back(is_integer(type) ? 0 : std::max(errors[kernel.bindings[i]], rounding_error(type)));
  }
  return result;
}

std::string Comparison::text() const {
  return strf("{}: {}, error {:.2g} (tolerance {:.2g}); worst at [{}]: {:.9g}, expected {:.9g}", name,
              passed ? "ok" : "FAILED", error, tolerance, join(worst_at), worst_got, worst_wanted);
}

Comparison compare(const std::string& name, const HostTensor& got, const HostTensor& wanted, double tolerance) {
  const std::vector<double> a = decode(got);
  const std::vector<double> b = decode(wanted);
  double total = 0;
  for (const double x : b) total += std::isfinite(x) ? x * x : 0;
  const double typical = std::sqrt(total / static_cast<double>(std::max<size_t>(b.size(), 1)));

  tolerance *= std::max(1.0, kFewElements / static_cast<double>(std::max<size_t>(b.size(), 1)));
  Comparison result{.name = name, .tolerance = tolerance};
  double worst = 0;
  int64_t at = 0;
  for (int64_t i = 0; i < std::ssize(a); i++) {
    const bool same = is_integer(got.type)
                          ? decode_integer(got.type, got.bytes, i) == decode_integer(got.type, wanted.bytes, i)
                          : a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (same) continue;
    const double difference =
        !std::isfinite(a[i] - b[i]) ? HUGE_VAL : std::max(std::abs(a[i] - b[i]), is_integer(got.type) ? 1.0 : 0.0);
    const double relative = std::isfinite(difference) ? difference / (typical + std::abs(b[i])) : difference;
    result.error += difference * difference / total;
    if (relative > worst) worst = relative, at = i;
  }
  if (!a.empty()) result.worst_got = a[at], result.worst_wanted = b[at];
  for (size_t axis = got.shape.size(); axis-- > 0 && !a.empty(); at /= got.shape[axis])
    result.worst_at.insert(result.worst_at.begin(), at % got.shape[axis]);
  result.passed = result.error <= tolerance && worst <= kWorstElementFactor * std::sqrt(tolerance);
  return result;
}

std::vector<Comparison> compare(const OpKernel& kernel, const CallData& got, const CallData& wanted) {
  const std::vector<double> limits = tolerances(kernel);
  std::vector<Comparison> all;
  for (size_t i = 0; i < limits.size(); i++)
    if (const Parameter& p = kernel.signature.parameters[i]; p.written())
      all.push_back(compare(p.name, got.tensors[i], wanted.tensors[i], limits[i]));
  return all;
}

CallData run_reference(const OpKernel& kernel, CallData data) {
  evaluate(kernel, data.dims, data.tensors);
  return data;
}

}  // namespace kgen
