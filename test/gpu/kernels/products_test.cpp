// `linear` and `matmul`, through every schedule, against the reference.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

class Weights : public testing::TestWithParam<DType> {
 protected:
  /// The families differ in the scalar types that they multiply, so those run on all.
  static std::vector<std::string> families(size_t shift) {
    return is_block(GetParam()) ? each_kind_of_core(static_cast<size_t>(GetParam()) + shift) : kEveryFamily;
  }
};

TEST_P(Weights, EveryRowCountInBothLayouts) {
  Subject(for_types("kernel linear(x: f32[M, 768], const w: $[40, 768]) -> (y: f32[M, 40]) { y = linear(x, w) }\n"
                    "kernel exact(x: f16[M, K], w: $[N, K]) -> (y: f32[M, N]) { y = linear(x, w, precision = exact) }\n"
                    "kernel matmul(x: f32[M, 35], const w: $[35, 256]) -> (y: f32[M, 256]) { y = matmul(x, w) }",
                    {GetParam()}),
          "", families(0))
      .expect_all_match({{{"M", 1}, {"N", 33}},
                         {{"M", 3}},
                         {{"M", 8}, {"N", 1}},
                         {{"M", 9}, {"N", 70}},
                         {{"M", 70}, {"N", 3}, {"K", 256}}});
}

TEST_P(Weights, LongRows) {
  Subject(for_types(
              "kernel k(x: f32[M, 4864], const w: $[104, 4864]) -> (y: f32[M, 104]) where M <= 8 { y = linear(x, w) }",
              {GetParam()}),
          "", families(1))
      .expect_all_match({{{"M", 1}}, {{"M", 7}}});
}

INSTANTIATE_TEST_SUITE_P(Products, Weights, testing::ValuesIn(float_types()),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST(Products, BlocksOnCardsWithDp4aAndNoTensorCores) {
  Subject(
      for_types("kernel k_$(x: f32[70, 512], const w: $[67, 512]) -> (y: f32[70, 67]) { y = linear(rmsnorm(x), w) }",
                types_where(is_block)),
      "", {"sm_61"})
      .expect_all_match();
}

TEST(Products, BlocksTimesBf16) {
  Subject(for_types("kernel k_$(x: bf16[20, 512], const w: $[72, 512]) -> (y: f32[20, 72]) { y = linear(x, w) }",
                    types_where(is_block)),
          "", {"sm_80", "sm_90a"})
      .expect_all_match();
}

// Only bytes go to the tensor cores, in which the families differ.
TEST(Products, Integers) {
  for (const DType type : types_where(is_integer))
    Subject(for_types(strf("kernel k(a: $[M, K], b: $[K, N], c: $[N, K]) -> (y: {0}[M, N], z: {0}[M, N]) {{ y = "
                           "matmul(a, b)\n z = linear(a, c) }}",
                           name_of(compute_type(type))),
                      {type}),
            "", type == DType::kI8 || type == DType::kU8 ? kEveryFamily : two_families(static_cast<size_t>(type)))
        .expect_all_match({{{"M", 1}, {"K", 37}}, {{"M", 20}, {"K", 64}, {"N", 48}}});
}

TEST(Products, DenseOperandsOfOneType) {
  Subject(for_types("kernel linear_$(a: $[M, K], b: $[N, K]) -> (y: f32[M, N]) { y = linear(a, b, precision = fast, "
                    "scale_a = 0.5, scale_b = 3) }\n"
                    "kernel matmul_$(a: $[M, K], b: $[K, N]) -> (y: $[M, N]) { y = matmul(a, b) * 0.125 }",
                    {DType::kF16, DType::kBf16, DType::kF32, DType::kF8e4m3}))
      .expect_all_match(
          {{{"M", 4}, {"N", 24}, {"K", 80}}, {{"M", 17}, {"N", 129}, {"K", 33}}, {{"M", 150}, {"N", 272}, {"K", 208}}});
}

TEST(Products, FusedWithNormBiasResidualAndSwiglu) {
  size_t turn = 0;
  for (const DType type : {DType::kQ4K, DType::kQ8_0, DType::kF16})
    Subject(for_types("kernel ffn_$(x: f32[M, 512], const g: f32[512], const a: $[96, 512], const b: q6_k[96, 512]) -> "
                      "(y: f16[M, 96]) {"
                      " h = rmsnorm(x, g)\n y = silu(linear(h, a)) * linear(h, b) }\n"
                      "kernel qkv_$(x: bf16[M, 512], const q: $[64, 512], const k: $[24, 512], const bias: f16[24], r: "
                      "f32[M, 64]) -> (a: f32[M, 64], b: f32[M, 24]) {"
                      " h = rmsnorm(x)\n a = linear(h, q) + r\n b = linear(h, k) + bias }",
                      {type}),
            "", each_kind_of_core(turn++))
        .expect_all_match({{{"M", 1}}, {{"M", 6}}, {{"M", 33}}});
}

TEST(Products, OneTokenTakesRopeAndTheCacheWritesWithIt) {
  for (const char* style : {"norm", "neox"})
    Subject(for_types(strf("kernel k_$(x: f32[1, 768], const wq: $[144, 768], const wk: q6_k[48, 768], const wv: $[48, "
                           "768], const bias: f32[48], const p: i32[1], s: i32[1],"
                           " inout keys: f16[5, 2, 24], inout values: f16[5, 2, 24]) -> (q: f32[1, 6, 24]) {{"
                           " h = rmsnorm(x)\n q = rope(reshape(linear(h, wq), [1, 6, 24]), p, style = {0}) * 2\n k = "
                           "linear(h, wk) + bias\n v = linear(h, wv)\n"
                           " store(keys, rope(reshape(k, [1, 2, 24]), p, style = {0}), s)\n store(values, reshape(v, "
                           "[1, 2, 24]), s) }}",
                           style),
                      {DType::kQ4K, DType::kF16}))
        .expect_all_match();
}

// paiml/aprender#3804
TEST(Products, AWidthThatKQuantsCannotHold) {
  Subject(for_types("kernel k_$(x: f32[M, 896], const g: f32[896], const up: q5_0[256, 896], const gate: q8_0[256, "
                    "896], const down: $[896, 256]) -> (y: f32[M, 896]) {"
                    " h = rmsnorm(x, g)\n y = x + linear(silu(linear(h, gate)) * linear(h, up), down) }",
                    {DType::kQ4K, DType::kQ6K}))
      .expect_all_match({{{"M", 1}}, {{"M", 4}}, {{"M", 12}}});
}

// A one-row product fetches what its epilogue reads ahead of time, before an id on the device is known.
TEST(Products, TokensThatAreAProductOrASumOfNames) {
  const std::string source = R"(
    kernel product_$(x: f16[B, S, 256], const w: $[64, 256]) -> (y: f16[B, S, 64]) { y = linear(x, w) }
    kernel sum_$(x: f16[B, S, 256], const w: $[64, 256]) -> (y: f16[B, S + 1, 64]) { y = linear(pad(x, 1, 1, 0), w) })";
  Subject(for_types(source, {DType::kF16, DType::kQ4K}), "", {"sm_61", "sm_80", "sm_90a"})
      .expect_all_match({{{"B", 1}, {"S", 1}}, {{"B", 2}, {"S", 3}}, {{"B", 3}, {"S", 30}}});
}

