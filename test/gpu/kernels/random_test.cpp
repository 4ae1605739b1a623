// Random programs against the reference. docs/testing.md says how to run more of them.
#include <random>

#include "test/common/random_program.h"
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

constexpr std::array kFamilies = {"sm_61", "sm_75", "sm_86", "sm_90a", "sm_120"};
constexpr int kUsualPrograms = 16;

int64_t number_in(const char* variable, int64_t fallback) {
  if (environment(variable).empty()) return fallback;
  const std::optional<int64_t> number = parse_integer(environment(variable));
  if (!number) refuse("{} must be a whole number", variable);
  return *number;
}

/// Gaps between rows where the kernel takes strides, and outputs in the buffers of inputs where it allows that.
Layout random_layout(const Signature& signature, std::mt19937& random) {
  Layout layout{.strides = static_cast<Layout::Strides>(random() % 3)};
  std::set<size_t> taken;
  for (size_t output = 0; output < signature.parameters.size(); output++)
    for (const size_t input : signature.parameters[output].may_alias)
      if (random() % 2 == 0 && !layout.aliases.contains(output) && taken.insert(input).second)
        layout.aliases[output] = input;
  return layout;
}

/// One call for each class of row counts that the kernel has variants for.
std::set<Dims> shapes_for(const Signature& signature, std::mt19937& random) {
  std::set<Dims> shapes;
  for (const uint64_t rows : {uint64_t{1}, 2 + random() % 7, 9 + random() % 40}) {
    Dims dims;
    for (const Symbol& symbol : signature.symbols) {
      const auto size = static_cast<int64_t>(symbol.name == "M" ? rows : 1 + random() % (symbol.name == "B" ? 2 : 100));
      dims[symbol.name] = std::min(round_up(size, symbol.multiple), symbol.max);
    }
    shapes.insert(dims);
  }
  return shapes;
}

class RandomPrograms : public testing::TestWithParam<size_t> {};

TEST_P(RandomPrograms, MatchTheReference) {
  const int64_t count = number_in("KGEN_RANDOM_PROGRAMS", kUsualPrograms);
  const int64_t first = number_in("KGEN_RANDOM_SEED", static_cast<int64_t>(GetParam()) * count);
  int results = 0;
  int conclusive = 0;
  for (int64_t seed = first; seed < first + count && !IsSkipped(); seed++) {
    const std::string source = random_program(seed);
    SCOPED_TRACE(source);
    std::mt19937 random(seed);
    const std::string failure = failure_of([&] {
      const Subject subject(source, "", {kFamilies[GetParam()]}, 1 + static_cast<int>(random() % 6));
      for (const Dims& dims : shapes_for(subject.kernel().signature, random)) {
        CallData inputs = subject.seeded(dims);
        inputs.layout = random_layout(subject.kernel().signature, random);
        const CallData wanted = run_reference(subject.kernel(), inputs);
        for (const Subject::Place& place : subject.places()) {
          for (const Comparison& c : judge(subject.kernel(), inputs, wanted, place.run(subject.kernel(), inputs))) {
            EXPECT_TRUE(c.passed || !c.conclusive) << place.name << ", (" << join(inputs.dims) << "): " << c.text();
            results++;
            conclusive += c.conclusive ? 1 : 0;
          }
        }
      }
    });
    EXPECT_EQ(failure, "");
  }
  std::cout << strf("{} programs from seed {}: {} of {} results were conclusive\n", count, first, conclusive, results);
  // A program may multiply by zero, or magnify rounding past recognition, but that must stay rare.
  constexpr int kEnoughToCount = 100;
  if (results >= kEnoughToCount) {
    EXPECT_GE(conclusive, results * 9 / 10);
  }
}

INSTANTIATE_TEST_SUITE_P(Families, RandomPrograms, testing::Range<size_t>(0, kFamilies.size()),
                         [](const auto& test) { return kFamilies[test.param]; });

}  // namespace
}  // namespace kgen::test
