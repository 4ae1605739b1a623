#include "ir/reference/ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "support/parallel.h"

namespace kgen::reference {
namespace {

/// Integers are summed and multiplied as unsigned, where overflow wraps.
uint64_t bits(int64_t value) { return static_cast<uint64_t>(value); }

bool integer_less(DType type, int64_t a, int64_t b) { return type == DType::kU64 ? bits(a) < bits(b) : a < b; }

/// The index in a broadcast operand of the result's element `index`.
int64_t broadcast(int64_t index, const std::vector<int64_t>& result, const std::vector<int64_t>& operand) {
  int64_t at = 0;
  int64_t stride = 1;
  for (size_t back = 1; back <= operand.size(); back++) {
    const int64_t extent = operand[operand.size() - back];
    if (extent != 1) at += index % extent * stride;
    index /= result[result.size() - back];
    stride *= extent;
  }
  return at;
}

double apply(Op op, double a, double b) {
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return a / b;
    case Op::kSilu: return a / (1 + std::exp(-a));
    case Op::kGelu: return a / (1 + std::exp(-2 * std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a)));
    case Op::kRelu: return a < 0 ? 0 : a;
    case Op::kExp: return std::exp(a);
    default: return std::tanh(a);
  }
}

int64_t apply(Op op, DType type, int64_t a, int64_t b) {
  switch (op) {
    case Op::kAdd: return static_cast<int64_t>(bits(a) + bits(b));
    case Op::kSub: return static_cast<int64_t>(bits(a) - bits(b));
    case Op::kMul: return static_cast<int64_t>(bits(a) * bits(b));
    case Op::kRelu: return integer_less(type, a, 0) ? 0 : a;
    default:
      if (b == 0) return 0;
      if (type == DType::kU64) return static_cast<int64_t>(bits(a) / bits(b));
      return b == -1 ? static_cast<int64_t>(-bits(a)) : a / b;
  }
}

template <class T, class Apply>
HostTensor combine(const Call& call, const std::vector<T>& a, const std::vector<T>& b, Apply apply_one) {
  std::vector<T> out(element_count(call.shape));
  for (int64_t i = 0; i < std::ssize(out); i++)
    out[i] = apply_one(a[broadcast(i, call.shape, call.in.front()->shape)],
                       b[broadcast(i, call.shape, call.in.back()->shape)]);
  return call.result(out);
}

/// A NaN counts as the largest value, as in NumPy.
int64_t first_largest(std::span<const double> row) {
  const auto less = [](double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  return std::ranges::max_element(row, less) - row.begin();
}

void softmax(std::span<double> row) {
  if (row.empty()) return;
  const double top = row[first_largest(row)];
  double total = 0;
  for (double& x : row) total += x = top == -HUGE_VAL ? 0 : std::exp(x - top);
  for (double& x : row) x = total == 0 ? 0 : x / total;
}

HostTensor integer_rowwise(const Call& call, int64_t rows, int64_t columns) {
  const std::vector<int64_t> x = integers(*call.in[0]);
  const DType type = compute_type(call.in[0]->type);
  const bool with_sign = info(type).kind == TypeInfo::kSigned;
  std::vector<int64_t> out(rows);
  for (int64_t r = 0; r < rows; r++) {
    const std::span row = std::span(x).subspan(r * columns, columns);
    const auto top = std::ranges::max_element(row, [&](int64_t a, int64_t b) { return integer_less(type, a, b); });
    const auto lowest = static_cast<int64_t>(with_sign ? uint64_t{1} << (info(type).bytes * 8 - 1) : 0);
    if (call.node.op == Op::kArgmax) out[r] = top - row.begin();
    if (call.node.op == Op::kMax) out[r] = row.empty() ? lowest : *top;
    // NOLINTNEXTLINE(bugprone-fold-init-type): an unsigned sum wraps, as the card's does.
    if (call.node.op == Op::kSum) out[r] = static_cast<int64_t>(std::accumulate(row.begin(), row.end(), uint64_t{0}));
  }
  return call.result(out);
}

/// `row(i, out)` gives row i of the second operand as stored.
template <class T, class Row>
std::vector<T> multiply(const Call& call, const std::vector<T>& a, Row row) {
  const int64_t k = call.in[0]->shape.back();
  const int64_t n = call.shape.back();
  std::vector<T> out(element_count(call.shape));
  const int64_t m = n == 0 ? 0 : std::ssize(out) / n;
  if (call.node.op == Op::kLinear) {
    parallel_for(n, [&](size_t j) {
      const std::vector<T> w = row(static_cast<int64_t>(j), k);
      for (int64_t i = 0; i < m; i++) out[i * n + j] = std::inner_product(w.begin(), w.end(), a.begin() + i * k, T{});
    });
    return out;
  }
  for (int64_t p = 0; p < k; p++) {
    const std::vector<T> b = row(p, n);
    for (int64_t i = 0; i < m; i++)
      for (int64_t j = 0; j < n; j++) out[i * n + j] += a[i * k + p] * b[j];
  }
  return out;
}

std::vector<double> real_row(const HostTensor& tensor, int64_t row, int64_t width) {
  std::vector<double> values(width);
  decode(tensor.type, tensor.bytes, row * width, values);
  return values;
}

}  // namespace