TEST(Products, AnEpilogueThatGathers) {
  Subject(for_types("kernel sum_$(x: f32[M, 256], const w: $[96, 256], r: f32[M, 96], const rows: f32[9, 96], "
                    "ids: i32[M]) -> (y: f32[M, 96]) { y = linear(x, w) + r + embed(rows, ids) }\n"
                    "kernel twice_$(x: f32[M, 256], const w: $[96, 256], const rows: f16[9, 96], a: i32[M], "
                    "b: i64[M]) -> (y: f32[M, 96]) { y = linear(x, w) * embed(rows, a) + embed(rows * 2, b) }",
                    {DType::kF16, DType::kQ4K}))
      .expect_all_match({{{"M", 1}}, {{"M", 4}}});
}

// The rope reads both rows of a pair, and the sum of one must not have replaced its residual by then.
TEST(Products, ARopeAfterAResidualInItsOwnBuffer) {
  const Subject subject(
      "kernel k(x: f32[1, 256], const w: f16[4096, 256], r: f32[1, 4096], at: i32[1]) -> (y: f32[1, 4096], "
      "q: f32[1, 64, 64]) { y = linear(x, w) + r\n q = rope(reshape(y, [1, 64, 64]), at) }",
      "--schedule gemv.rehearse=0");
  CallData call = subject.seeded();
  call.layout.aliases = {{4, 2}};
  subject.expect_matches(call);
}

// thu-ml/SageAttention#287. The tensor cores cut each sum off, so an error would grow with K, and all one way.
TEST(Products, LongFp8SumsKeepTheirPrecision) {
  const Subject subject("kernel k(a: f8e4m3[32, 14336], b: f8e4m3[32, 14336]) -> (y: f32[32, 32]) { y = linear(a, b) }",
                        "--schedule gemm.splits=1", {"sm_89", "sm_90a", "sm_120"});
  const CallData inputs = subject.seeded();
  const CallData wanted = run_reference(subject.kernel(), inputs);
  for (const Subject::Place& place : subject.places())
    EXPECT_LT(compare("y", place.run(subject.kernel(), inputs).tensors[2], wanted.tensors[2], 0).error, 1e-6)
        << place.name;
}

}  // namespace
}  // namespace kgen::test
