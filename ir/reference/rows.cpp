// The reference of the ops along one axis.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/reference/ops.h"

namespace kgen::reference {
namespace {

template <class T>
using Line = std::vector<T>;

/// Replaces each line along the op's axis by what `apply` makes of it, which may have another length.
template <class Out, class In, class Apply>
std::vector<Out> along_axis(const Call& call, const std::vector<In>& x, Apply apply) {
  const Extents& shape = call.in[0]->shape;
  const bool has_axis = std::ranges::count(call.node.op->attributes, "axis", &AttributeDef::name) > 0;
  const size_t axis = has_axis ? call.node.setting("axis") : shape.size() - 1;
  const int64_t inner = element_count(std::span(shape).subspan(axis + 1));
  const int64_t lines = element_count(std::span(shape).first(axis)) * inner;
  std::vector<Out> out(element_count(call.shape));
  for (int64_t i = 0; i < lines && !out.empty(); i++) {
    Line<In> line(shape[axis]);
    for (int64_t j = 0; j < shape[axis]; j++) line[j] = x[(i / inner * shape[axis] + j) * inner + i % inner];
    const Line<Out> result = apply(line);
    for (int64_t j = 0; j < std::ssize(result); j++)
      out[(i / inner * std::ssize(result) + j) * inner + i % inner] = result[j];
  }
  return out;
}

/// How the elements of one type compare and add. A NaN counts as the largest value, as in NumPy.
struct Reals {
  using Element = double;
  static bool less(double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); }
  static bool is_nan(double a) { return std::isnan(a); }
  static double add(double a, double b) { return a + b; }
  static double lowest() { return -HUGE_VAL; }
  static double highest() { return HUGE_VAL; }
};

struct Integers {
  using Element = int64_t;
  DType type;

