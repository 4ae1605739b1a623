// Properties that every example has on every target.
#include "compiler/pipeline.h"
#include "emit_ptx/assembler.h"
#include "emit_ptx/emit.h"
#include "test/common/tool.h"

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

TEST_P(Examples, TheAssemblerTakesThemForEveryTargetThatItKnows) {
  std::vector<const Target*> known;
  for (const Target& target : targets())
    if (find_assembler(pair_for(target), {}).assembler) known.push_back(&target);
  if (known.empty()) GTEST_SKIP() << "there is no ptxas";
  for (const BundledKernel& kernel : compile_bundle(program, known, {}).kernels) {
    for (const Image& image : kernel.images) {
      ASSERT_FALSE(image.code->cubin.empty()) << image.target;
      for (size_t i = 0; i < image.resources.size(); i++)
        EXPECT_EQ(image.resources[i].spill_bytes + image.resources[i].stack_bytes, 0)
            << image.plan.entries[i].name << " on " << image.target;
    }
  }
}

// Its notes C7500 to C7599 say that it serialised wgmma, or ignored setmaxnreg.
TEST_P(Examples, TheAssemblerKeepsWgmmaAsynchronous) {
  const Lowered lowered = lower(program, parse_target("90a"), {});
  const Assembler* assembler = find_assembler(lowered.pair, {}).assembler;
  if (!assembler) GTEST_SKIP() << "there is no ptxas for sm_90a";
  EXPECT_THAT(assembler->assemble(emit_ptx(lowered.kernels, lowered.pair), *lowered.pair.target).log,
              testing::Not(testing::HasSubstr("(C75")));
}

INSTANTIATE_TEST_SUITE_P(All, Examples, testing::ValuesIn(example_names()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace kgen::test
