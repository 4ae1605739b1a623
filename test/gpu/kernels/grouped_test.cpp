// Products over a batch of matrices or over experts, through every schedule, against the reference.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

using enum DType;

const std::vector<std::string> kFamilies = {"sm_61", "sm_75", "sm_80", "sm_90a"};

TEST(Grouped, BatchesBroadcast) {
  const std::string source = R"(
    kernel both_$(a: $[B, M, 72], b: $[B, 72, 40]) -> (y: $[B, M, 40]) { y = matmul(a, b) / 2 }
    kernel spread_$(a: $[B, 1, M, 64], b: $[2, 33, 64], r: f32[B, 2, M, 33]) -> (y: f32[B, 2, M, 33]) {
      y = cast(linear(a, b), f32) + r
    })";
  Subject(for_types(source, {kF16, kF32, kI8}), "", kFamilies)
      .expect_all_match({{{"B", 3}, {"M", 1}}, {{"B", 2}, {"M", 5}}, {{"B", 3}, {"M", 75}}});
}

TEST(Grouped, BatchesOfBlocksAndOfViews) {
  Subject(R"(
    kernel blocks(x: f32[3, M, 256], const w: q4_k[3, 40, 256]) -> (y: f32[3, M, 40]) { y = linear(rmsnorm(x), w) }
    kernel vector(x: f32[256], const w: q8_0[M, 24, 256]) -> (y: f32[M, 24]) { y = linear(x, w) }
    kernel heads(q: f16[M, 2, 16], k: f16[30, 2, 16]) -> (y: f32[2, M, 30]) {
      y = matmul(transpose(q, [1, 0, 2]), transpose(k, [1, 2, 0]))
    })",
          "", kFamilies)
      .expect_all_match({{{"M", 1}}, {{"M", 20}}, {{"M", 70}}});
}

class Experts : public testing::TestWithParam<DType> {};

TEST_P(Experts, ForEveryCountOfTokens) {
  const std::string source = R"(
    kernel up(x: bf16[M, 256], const a: $[5, 72, 256], const b: $[5, 72, 256], ids: i32[M, 2]) -> (y: bf16[M, 2, 72]) {
      h = rmsnorm(x)
      y = silu(linear(h, a, experts = ids)) * linear(h, b, experts = ids)
    }
    kernel down(x: f16[M, 3, 256], w: $[E, 41, 256], const ids: i64[M, 3], r: f32[M, 3, 1]) -> (y: f32[M, 3, 41]) {
      y = linear(x, w, experts = ids) * r
    })";
  Subject(for_types(source, {GetParam()}), "", kFamilies)
      .expect_all_match({{{"M", 1}, {"E", 4}}, {{"M", 3}, {"E", 1}}, {{"M", 11}, {"E", 9}}, {{"M", 150}, {"E", 3}}});
}

// The first expert holds NaN, and a bad id must not read it into the result.
TEST_P(Experts, ABadIdGivesZeros) {
  const Subject subject(
      for_types("kernel k(x: f16[M, 256], const w: $[3, 16, 256], ids: i32[M, 2]) -> (y: f32[M, 2, 16]) {"
                " y = linear(x, w, experts = ids) + 1 }",
                {GetParam()}),
      "", kFamilies);
  for (const int tokens : {1, 40}) {
    CallData call = subject.seeded({{"M", tokens}});
    std::ranges::fill(call.tensors[1].bytes, '\xff');
    assign(call.tensors[2], {-1, 3, 1 << 30});
    subject.expect_result(call, [](const std::vector<double>& y) { EXPECT_THAT(y, testing::Each(1)); });
  }
}

INSTANTIATE_TEST_SUITE_P(Grouped, Experts, testing::Values(kQ4K, kQ6K, kF16, kBf16),
                         [](const auto& test) { return std::string(name_of(test.param)); });

// An expert's last tile is so short that one of its two warpgroups has no rows.
TEST(Grouped, ExpertsInTheLargestTiles) {
  const std::string source = R"(
    kernel k_$(x: $[210, 320], w: $[3, 264, 320], ids: i32[210, 2], r: f16[210, 2, 264]) -> (y: f16[210, 2, 264]) {
      y = linear(x, w, experts = ids) + r
    })";
  Subject(for_types(source, {kF16, kF8e4m3}), "--schedule gemm.tile=2", {"sm_89", "sm_90a"}).expect_all_match();
  for (const std::string choice : {"gemm.stages=2", "gemm.stages=3", "gemm.gather=0"})
    Subject(for_types(source, {kBf16}), "--schedule gemm.tile=2 --schedule " + choice, {"sm_90a"}).expect_all_match();
}

// The sort of the tokens takes 1,024 experts at a time. Past its limit each token is a GEMV.
TEST(Grouped, ManyExperts) {
  Subject(
      "kernel k(x: f16[M, 16], w: f16[E, 8, 16], ids: i32[M]) -> (y: f32[M, 8]) { y = linear(x, w, experts = ids) }",
      "", {"sm_80", "sm_90a"})
      .expect_all_match({{{"M", 60}, {"E", 2100}}, {{"M", 12}, {"E", 4097}}, {{"M", 9000}, {"E", 2}}});
}

}  // namespace
}  // namespace kgen::test
