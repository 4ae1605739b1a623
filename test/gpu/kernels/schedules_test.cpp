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
                    "gemm.splits=3 gemm.stages=2 ring.evict_first=1 ring.in_flight=1",
                    "gemm.splits=1 gemm.stages=16 ring.kib=227", "wgmma=0 gemm.splits=4"));

class DenseTiles : public testing::TestWithParam<const char*> {};

// The second shape has more tiles than the three simulated SMs, so that there is a last wave to split.
TEST_P(DenseTiles, RaggedOnBothSides) {
  Subject(R"(
    kernel residual(x: f16[M, 584], w: f16[424, 584], r: f16[M, 424]) -> (y: f16[M, 424]) where M <= 256 {
      y = linear(x, w) + r
    }
    kernel fixed(x: bf16[401, 1096], const w: bf16[600, 1096]) -> (y: f32[401, 600]) { y = linear(x, w) }
    kernel pair(x: bf16[70, 520], a: bf16[200, 520], b: bf16[200, 520]) -> (y: bf16[70, 200]) {
      y = linear(x, a) * linear(x, b)
    }
    kernel columns(x: f16[100, 520], w: f16[520, 328]) -> (y: f32[100, 328]) { y = matmul(x, w) })",
          pins(GetParam()), kHopper)
      .expect_all_match({{{"M", 10}}, {{"M", 197}}});
}

INSTANTIATE_TEST_SUITE_P(Schedules, DenseTiles,
                         testing::Values("gemm.swap=1 gemm.tokens=32 gemm.outputs=64 gemm.tail=1",
                                         "gemm.swap=1 gemm.tokens=208 gemm.outputs=128 gemm.cluster=2 gemm.share=1",
                                         "gemm.swap=0 gemm.tokens=192 gemm.outputs=160 gemm.cluster=2 gemm.share=0",
                                         "gemm.swap=0 gemm.tokens=64 gemm.outputs=96 gemm.cluster=2 gemm.tail=1",
                                         "gemm.swap=0 gemm.tokens=128 gemm.outputs=224 gemm.cluster=1 gemm.tail=0"));

TEST(Gemm, DenseTilesThatTheCostModelPicks) {
  Subject("kernel k(x: bf16[M, 192], const w: bf16[3000, 192]) -> (y: bf16[M, 3000]) { y = linear(x, w) }", "", kHopper)
      .expect_all_match({{{"M", 2}}, {{"M", 17}}, {{"M", 65}}, {{"M", 200}}, {{"M", 520}}});
}

TEST(Gemm, TeamsShareTheRowsOfBlockWeights) {
  for (const char* choices : {"gemm.teams=2 gemm.cluster=1", "gemm.teams=2 gemm.cluster=2", "gemm.teams=1"})
    Subject(R"(
      kernel odd_steps(x: f16[M, 1280], const w: q4_k[200, 1280], r: f32[M, 200]) -> (y: f16[M, 200]) where M <= 64 {
        y = linear(x, w) + r
      }
      kernel two(x: bf16[50, 608], const a: q8_0[72, 608], const b: mxfp4[136, 608]) -> (y: f32[50, 72], z: f32[50, 136]) {
        y = linear(x, a)
        z = linear(x, b)
      })",
            pins(choices), kHopper)
        .expect_all_match({{{"M", 33}}, {{"M", 64}}});
}

TEST(Gemm, BlockWeightsThatAreDecodedFirst) {
  Subject(R"(
    kernel halves(x: f16[M, 512], const w: q4_k[200, 512], r: f32[M, 200]) -> (y: f32[M, 200]) where M <= 256 {
      y = linear(x, w) + r
    }
    kernel pair(x: f32[135, 512], const a: q6_k[72, 512], const b: iq2_xs[72, 512]) -> (y: f32[135, 72]) {
      h = rmsnorm(x)
      y = silu(linear(h, a)) * linear(h, b)
    }
    kernel two(x: bf16[101, 608], const a: q8_0[72, 608], const b: mxfp4[136, 608]) -> (y: f32[101, 72], z: f32[101, 136]) {
      y = linear(x, a)
      z = linear(x, b)
    })",
          pins("gemm.unpack_from=100"), kHopper)
      .expect_all_match({{{"M", 99}}, {{"M", 100}}, {{"M", 201}}});
}

class Int8Choices : public testing::TestWithParam<const char*> {};