HostTensor Call::result(std::span<const int64_t> values) const {
  HostTensor tensor = HostTensor::zeros(node.type, shape);
  for (size_t i = 0; i < values.size(); i++)
    encode_integer(node.type, values[i], &tensor.bytes[i * info(node.type).bytes]);
  return tensor;
}

std::vector<int64_t> integers(const HostTensor& tensor) {
  std::vector<int64_t> values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); i++) values[i] = decode_integer(tensor.type, tensor.bytes, i);
  return values;
}

HostTensor convert(const HostTensor& from, DType type) {
  if (from.type == type) return from;
  if (is_integer(from.type) && is_integer(type)) return Call{{.type = type}, from.shape, {}}.result(integers(from));
  return encode(type, from.shape, decode(from));
}

HostTensor elementwise(const Call& call) {
  const Op op = call.node.op;
  const DType type = call.node.type;
  if (op == Op::kCast) return convert(*call.in[0], type);
  if (is_integer(type))
    return combine(call, integers(convert(*call.in.front(), type)), integers(convert(*call.in.back(), type)),
                   [&](int64_t a, int64_t b) { return apply(op, type, a, b); });
  return combine(call, decode(*call.in.front()), decode(*call.in.back()),
                 [&](double a, double b) { return apply(op, a, b); });
}

HostTensor embed(const Call& call) {
  const HostTensor& table = *call.in[0];
  const int64_t bytes = bytes_of(table.type, table.shape[1]);
  HostTensor rows{table.type, call.shape, {}};
  for (const int64_t id : integers(*call.in[1]))
    rows.bytes += id >= 0 && id < table.shape[0] ? table.bytes.substr(id * bytes, bytes) : std::string(bytes, '\0');
  return convert(rows, is_integer(table.type) ? call.node.type : DType::kF64);
}

HostTensor rope(const Call& call) {
  using enum RopeOperand::Index;
  std::vector<double> x = decode(*call.in[kX]);
  const std::vector<double> positions = decode(*call.in[kPositions]);
  const int64_t size = call.shape.back();
  const int64_t heads = call.shape[call.shape.size() - 2];
  const std::vector<double> factors = call.in[kFactors] ? decode(*call.in[kFactors]) : std::vector(size / 2, 1.0);
  const double theta = call.setting(kTheta, kDefaultTheta);
  const double scale = call.setting(kScale, 1);
  for (int64_t head = 0; head * size < std::ssize(x); head++) {
    for (int64_t pair = 0; pair < size / 2; pair++) {
      const double frequency = std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(size));
      const double angle = positions[head / heads] * scale * frequency / factors[pair];
      double& a = x[head * size + (call.node.chosen() ? pair : 2 * pair)];
      double& b = x[head * size + (call.node.chosen() ? pair + size / 2 : 2 * pair + 1)];
      std::tie(a, b) = std::pair(a * std::cos(angle) - b * std::sin(angle), a * std::sin(angle) + b * std::cos(angle));
    }
  }
  return call.result(x);
}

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

HostTensor rowwise(const Call& call) {
  const std::vector<int64_t>& shape = call.in[0]->shape;
  const int64_t columns = shape.back();
  const int64_t rows = element_count(std::span(shape).first(shape.size() - 1));
  if (is_integer(call.in[0]->type)) return integer_rowwise(call, rows, columns);
  const Op op = call.node.op;
  std::vector<double> x = decode(*call.in[0]);
  const std::vector<double> gamma = op == Op::kRmsnorm && call.in[1] ? decode(*call.in[1]) : std::vector(columns, 1.0);
  std::vector<double> reduced(rows);
  for (int64_t r = 0; r < rows; r++) {
    const std::span row = std::span(x).subspan(r * columns, columns);
    if (op == Op::kSum) reduced[r] = std::accumulate(row.begin(), row.end(), 0.0);
    if (op == Op::kMax) reduced[r] = row.empty() ? -HUGE_VAL : row[first_largest(row)];
    if (op == Op::kArgmax) reduced[r] = static_cast<double>(first_largest(row));
    if (op == Op::kSoftmax) softmax(row);
    if (op != Op::kRmsnorm) continue;
    const double mean = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / static_cast<double>(columns);
    const double factor = 1 / std::sqrt(mean + call.setting(2, kDefaultEpsilon));
    for (int64_t c = 0; c < columns; c++) row[c] *= factor * gamma[c];
  }
  if (op == Op::kArgmax) return encode(call.node.type, call.shape, reduced);
  return call.result(op == Op::kRmsnorm || op == Op::kSoftmax ? x : reduced);
}

