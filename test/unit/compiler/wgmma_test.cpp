// ptxas makes each wgmma wait for the one before if it cannot prove the overlap safe, and says so only in its log.
#include "test/common/tool.h"
#include "test/unit/compiler/assembling.h"

namespace kgen::test {
namespace {

/// Its notes C7500 to C7599 say that it serialised wgmma, or ignored setmaxnreg.
const auto kHasANote = testing::HasSubstr("(C75");

Assembled assemble_for_hopper(const std::string& source) {
  const Lowered lowered = lower(Program::parse(Source("wgmma.kg", source)), parse_target("90a"), {});
  EXPECT_TRUE(lowered.kernels.at(0).features().has(Feature::kWgmma)) << "there is no wgmma to test in " << source;
  return expect_assembles(lowered);
}

std::string product(const char* a, const char* b, const char* rows = "4096") {
  return strf(
      "kernel k(a: {0}[{2}, 4096], const b: {1}[4096, 4096]) -> (y: f32[{2}, 4096]) {{"
      " y = linear(a, b, precision = fast) }}",
      a, b, rows);
}

std::string attention(const char* type, int head_size) {
  return strf(
      "kernel k(q: {0}[1, 2048, 32, {1}], k: {0}[1, 2048, 8, {1}], v: {0}[1, 2048, 8, {1}]) -> "
      "(y: {0}[1, 2048, 32, {1}]) {{ y = attention(q, k, v) }}",
      type, head_size);
}

TEST(Wgmma, TheAssemblerKeepsItAsynchronous) {
  for (const std::string& source :
       {product("f16", "f16"), product("bf16", "bf16", "128"), product("f32", "f32"), product("f8e4m3", "f8e4m3"),
        product("f16", "q4_k", "M"), product("bf16", "q6_k"), product("f32", "q8_0", "32"), attention("f16", 64),
        attention("bf16", 128), attention("f16", 256), attention("f16", 512)})
    EXPECT_THAT(assemble_for_hopper(source).log, testing::Not(kHasANote)) << source;
}

// The sums are set between two products of one group, so the assembler must put a wait between them.
TEST(Wgmma, TheAssemblerNotesProductsThatItCannotOverlap) {
  const Assembled result = assemble_for_hopper(R"(thread kernel k(inout y: f32[4]) {
    launch main(y) grid(1)
    function main(%y: ptr) threads(128) shared(16384) {
      wgmma.fence
      %a: f32, %b: f32, %c: f32, %d: f32 = wgmma.f16 0.0, 0.0, 0.0, 0.0, 0, 512, 0
      %late: f32 = load.global %y
      %e: f32, %f: f32, %g: f32, %h: f32 = wgmma.f16 %late, %b, %c, %d, 0, 512, 1
      wgmma.commit
      wgmma.wait 0
      store.global %y, %e, %f, %g, %h
    }
  })");
  if (IsSkipped()) return;
  EXPECT_THAT(result.log, kHasANote);
}

}  // namespace
}  // namespace kgen::test