TEST_P(Int8Choices, BlockWeights) {
  Subject(R"(
    kernel one(x: f16[M, 768], const w: q4_k[266, 768]) -> (y: f16[M, 266]) where M <= 200 { y = linear(x, w) }
    kernel pair(x: f32[135, 512], const a: q6_k[136, 512], const b: iq2_xs[136, 512]) -> (y: f32[135, 136]) {
      h = rmsnorm(x)
      y = silu(linear(h, a)) * linear(h, b)
    }
    kernel tail(x: f16[21, 608], const a: q5_1[136, 608], const b: iq4_nl[40, 608]) -> (y: f32[21, 136], z: f32[21, 40]) {
      y = linear(x, a)
      z = linear(x, b)
    })",
          pins(GetParam()), {"sm_75", "sm_89"})
      .expect_all_match({{{"M", 45}}, {{"M", 131}}});
}

INSTANTIATE_TEST_SUITE_P(Schedules, Int8Choices,
                         testing::Values("gemm.tile=0 gemm.splits=3", "gemm.tile=1 gemm.buffers=1 gemm.band=2",
                                         "gemm.tile=2 gemm.buffers=2 gemm.splits=1", "int8=0"));

TEST(Gemv, UpToEightTokensOnEveryKindOfCard) {
  Subject(for_types("kernel k_$(x: f32[M, 2304], const a: $[264, 2304], const b: $[264, 2304]) -> (y: f32[M, 264]) "
                    "where M <= 8 { h = rmsnorm(x)\n y = silu(linear(h, a)) * linear(h, b) }",
                    {DType::kF16, DType::kBf16, DType::kQ6K, DType::kIq3S}),
          "", {"sm_61", "sm_75", "sm_89", "sm_90a"})
      .expect_all_match({{{"M", 2}}, {{"M", 5}}, {{"M", 8}}});
}

// The first matrix decides how a unit is cut into sides, and the others must follow. K takes a warp two turns, and
// the second has work for only some.
TEST(Gemv, FourTokensWithFormatsThatPreferDifferentSides) {
  Subject(
      for_types("kernel first_$(x: f32[M, 2560], const a: $[40, 2560], const b: q4_k[24, 2560]) -> "
                "(y: f32[M, 40], z: f32[M, 24]) where M <= 4 { h = rmsnorm(x)\n y = linear(h, a)\n z = linear(h, b) }\n"
                "kernel second_$(x: f32[3, 512], const a: q4_k[24, 512], const b: $[40, 512]) -> "
                "(y: f32[3, 24], z: f32[3, 40]) { y = linear(x, a)\n z = linear(x, b) }",
                {DType::kQ6K, DType::kQ2K, DType::kQ5_1, DType::kIq4Xs}),
      "", kHopper)
      .expect_all_match({{{"M", 2}}, {{"M", 4}}});
}

TEST(Gemm, SkinnyF32SplitsK) {
  Subject(R"(
    kernel columns(x: f32[M, 1030], const w: f32[1030, 260]) -> (y: f32[M, 260]) { y = matmul(x, w) }
    kernel rows(x: f32[M, 1028], const w: f32[132, 1028]) -> (y: f32[M, 132]) { y = linear(x, w) })",
          "", {"sm_61", "sm_90a"}, 16)
      .expect_all_match({{{"M", 20}}, {{"M", 64}}});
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
                    "attention.keys=32 attention.stages=6 attention.warps=1 attention.run=32 attention.blocks=4",
                    "wgmma=0 attention.warps=2 attention.stages=4"));

TEST(Attention, LargeHeadsOnEveryKindOfCard) {
  Subject(for_types("kernel k256_$(q: f32[1, S, 4, 256], k: $[1, T, 2, 256], v: $[1, T, 2, 256]) -> "
                    "(y: f32[1, S, 4, 256]) { y = attention(q, k, v) }\n"
                    "kernel k512_$(q: f16[1, S, 2, 512], k: $[1, T, 1, 512], v: $[1, T, 1, 512]) -> "
                    "(y: f16[1, S, 2, 512]) { y = attention(q, k, v, window = 280) }",
                    {DType::kF16, DType::kQ8_0}),
          "", {"sm_61", "sm_75", "sm_89", "sm_90a"}, 8)
      .expect_all_match({{{"S", 1}, {"T", 333}}, {{"S", 19}, {"T", 70}}});
}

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