namespace {

/// Which keys each query sees.
class KeyIndex {
 public:
  explicit KeyIndex(const Call& call, int64_t queries) : call_(call), queries_(queries), page_(call.in[kK]->shape[1]) {
    for (auto [operand, list] : {std::pair{kLengths, &lengths_}, {kPages, &pages_}, {kStarts, &starts_}})
      if (call.in[operand]) *list = integers(*call.in[operand]);
    for (size_t b = 1; b < starts_.size(); b++) starts_[b] = std::max(starts_[b], starts_[b - 1]);
    batch_ = call.in[call.in[kPages] ? kPages : kK]->shape[0];
    pages_each_ = call.in[kPages] ? call.in[kPages]->shape[1] : 1;
  }

  /// Their rows in k[pages × page size].
  std::vector<int64_t> visible(int64_t query) const {
    int64_t b = batch_ - 1;
    while (b >= 0 && (query < start(b) || query >= start(b + 1))) b--;
    if (b < 0) return {};
    const int64_t capacity = pages_each_ * page_;
    const int64_t length = call_.in[kLengths] ? std::clamp<int64_t>(lengths_[b], 0, capacity) : capacity;
    const int64_t position = length - (start(b + 1) - query);
    const double window = call_.setting(kWindow, HUGE_VAL);
    std::vector<int64_t> rows;
    for (int64_t key = 0; key < (call_.node.chosen() ? position + 1 : length); key++) {
      const int64_t page = call_.in[kPages] ? pages_[b * pages_each_ + key / page_] : b;
      if (page >= 0 && page < call_.in[kK]->shape[0] && static_cast<double>(std::abs(position - key)) < window)
        rows.push_back(page * page_ + key % page_);
    }
    return rows;
  }

 private:
  using enum AttentionOperand::Index;

  int64_t start(int64_t b) const {
    if (!call_.in[kStarts]) return b * call_.shape[1];
    return b < std::ssize(starts_) ? std::clamp<int64_t>(starts_[b], 0, queries_) : queries_;
  }

  const Call& call_;
  int64_t queries_, page_, batch_, pages_each_;
  std::vector<int64_t> lengths_, pages_, starts_;
};

}  // namespace

HostTensor attention(const Call& call) {
  using enum AttentionOperand::Index;
  const std::vector<double> q = decode(*call.in[kQ]);
  const std::vector<double> k = decode(*call.in[kK]);
  const std::vector<double> v = decode(*call.in[kV]);
  const int64_t size = call.shape.back();
  const int64_t heads = call.shape[call.shape.size() - 2];
  const int64_t groups = call.in[kK]->shape[2];
  const double scale = call.setting(kScale, 1 / std::sqrt(static_cast<double>(size)));
  std::vector<double> out(q.size());
  const int64_t queries = q.empty() ? 0 : std::ssize(q) / size / heads;
  const KeyIndex keys(call, queries);
  parallel_for(queries, [&](size_t query) {
    const std::vector<int64_t> rows = keys.visible(static_cast<int64_t>(query));
    for (int64_t h = 0; h < heads; h++) {
      const int64_t at = (static_cast<int64_t>(query) * heads + h) * size;
      const auto key_at = [&](size_t j) { return (rows[j] * groups + h / (heads / groups)) * size; };
      std::vector<double> weights(rows.size());
      for (size_t j = 0; j < rows.size(); j++)
        weights[j] = scale * std::inner_product(&q[at], &q[at] + size, &k[key_at(j)], 0.0);
      softmax(weights);
      for (size_t j = 0; j < rows.size(); j++)
        for (int64_t d = 0; d < size; d++) out[at + d] += weights[j] * v[key_at(j) + d];
    }
  });
  return call.result(out);
}

}  // namespace kgen::reference
