// Whatever LLVM emits, the `.version` covers it. examples_test.cpp holds the examples to the same.
#include <gtest/gtest-spi.h>

#include "test/common/random_program.h"
#include "test/common/tool.h"
#include "test/unit/compiler/assembling.h"

namespace kgen::test {
namespace {

using Types = std::vector<std::optional<Type>>;

/// A thread kernel that runs instructions on operands from memory and stores their results, so that none is dropped.
class Exercise {
 public:
  /// Once for each type that the row takes.
  void add(const Opcode& row) {
    std::set<std::pair<Types, Types>> seen;
    for (const Type type : {Type::kI1, Type::kI32, Type::kU32, Type::kI64, Type::kU64, Type::kF32, Type::kF64}) {
      Types results = with_generic_type(row.results, type);
      Types operands = with_generic_type(row.operands, type);
      if (unify(row, results, operands) && seen.emplace(results, operands).second) add(row, results, operands);
    }
    EXPECT_FALSE(seen.empty()) << row.name << " takes no type";
  }

  Program program() const {
    return Program::parse(Source("rows.kg", strf(R"(thread kernel rows(const in: u8[65536]) -> (out: u8[65536]) {{
      launch main(in, out) grid(1)
      function main(%in: const ptr, %out: ptr) threads(128) shared(1024) {{
        {}
      }}
    }})",
                                                 body_)));
  }

 private:
  static Types with_generic_type(const std::string& letters, Type type) {
    Types types;
    for (const char letter : letters) types.push_back(std::isupper(letter) != 0 ? std::optional(type) : std::nullopt);
    return types;
  }

  std::string define(Type type, const std::string& instruction) {
    body_ += strf("%v{}: {} = {}\n", ++values_, name_of(type), instruction);
    return strf("%v{}", values_);
  }

  std::string fresh_address(const char* base) { return define(Type::kU64, strf("add {}, {}", base, 16 * values_)); }

  std::string unknown(Type type) {
    if (type == Type::kI1) return define(type, strf("ne {}, 0", unknown(Type::kU32)));
    return define(type, "load.const " + fresh_address("%in"));
  }

  std::string operand(const Opcode& row, char letter, Type type) {
    // It is a valid count of threads, of registers and of groups in flight.
    if (letter == '#') return "32";
    return letter == 'q' && row.effect == Opcode::kReadsConst ? fresh_address("%in") : unknown(type);
  }

  void add(const Opcode& row, const Types& results, const Types& operands) {
    std::vector<std::string> arguments;
    for (size_t i = 0; i < operands.size(); i++)
      arguments.push_back(operand(row, row.operands[i], operands[i].value()));
    const int first = values_ + 1;
    body_ += join(results, ", ", [&](const auto& type) { return strf("%v{}: {}", ++values_, name_of(*type)); });
    body_ += strf("{}{} {}\n", results.empty() ? "" : " = ", row.name, join(arguments));
    if (row.feature == Feature::kWgmma && row.in_place) body_ += "wgmma.commit\nwgmma.wait 0\n";
    for (size_t i = 0; i < results.size(); i++) {
      std::string value = strf("%v{}", first + i);
      if (results[i] == Type::kI1) value = define(Type::kU32, "convert " + value);
      const std::string address = fresh_address("%out");
      body_ += strf("store.global {}, {}\n", address, value);
    }
  }

  std::string body_;
  int values_ = 0;
};

/// These have a test of their own, below.
bool is_emulated(const Opcode& row, const Target& target) {
  return row.name == "copy.tile.multicast" && target.capability().major == 12;
}

class Pairing : public testing::TestWithParam<const Target*> {
 protected:
  const Target& target = *GetParam();
};

TEST_P(Pairing, EveryRowOfTheInstructionTableAssemblesAtTheLowestVersionThatHasIt) {
  std::map<Version, Exercise> by_version;
  for (const std::string& name : opcode_names()) {
    for (const Opcode& row : find_opcodes(name)) {
      // The control rows have no instruction of their own, and the examples use them all.
      if (row.effect == Opcode::kControl || !target.features.has(row.feature)) continue;
      if (is_emulated(row, target)) continue;
      const Version lowest = pair_for(target, {row.feature}).ptx;
      by_version[lowest].add(row);
      if (row.later && row.later->since > lowest) by_version[row.later->since].add(row);
    }
  }
  for (const auto& [version, exercise] : by_version)
    expect_assembles(lower(exercise.program(), target, {.options = {.ptx = {.pinned = version}}}));
}

TEST_P(Pairing, RandomProgramsAssemble) {
  constexpr int kPrograms = 6;
  for (int i = 0; i < kPrograms; i++) {
    const std::string source = random_program(1000 * target.sm + i);
    SCOPED_TRACE(source);
    // Under an old driver the schedules must do without the later instructions.
    const PtxPolicy policy{.min_driver = i % 2 == 0 ? std::nullopt : std::optional(releases().front())};
    expect_assembles(lower(Program::parse(Source("random.kg", source)), target, {.options = {.ptx = policy}}));
  }
}

// LLVM turns the choice among many ops of one launch into a jump table, where the version allows one.
TEST_P(Pairing, ManyOpsInOneLaunchAssemble) {
  const Source source("many.kg",
                      R"(kernel k(v: f32[40]) -> (p: f32[40], q: f32[40], r: f32[40], s: f32[40], t: f32[40]) {
    p = v * 2
    q = v * 3
    r = v * 5
    s = v * 7
    t = v * 11
  })");
  expect_assembles(lower(Program::parse(source), target, {}));
}

INSTANTIATE_TEST_SUITE_P(Families, Pairing, testing::ValuesIn(target_families()),
                         [](const auto& test) { return test.param->name(); });

TEST(Pairings, EveryTargetOfTheTableAssemblesAtItsFloor) {
  const Program program = Program::parse(Source("copy.kg", "kernel k(x: f32[4]) -> (y: f32[4]) { y = x }"));
  for (const Target& target : targets())
    expect_assembles(lower(program, target, {.options = {.ptx = {.pinned = target.ptx}}}));
}

TEST(Pairings, TheseTestsWouldNoticeAVersionThatIsTooLow) {
  Lowered lowered = lower(Program::parse(Source("sum.kg", "kernel k(x: f32[1, 64]) -> (y: f32[1]) { y = sum(x) }")),
                          parse_target("61"), {});
  if (!assembler_for(lowered.pair)) GTEST_SKIP() << "there is no ptxas for sm_61";
  lowered.pair.ptx = lowered.pair.target->ptx;
  EXPECT_NONFATAL_FAILURE(expect_assembles(lowered), "requires PTX ISA .version 6.0");
}

// tile-ai/tilelang#2052
TEST(Pairings, AnInstructionThatTheCardEmulatesAssemblesWithAWarning) {
  Exercise exercise;
  for (const Opcode& row : find_opcodes("copy.tile.multicast")) exercise.add(row);
  const Target& target = parse_target("120");
  if (!find_assembler(pair_for(target), {}).assembler) GTEST_SKIP() << "there is no ptxas for sm_120";
  EXPECT_NONFATAL_FAILURE(expect_assembles(lower(exercise.program(), target, {})), "__cuda_syscall_");
  std::string warnings;
  compile_bundle(exercise.program(), parse_targets("90,120"),
                 {.warn = [&](const std::string& one) { warnings += one; }});
  EXPECT_THAT(warnings, testing::AllOf(testing::HasSubstr("sm_120"), testing::Not(testing::HasSubstr("sm_90"))));
}

}  // namespace
}  // namespace kgen::test
