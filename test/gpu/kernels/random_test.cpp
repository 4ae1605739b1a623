// Seeded random kernels and shapes, which fuse in ways that nobody thought of.
#include <random>

#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

class RandomKernel {
 public:
  explicit RandomKernel(int seed) : random_(seed) {}

  std::string source(const std::string& name) {
    input(pick<int>({1, 7, 24, 96, 256, 512}));
    for (size_t steps = 2 + random_() % 7; steps > 0; steps--) step();
    const Named last = values_.back();
    const Named other = pick(values_);
    return strf("kernel {}({}) -> (y: f32[M, {}], z: f32[M, {}]) {{\n{}  y = {}\n  z = {} * 2\n}}\n", name,
                join(parameters_), last.width, other.width, body_, last.name, other.name);
  }

 private:
  struct Named {
    std::string name;
    int width;
  };

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  std::string parameter(const std::string& role, const std::string& type) {
    parameters_.push_back(strf("{}p{}: {}", role, parameters_.size(), type));
    return strf("p{}", parameters_.size() - 1);
  }

  Named input(int width) {
    return values_.emplace_back(
        Named{parameter("", strf("{}[M, {}]", pick<std::string>({"f32", "f16", "bf16"}), width)), width});
  }

  void define(int width, const std::string& expression) {
    body_ += strf("  {} = {}\n", values_.emplace_back(Named{strf("v{}", values_.size()), width}).name, expression);
  }

  std::string partner(int width) {
    std::vector<Named> alike = values_;
    std::erase_if(alike, [&](const Named& v) { return v.width != width; });
    return random_() % 3 == 0 ? parameter("const ", strf("f32[{}]", width)) : pick(alike).name;
  }

  void step() {
    const auto [x, width] = random_() % 3 == 0 ? pick(values_) : values_.back();
    const int outputs = pick<int>({5, 32, 40, 256});
    const DType type = pick(types_where([&, k = width](DType t) {
      return !is_integer(t) && k % info(t).block == 0 && t != DType::kF8e4m3 && t != DType::kF64;
    }));
    switch (random_() % 9) {
      case 0: define(width, strf("{}({})", pick<std::string>({"silu", "gelu", "tanh"}), x)); break;
      case 1: define(width, strf("{} + 0.5 * {}", x, partner(width))); break;
      case 2: define(width, strf("tanh({}) * {}", x, partner(width))); break;
      case 3: define(width, strf("rmsnorm({}, {})", x, parameter("const ", strf("f16[{}]", width)))); break;
      case 4: define(width, strf("{0} - reshape(max({0}), [M, 1]) / 4", x)); break;
      case 5: define(width - width / 3, strf("slice({}, 1, {}, {})", x, width / 3, width)); break;
      case 6: define(outputs, strf("matmul({}, {})", x, parameter("", strf("f32[{}, {}]", width, outputs)))); break;
      default:
        define(outputs,
               strf("linear({}, {})", x, parameter("const ", strf("{}[{}, {}]", name_of(type), outputs, width))));
    }
  }

  std::mt19937 random_;
  std::vector<std::string> parameters_;
  std::vector<Named> values_;
  std::string body_;
};

class Seeds : public testing::TestWithParam<int> {};

TEST_P(Seeds, MatchTheReference) {
  std::string source;
  for (int i = 0; i < 8; i++) source += RandomKernel(GetParam() * 8 + i).source(strf("k{}", i));
  SCOPED_TRACE(source);
  Subject(source, "", {GetParam() % 2 == 0 ? "sm_61" : "sm_80", "sm_90a"})
      .expect_all_match({{{"M", 1}}, {{"M", 2 + GetParam()}}, {{"M", 9 + 11 * GetParam()}}});
}

INSTANTIATE_TEST_SUITE_P(RandomKernels, Seeds, testing::Range(0, 6));

}  // namespace
}  // namespace kgen::test
