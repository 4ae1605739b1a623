// Properties that every example has on every target.
#include "test/common/tool.h"
#include "test/unit/compiler/assembling.h"

namespace kgen::test {
namespace {

std::vector<std::string> example_names() {
  std::set<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(source_path("examples")))
    if (file.path().extension() == ".kg") names.insert(file.path().stem());
  return {names.begin(), names.end()};
}

std::string text_of(const ParsedKernel& kernel) {
  return std::visit([](const auto& k) { return print(k); }, kernel);
}

/// The two largest examples are made of ops that the others have, so each takes a third of the families.
std::vector<const Target*> families_to_assemble(const std::string& example) {
  if (example == "layer" && !is_exhaustive()) return parse_targets("61,86,90a,120");
  if (example == "bert" && !is_exhaustive()) return parse_targets("75,80,90a,100");
  return target_families();
}

class Examples : public testing::TestWithParam<std::string> {
 protected:
  const Source source = Source::from_file(source_path(strf("examples/{}.kg", GetParam())));
  const Program program = Program::parse(source);
};

TEST_P(Examples, BothLevelsParseBack) {
  for (const ParsedKernel& kernel : program.kernels) {
    for (const ParsedKernel& level : {kernel, ParsedKernel(lower(kernel, parse_target("90a"), {}))}) {
      const std::string text = text_of(level);
      EXPECT_TRUE(text_of(Program::parse(Source("printed", text)).kernels[0]) == text);
    }
  }
}

TEST_P(Examples, FilesAsPeopleSaveThemGiveTheSameKernel) {
  std::string utf16 = "\xff\xfe";
  for (const char c : source.text()) utf16 += {c, '\0'};
  for (const std::string& bytes : {"\xef\xbb\xbf" + source.text(), join(split(source.text(), "\n"), "\r\n"),
                                   join(split(source.text(), " "), "\t"), utf16})
    EXPECT_EQ(text_of(Program::parse(Source("saved", bytes)).kernels[0]), text_of(program.kernels[0]));
}

// NVIDIA/Fuser#1423, sgl-project/sglang#17908
TEST_P(Examples, StayWithinEachTarget) {
  for (const Target& target : targets()) {
    const Lowered lowered = lower(program, target, {.options = {.for_any_card = true}});
    for (const ThreadKernel& kernel : lowered.kernels) {
      EXPECT_TRUE(target.name() == "sm_90a" || !kernel.features().has(Feature::kWgmma)) << target.name();
      for (const Launch& launch : kernel.launches) {
        const bool guarded = target.kind != Target::kPlain ||
                             std::ranges::count(launch.when.terms(), kSharedLimitName, &Expr::Term::name) > 0;
        EXPECT_LE(kernel.functions[launch.entry].entry.shared_bytes,
                  guarded ? target.shared_kib_per_block << 10 : kPortableSharedBytes)
            << target.name();
      }
    }
  }
}

TEST_P(Examples, AssembleForEveryFamilyWithNoSpills) {
  for (const Target* target : families_to_assemble(GetParam())) {
    const Assembled result = expect_assembles(lower(program, *target, {.options = {.for_any_card = true}}));
    for (const auto& [entry, used] : result.resources)
      EXPECT_EQ(used.spill_bytes + used.stack_bytes, 0) << entry << " on " << target->name();
    // wgmma_test.cpp explains these notes.
    EXPECT_THAT(result.log, testing::Not(testing::HasSubstr("(C75")));
  }
}

INSTANTIATE_TEST_SUITE_P(All, Examples, testing::ValuesIn(example_names()),
                         [](const auto& test) { return test.param; });

// These are the weights that come nearest to each target's limit of registers.
TEST(FeedForward, DemandingWeightsDoNotSpill) {
  for (const auto& [weights, target] :
       {std::pair{"iq1_m", "61"}, {"f16", "75"}, {"q6_k", "80"}, {"q5_0", "89"}, {"bf16", "90a"}, {"q5_1", "120"}}) {
    const Source source("ffn.kg", strf(R"(
      kernel k(x: f32[M, 4096], const gate: {0}[14336, 4096], const up: {0}[14336, 4096], const down: {0}[4096, 14336])
          -> (y: f32[M, 4096]) where M <= 9 {{
        h = rmsnorm(x)
        y = x + linear(silu(linear(h, gate)) * linear(h, up), down)
      }})",
                                       weights));
    const Assembled result = expect_assembles(lower(Program::parse(source), parse_target(target), {}));
    for (const auto& [entry, used] : result.resources)
      EXPECT_EQ(used.spill_bytes + used.stack_bytes, 0) << entry << " with " << weights << " on " << target;
  }
}

}  // namespace
}  // namespace kgen::test
