// The workspace that a kernel asks for. A caller sizes one buffer by its largest call, so it must never shrink.
#include "compiler/driver/jobs.h"
#include "test/common/tool.h"

namespace kgen::test {
namespace {

constexpr int64_t kSms = 132;

Expr workspace_of_linear(const char* weights, int outputs, const char* target) {
  const Source source("linear.kg", strf("kernel k(x: f16[M, 4096], const w: {0}[{1}, 4096]) -> (y: f16[M, {1}]) {{"
                                        " y = linear(x, w) }}",
                                        weights, outputs));
  return lower(Program::parse(source), parse_target(target), {}).kernels.at(0).workspace_bytes;
}

int64_t bytes_for(const Expr& workspace, int64_t tokens) {
  const auto value_of = [&](const std::string& name) { return std::optional(name == "M" ? tokens : kSms); };
  return workspace.with_values(value_of).number().value();
}

TEST(Workspace, NeverShrinksAsTheTokensGrow) {
  for (const char* target : {"61", "75", "89", "90a"}) {
    for (const char* weights : {"f16", "q4_k"}) {
      const Expr workspace = workspace_of_linear(weights, 1024, target);
      for (int64_t tokens = 1; tokens < 8192; tokens++)
        ASSERT_LE(bytes_for(workspace, tokens), bytes_for(workspace, tokens + 1))
            << tokens << " tokens of " << weights << " on " << target;
    }
  }
}

TEST(Workspace, OnlyManyTokensNeedRoomForDecodedWeights) {
  constexpr int64_t kDecodedBytes = int64_t{14336} * 4096 * 2;
  const Expr workspace = workspace_of_linear("q4_k", 14336, "90a");
  EXPECT_LT(bytes_for(workspace, 3071), kDecodedBytes / 2);
  EXPECT_GE(bytes_for(workspace, 3072), kDecodedBytes);
}

// A call runs one of the tiles, and a block holds at most 192 x 192 sums.
TEST(Workspace, TheTilesOfOneGemmShareTheirPartialSums) {
  for (const int outputs : {1024, 4096}) {
    const int64_t bytes = bytes_for(workspace_of_linear("f16", outputs, "90a"), 8192);
    EXPECT_GT(bytes, 0);
    EXPECT_LE(bytes, kSms * 192 * 192 * 4);
  }
}

}  // namespace
}  // namespace kgen::test
