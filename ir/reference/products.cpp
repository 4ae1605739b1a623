// The reference of `linear` and `matmul`.
#include <numeric>

#include "ir/reference/ops.h"
#include "support/parallel.h"

namespace kgen::reference {
namespace {

using enum ProductOperand::Index;

struct RowPair {
  int64_t result;
  int64_t input;
};

Extents without_last(const Extents& shape, size_t count) {
  return {shape.begin(), shape.end() - static_cast<ptrdiff_t>(std::min(count, shape.size()))};
}

/// For each matrix of weights, the rows that it multiplies.
std::map<int64_t, std::vector<RowPair>> rows_by_matrix(const Call& call) {
  const Extents& input = call.in[kInput]->shape;
  const Extents& weights = call.in[kWeights]->shape;
  const int64_t rows = element_count(without_last(call.shape, 1));
  std::map<int64_t, std::vector<RowPair>> all;
  if (const HostTensor* experts = call.operand(kExperts)) {
    const std::vector<int64_t> ids = integers(*experts);
    const int64_t sharing = input.size() == call.shape.size() ? 1 : experts->shape.back();
    for (int64_t row = 0; row < rows; row++)
      if (ids[row] >= 0 && ids[row] < weights[0]) all[ids[row]].push_back({row, row / sharing});
    return all;
  }
  const int64_t each = input.size() > 1 ? input[input.size() - 2] : 1;
  const Extents batch = without_last(call.shape, input.size() > 1 ? 2 : 1);
  for (int64_t row = 0; row < rows; row++)
    all[broadcast(row / each, batch, without_last(weights, 2))].push_back(
        {row, broadcast(row / each, batch, without_last(input, 2)) * each + row % each});
  return all;
}

/// `stored_row(i, width)` gives row i of all the weights, as they are stored.
template <class T, class Row>
std::vector<T> multiply(const Call& call, const std::vector<T>& a, Row stored_row) {
  const int64_t k = call.in[kInput]->shape.back();
  const int64_t n = call.shape.back();
  std::vector<T> out(element_count(call.shape));
  if (out.empty()) return out;
  for (const auto& entry : rows_by_matrix(call)) {
    const int64_t matrix = entry.first;
    const std::vector<RowPair>& rows = entry.second;
    if (call.node.is(ops::kLinear)) {
      parallel_for(n, [&](size_t j) {
        const std::vector<T> w = stored_row(matrix * n + static_cast<int64_t>(j), k);
        for (const RowPair& row : rows)
          out[row.result * n + j] = std::inner_product(w.begin(), w.end(), a.begin() + row.input * k, T{});
      });
      continue;
    }
    for (int64_t p = 0; p < k; p++) {
      const std::vector<T> b = stored_row(matrix * k + p, n);
      for (const RowPair& row : rows)
        for (int64_t j = 0; j < n; j++) out[row.result * n + j] += a[row.input * k + p] * b[j];
    }
  }
  return out;
}

std::vector<double> real_row(const HostTensor& tensor, int64_t row, int64_t width) {
  std::vector<double> values(width);
  decode(tensor.type, tensor.bytes, row * width, values);
  return values;
}

/// Integers are summed and multiplied as unsigned, where overflow wraps.
HostTensor contraction(const Call& call) {
  if (!is_integer(call.node.type))
    return call.result(multiply(call, decode(*call.in[0]),
                                [&](int64_t row, int64_t width) { return real_row(*call.in[1], row, width); }));
  const std::vector<int64_t> a = integers(*call.in[0]);
  const std::vector<int64_t> b = integers(*call.in[1]);
  const std::vector<uint64_t> sums =
      multiply(call, std::vector<uint64_t>(a.begin(), a.end()), [&](int64_t row, int64_t width) {
        return std::vector<uint64_t>(b.begin() + row * width, b.begin() + (row + 1) * width);
      });
  return call.result(std::vector<int64_t>(sums.begin(), sums.end()));
}

}  // namespace

Ops product_ops() { return {{ops::kLinear, contraction}, {"matmul", contraction}}; }

}  // namespace kgen::reference