  bool less(int64_t a, int64_t b) const { return integer_less(type, a, b); }
  static bool is_nan(int64_t /*a*/) { return false; }
  /// As unsigned, where a sum wraps as the card's does.
  static int64_t add(int64_t a, int64_t b) {
    return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  }
  int64_t lowest() const {
    return info(type).kind == TypeInfo::kSigned ? static_cast<int64_t>(uint64_t{1} << (info(type).bytes * 8 - 1)) : 0;
  }
  int64_t highest() const { return ~lowest(); }
};

/// An op on floats and integers alike. `apply` takes their arithmetic and a line.
template <class Apply>
Ops::mapped_type of_any_type(Apply apply) {
  return [apply](const Call& call) {
    const auto run = [&](const auto& arithmetic, const auto& x) {
      const auto one = [&](const auto& line) { return apply(call, arithmetic, line); };
      return call.result(along_axis<typename decltype(one(x))::value_type>(call, x, one));
    };
    const HostTensor& x = *call.in[0];
    return is_integer(x.type) ? run(Integers{compute_type(x.type)}, integers(x)) : run(Reals{}, decode(x));
  };
}

Ops::mapped_type of_floats(Line<double> (*apply)(const Call&, Line<double>)) {
  return [apply](const Call& call) {
    return call.result(
        along_axis<double>(call, decode(*call.in[0]), [&](const Line<double>& line) { return apply(call, line); }));
  };
}

/// The columns of the `count` largest elements, in falling order. Of equals the first comes first.
template <class Arithmetic, class T>
Line<int64_t> largest_columns(const Arithmetic& arithmetic, const Line<T>& line, int64_t count) {
  Line<int64_t> columns(line.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::partial_sort(columns, columns.begin() + std::min(count, std::ssize(line)), [&](int64_t i, int64_t j) {
    return arithmetic.less(line[j], line[i]) || (!arithmetic.less(line[i], line[j]) && i < j);
  });
  columns.resize(count);
  return columns;
}

constexpr auto kSum = [](const Call&, const auto& arithmetic, const auto& line) {
  std::ranges::range_value_t<decltype(line)> total = 0;
  for (const auto x : line) total = arithmetic.add(total, x);
  return std::vector{total};
};

constexpr auto kCumulativeSum = [](const Call&, const auto& arithmetic, auto line) {
  for (size_t i = 1; i < line.size(); i++) line[i] = arithmetic.add(line[i - 1], line[i]);
  return line;
};

constexpr auto kMax = [](const Call&, const auto& arithmetic, const auto& line) {
  return std::vector{line.empty() ? arithmetic.lowest() : line[largest_columns(arithmetic, line, 1)[0]]};
};

constexpr auto kMin = [](const Call&, const auto& arithmetic, const auto& line) {
  auto least = line.empty() ? arithmetic.highest() : line[0];
  for (const auto x : line)
    if (arithmetic.is_nan(x) || (!arithmetic.is_nan(least) && arithmetic.less(x, least))) least = x;
  return std::vector{least};
};

constexpr auto kArgmax = [](const Call&, const auto& arithmetic, const auto& line) {
  return largest_columns(arithmetic, line, 1);
};

constexpr auto kTopIds = [](const Call& call, const auto& arithmetic, const auto& line) {
  return largest_columns(arithmetic, line, call.shape.back());
};

constexpr auto kTopValues = [](const Call& call, const auto& arithmetic, const auto& line) {
  std::remove_cvref_t<decltype(line)> values;
  for (const int64_t column : largest_columns(arithmetic, line, call.shape.back())) values.push_back(line[column]);
  return values;
};

HostTensor topk(const Call& call) {
  return (call.node.result == 0 ? of_any_type(kTopValues) : of_any_type(kTopIds))(call);
}

/// 1 for each element that is kept.
Line<int64_t> nucleus_of(const Line<double>& line, double top_k, double top_p, double min_p) {
  const int64_t size = std::ssize(line);
  const bool keeps_all = top_k <= 0 || top_k >= static_cast<double>(size);
  const Line<int64_t> order = largest_columns(Reals{}, line, keeps_all ? size : static_cast<int64_t>(top_k));
  const double top = line[order[0]];
  const auto weight = [&](int64_t column) {
    return Reals::less(line[column], top) ? std::fmax(std::exp(line[column] - top), 0) : 1;
  };
  double total = 0;
  for (const int64_t column : order) total += weight(column);
  Line<int64_t> kept(size);
  double before = 0;
  for (const int64_t column : order) {
    const bool within_top_p = before == 0 || !(top_p < 1) || before < top_p * total;
    kept[column] = within_top_p && !(weight(column) < std::min(min_p, 1.0)) ? 1 : 0;
    before += weight(column);
  }
  return kept;
}

HostTensor nucleus(const Call& call) {
  using enum NucleusOperand::Index;
  Extents by_row = call.shape;
  by_row.back() = 1;
  int64_t row = 0;
  const auto setting = [&](size_t which, double fallback) {
    const HostTensor* given = call.operand(which);
    return given ? decode(*given)[broadcast(row, by_row, given->shape)] : fallback;
  };
  return call.result(along_axis<int64_t>(call, decode(*call.in[kX]), [&](const Line<double>& line) {
    Line<int64_t> kept = nucleus_of(line, setting(kTopK, 0), setting(kTopP, 1), setting(kMinP, 0));
    row++;
    return kept;
  }));
}

Line<double> mean(const Call& /*call*/, Line<double> line) {
  return {std::accumulate(line.begin(), line.end(), 0.0) / static_cast<double>(line.size())};
}

Line<double> softmax_of(const Call& /*call*/, Line<double> line) {
  softmax(line);
  return line;
}

Line<double> rmsnorm(const Call& call, Line<double> line) {
  const std::vector<double> gamma = call.in[1] ? decode(*call.in[1]) : std::vector(line.size(), 1.0);
  const double squares = std::inner_product(line.begin(), line.end(), line.begin(), 0.0);
  const double factor = 1 / std::sqrt(squares / static_cast<double>(line.size()) + call.setting(2, kDefaultEpsilon));
  for (size_t i = 0; i < line.size(); i++) line[i] *= factor * gamma[i];
  return line;
}

}  // namespace

void softmax(std::span<double> row) {
  if (row.empty()) return;
  const double top = *std::ranges::max_element(row, Reals::less);
  double total = 0;
  for (double& x : row) {
    x = top == -HUGE_VAL ? 0 : std::exp(x - top);
    total += x;
  }
  for (double& x : row) x = total == 0 ? 0 : x / total;
}

Ops row_ops() {
  return {
      {ops::kSum, of_any_type(kSum)},
      {"max", of_any_type(kMax)},
      {"min", of_any_type(kMin)},
      {"argmax", of_any_type(kArgmax)},
      {"cumsum", of_any_type(kCumulativeSum)},
      {"topk", topk},
      {"nucleus", nucleus},
      {"mean", of_floats(mean)},
      {"softmax", of_floats(softmax_of)},
      {"rmsnorm", of_floats(rmsnorm)},
  };
}

}  // namespace kgen::reference
