// Each form that tuning can choose, on ragged shapes, against the reference.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

const std::vector<std::string> kHopper = {"sm_90a"};

std::string pins(const std::string& choices) {
  return join(split(choices, " "), " ", [](const std::string& choice) { return "--schedule " + choice; });
}

class GemmChoices : public testing::TestWithParam<const char*> {};

TEST_P(GemmChoices, DenseOperands) {
  const bool every_family = std::string_view(GetParam()).starts_with("gemm.tile");
  Subject(
      for_types("kernel linear_$(a: $[273, 400], b: $[296, 400], r: f32[273, 296]) -> (y: f16[273, 296]) { y = "
                "linear(a, b, precision = fast) + r }",
                {DType::kF16, DType::kF32, DType::kF8e4m3}) +
          "kernel matmul(a: bf16[141, 1001], b: bf16[1001, 267]) -> (y: f32[141, 267]) { y = matmul(a, b) }\n"
          "kernel pair(x: f16[140, 72], a: f16[72, 136], b: f16[72, 136]) -> (y: f32[140, 136]) { y = silu(matmul(x, "
          "a)) * matmul(x, b) }\n"
          "kernel integers(a: i8[131, 530], b: i8[530, 264]) -> (y: i32[131, 264]) { y = matmul(a, b) }\n"
          "kernel exact(a: f32[133, 76], b: f32[268, 76], c: f32[76, 268]) -> (y: f32[133, 268], z: f32[133, 268]) {"
          " y = linear(rmsnorm(a), b)\n z = matmul(a, c) }",
      pins(GetParam()), every_family ? std::vector<std::string>{"sm_75", "sm_89", "sm_90a"} : kHopper)
      .expect_all_match();
}

TEST_P(GemmChoices, BlockWeights) {
  Subject(
      "kernel one(x: f16[M, 1280], const w: q4_k[266, 1280]) -> (y: f16[M, 266]) where M <= 200 { y = linear(x, w) }\n"
      "kernel skewed(x: bf16[135, 768], const w: q6_k[296, 768], const v: q8_0[40, 768]) -> (y: f32[135, 296], z: "
      "f32[135, 40]) {"
      " y = linear(x, w)\n z = linear(x, v) }\n"
      "kernel wide(x: f16[29, 1024], const w: q4_k[3720, 1024], r: f16[29, 3720]) -> (y: f16[29, 3720]) { y = "
      "linear(x, w) + r }\n"
      "kernel tail(x: f32[21, 608], const a: q5_0[136, 608], const b: q4_1[136, 608]) -> (y: f32[21, 136]) { y = "
      "linear(x, a) * linear(x, b) }",
      pins(GetParam()), kHopper)
      .expect_all_match({{{"M", 45}}, {{"M", 131}}});
}

INSTANTIATE_TEST_SUITE_P(
    Schedules, GemmChoices,
    testing::Values("gemm.tile=0", "gemm.tile=1", "gemm.tile=2 gemm.cluster=2",

                    "gemm.cluster=1 gemm.tile=2 gemm.band=2 gemm.store=0 gemm.columns=128 gemm.depth=8",
                    "gemm.splits=3 gemm.stages=2 ring.evict_first=0 ring.in_flight=1",
                    "gemm.splits=1 gemm.stages=16 ring.kib=227", "wgmma=0 gemm.splits=4"));

// The narrower tiles fill one wave of 132 blocks, and end in a part of a panel.
TEST(Gemm, TilesThatAreNarrowedToTheirWave) {
  Subject(R"(
    kernel residual(x: f16[500, 16], w: f16[7160, 16], r: f16[500, 7160]) -> (y: f16[500, 7160]) { y = linear(x, w) + r }
    kernel pair(x: bf16[250, 16], a: bf16[6136, 16], b: bf16[6136, 16]) -> (y: f32[250, 6136]) {
      y = linear(x, a) * linear(x, b)
    })",
          "", kHopper)
      .expect_all_match();
}

class AttentionChoices : public testing::TestWithParam<const char*> {};

TEST_P(AttentionChoices, ManyAndFewQueries) {
  Subject(
      "kernel plain(q: f16[2, 77, 6, 64], k: f16[2, 333, 2, 64], v: f16[2, 333, 2, 64]) -> (y: f16[2, 77, 6, 64]) { y "
      "= attention(q, k, v) }\n"
      "kernel paged(q: f32[1, 150, 2, 96], k: f16[9, 64, 1, 96], v: f16[9, 64, 1, 96], n: i32[1], p: i32[1, 7]) -> (y: "
      "f32[1, 150, 2, 96]) {"
      " y = attention(q, k, v, lengths = n, pages = p, scale = -0.2) }\n"
      "kernel few(q: f32[1, 3, 7, 128], k: q8_0[50, 16, 1, 128], v: q8_0[50, 16, 1, 128], const n: i32[1], const p: "
      "i32[1, 47]) -> (y: f32[1, 3, 7, 128]) {"
      " y = attention(q, k, v, lengths = n, pages = p) }\n"
      "kernel one(q: bf16[1, 1, 4, 80], k: bf16[1, 701, 1, 80], v: bf16[1, 701, 1, 80]) -> (y: bf16[1, 1, 4, 80]) { y "
      "= attention(q, k, v, window = 600) }",
      pins(GetParam()), kHopper, 8)
      .expect_all_match();
}

INSTANTIATE_TEST_SUITE_P(
    Schedules, AttentionChoices,
    testing::Values("attention.cluster=65536", "attention.cluster=0 attention.keys=96 attention.stages=3",
                    "attention.keys=64 attention.turns=1 attention.registers=0 attention.warps=8 attention.blocks=1",
                    "attention.keys=32 attention.stages=6 attention.warps=1 attention.blocks=4",
                    "wgmma=0 attention.warps=2 attention.stages=4"));

// Scores of about 10^10, whose exponents f32 cannot hold to the nearest integer.
TEST(Attention, LargeLogitsPickTheLargestKey) {
  const Subject subject(
      "kernel k(q: f32[1, S, 1, 64], k: f16[1, 200, 1, 64], v: f16[1, 200, 1, 64]) -> (y: f32[1, S, 1, 64]) { y = "
      "attention(q, k, v, causal = false) }");
  for (const int queries : {1, 40}) {
    CallData inputs = subject.seeded({{"S", queries}});
    std::vector<double> keys(size_t{200} * 64, 900);
    std::vector<double> values(keys.size(), -1);
    std::fill_n(keys.begin() + ptrdiff_t{150} * 64, 64, 1001);
    std::fill_n(values.begin() + ptrdiff_t{150} * 64, 64, 7);
    assign(inputs.tensors[0], {1234567});
    assign(inputs.tensors[1], keys);
    assign(inputs.tensors[2], values);
    subject.expect_result(
        inputs, [](const std::vector<double>& y) { EXPECT_THAT(y, testing::Each(testing::DoubleNear(7, 1e-5))); });
  }
}

}  // namespace
}  // namespace kgen::test
