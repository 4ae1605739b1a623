// The reference of the pointwise ops.
#include <array>
#include <cmath>
#include <numbers>

#include "ir/reference/ops.h"

namespace kgen::reference {
namespace {

/// The elements of up to three operands.
struct Reals {
  double a, b, c;
};
struct Integers {
  int64_t a, b, c;
  DType type;

  // Sums and products are taken as unsigned, where overflow wraps.
  uint64_t x() const { return static_cast<uint64_t>(a); }
  uint64_t y() const { return static_cast<uint64_t>(b); }
  bool less(int64_t first, int64_t second) const { return integer_less(type, first, second); }
  bool shifts_all_out() const { return y() >= uint64_t{8} * info(type).bytes; }
};

struct Pointwise {
  std::string_view name;
  double (*real)(Reals) = nullptr;
  uint64_t (*integer)(Integers) = nullptr;
};

double truth(bool holds) { return holds ? 1 : 0; }
double smaller(double a, double b) { return std::isnan(a) || a < b ? a : b; }
double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// With the sign of the divisor, as in NumPy.
double modulo(Reals v) {
  const double rest = std::fmod(v.a, v.b);
  return rest != 0 && (rest < 0) != (v.b < 0) ? rest + v.b : rest;
}

uint64_t quotient(Integers v) {
  if (v.b == 0) return 0;
  if (v.type == DType::kU64) return v.x() / v.y();
  return v.b == -1 ? -v.x() : v.a / v.b;
}

uint64_t shifted_right(Integers v) {
  if (info(v.type).kind == TypeInfo::kSigned) return v.a >> (v.shifts_all_out() ? 63 : v.b);
  return v.shifts_all_out() ? 0 : v.x() >> v.b;
}

uint64_t clamped(Integers v) {
  const int64_t raised = v.less(v.a, v.b) ? v.b : v.a;
  return v.less(v.c, raised) ? v.c : raised;
}

uint64_t unchanged(Integers v) { return v.x(); }

uint64_t split_mix(Integers v) {
  uint64_t z = v.x() + 0x9e3779b97f4a7c15 * (static_cast<uint64_t>(v.b) + 1);
  z = 0xbf58476d1ce4e5b9 * (z ^ (z >> 30));
  z = 0x94d049bb133111eb * (z ^ (z >> 27));
  return (z ^ (z >> 31)) >> 32;
}

std::vector<Pointwise> table() {
  using I = Integers;
  using U = uint64_t;
  return {
      {"+", [](Reals v) { return v.a + v.b; }, [](I v) { return v.x() + v.y(); }},
      {"-", [](Reals v) { return v.a - v.b; }, [](I v) { return v.x() - v.y(); }},
      {"*", [](Reals v) { return v.a * v.b; }, [](I v) { return v.x() * v.y(); }},
      {"/", [](Reals v) { return v.a / v.b; }, quotient},
      {"%", modulo, [](I v) { return v.b == 0 ? 0 : v.x() - quotient(v) * v.y(); }},
      {"<", [](Reals v) { return truth(v.a < v.b); }, [](I v) -> U { return v.less(v.a, v.b); }},
      {"<=", [](Reals v) { return truth(v.a <= v.b); }, [](I v) -> U { return !v.less(v.b, v.a); }},
      {">", [](Reals v) { return truth(v.a > v.b); }, [](I v) -> U { return v.less(v.b, v.a); }},
      {">=", [](Reals v) { return truth(v.a >= v.b); }, [](I v) -> U { return !v.less(v.a, v.b); }},
      {"==", [](Reals v) { return truth(v.a == v.b); }, [](I v) -> U { return v.a == v.b; }},
      {"!=", [](Reals v) { return truth(v.a != v.b); }, [](I v) -> U { return v.a != v.b; }},
      {"&", nullptr, [](I v) { return v.x() & v.y(); }},
      {"|", nullptr, [](I v) { return v.x() | v.y(); }},
      {"^", nullptr, [](I v) { return v.x() ^ v.y(); }},
      {"~", nullptr, [](I v) { return ~v.x(); }},
      {"random_bits", nullptr, split_mix},
      {"<<", nullptr, [](I v) { return v.shifts_all_out() ? 0 : v.x() << v.b; }},
      {">>", nullptr, shifted_right},
      {"minimum", [](Reals v) { return smaller(v.a, v.b); }, [](I v) { return v.less(v.a, v.b) ? v.x() : v.y(); }},
      {"maximum", [](Reals v) { return larger(v.a, v.b); }, [](I v) { return v.less(v.a, v.b) ? v.y() : v.x(); }},
      {"clamp", [](Reals v) { return smaller(larger(v.a, v.b), v.c); }, clamped},
      {"where", [](Reals v) { return v.a != 0 ? v.b : v.c; }, [](I v) -> U { return v.a != 0 ? v.b : v.c; }},
      {"relu", [](Reals v) { return v.a < 0 ? 0 : v.a; }, [](I v) { return v.less(v.a, 0) ? 0 : v.x(); }},
      {"abs", [](Reals v) { return std::abs(v.a); }, [](I v) { return v.less(v.a, 0) ? -v.x() : v.x(); }},
      {"floor", [](Reals v) { return std::floor(v.a); }, unchanged},
      {"ceil", [](Reals v) { return std::ceil(v.a); }, unchanged},
      {"round", [](Reals v) { return std::nearbyint(v.a); }, unchanged},
      {"pow", [](Reals v) { return std::pow(v.a, v.b); }},
      {"sqrt", [](Reals v) { return std::sqrt(v.a); }},
      {"rsqrt", [](Reals v) { return 1 / std::sqrt(v.a); }},
      {"exp", [](Reals v) { return std::exp(v.a); }},
      {"log", [](Reals v) { return std::log(v.a); }},
      {"sin", [](Reals v) { return std::sin(v.a); }},
      {"cos", [](Reals v) { return std::cos(v.a); }},
      {"tanh", [](Reals v) { return std::tanh(v.a); }},
      {"erf", [](Reals v) { return std::erf(v.a); }},
      {"sigmoid", [](Reals v) { return logistic(v.a); }},
      {"softplus", [](Reals v) { return larger(v.a, 0) + std::log1p(std::exp(-std::abs(v.a))); }},
      {"silu", [](Reals v) { return v.a * logistic(v.a); }},
      {"gelu",
       [](Reals v) {
         return v.a * logistic(2 * std::sqrt(2 / std::numbers::pi) * (v.a + 0.044715 * v.a * v.a * v.a));
       }},
  };
}

/// Calls `apply` with the operands' elements for each element of the result.
template <class T, class Read, class Apply>
std::vector<T> combine(const Call& call, Read read, Apply apply) {
  std::vector<std::vector<T>> operands;
  for (size_t i = 0; i < call.in.size(); i++) operands.push_back(read(i));
  std::vector<T> out(element_count(call.shape));
  for (int64_t i = 0; i < std::ssize(out); i++) {
    std::array<T, 3> elements = {};
    for (size_t j = 0; j < operands.size(); j++)
      elements.at(j) = operands[j][broadcast(i, call.shape, call.in[j]->shape)];
    out[i] = apply(elements);
  }
  return out;
}

HostTensor apply(const Pointwise& op, const Call& call) {
  const Node& node = call.node;
  const DType type = node.operand_type;
  if (is_integer(type)) {
    const auto read = [&](size_t i) {
      return integers(convert(*call.in[i], node.op->operands[i].meaning == Meaning::kCondition ? DType::kI1 : type));
    };
    // Only the lowest bit of a condition is turned by ~.
    const uint64_t kept = node.type == DType::kI1 ? 1 : ~uint64_t{0};
    return call.result(combine<int64_t>(call, read, [&](const std::array<int64_t, 3>& v) {
      return static_cast<int64_t>(op.integer({v[0], v[1], v[2], type}) & kept);
    }));
  }
  // A comparison sees its operands as their type holds them, so that x == 0.1 can be true of an f32.
  const bool compares = is_integer(node.type);
  const auto read = [&](size_t i) { return decode(compares ? convert(*call.in[i], type) : *call.in[i]); };
  const std::vector<double> values =
      combine<double>(call, read, [&](const std::array<double, 3>& v) { return op.real({v[0], v[1], v[2]}); });
  return compares ? encode(node.type, call.shape, values) : call.result(values);
}

}  // namespace

Ops elementwise_ops() {
  Ops all = {{ops::kCast, [](const Call& call) { return convert(*call.in[0], call.node.type); }}};
  for (const Pointwise& op : table()) all[op.name] = [op](const Call& call) { return apply(op, call); };
  return all;
}

}  // namespace kgen::reference
