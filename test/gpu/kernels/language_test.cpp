// The pointwise functions, index maps, ops along an axis, functions and state, against the reference.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

using enum DType;

const std::vector<std::string> kOldAndNew = {"sm_60", "sm_90a"};

TEST(Language, FunctionsOfFloats) {
  const std::string source = R"(
    kernel smooth_$(x: $[M, 40], p: $[M, 40]) -> (a: $[M, 40], b: $[M, 40], c: $[M, 40], d: $[M, 40], e: $[M, 40]) {
      a = sqrt(p) + rsqrt(p) * log(p)
      b = sin(x * 30) + 2 * cos(x)
      c = erf(x) + sigmoid(x) * softplus(x * 4)
      d = pow(p, x) + pow(x, 2) + pow(x, 5)
      e = clamp(x, -0.5, 1) + minimum(x, p) * maximum(abs(x), 0.3)
    }
    kernel steps_$(x: $[M, 40], p: $[40]) -> (a: f32[M, 40], b: f32[M, 40], c: i1[M, 40]) {
      a = floor(x * 4) + ceil(x * 2) + round(x * 8) + x % p
      b = where((x < 0) | (x >= p), x, where(x != x, inf, p))
      c = ~(x > 0.5) & (x <= p) ^ (x == p)
    })";
  Subject(for_types(source, {kF32, kF16, kF64})).expect_all_match();
}

TEST(Language, BitsAndRemaindersOfIntegers) {
  const std::string source = R"(
    kernel k_$(a: $[M, 24], b: $[24], n: $[M, 1]) -> (y: $[M, 24], z: $[M, 24], c: i1[M, 24]) {
      y = (a & b | ~a ^ 5) + a % b + abs(a) + minimum(a, b)
      z = (a << n) + (a >> n) + (a >> 2) + where(a < b, a, 7)
      c = a >= -3
    })";
  Subject(for_types(source, {kI8, kU8, kI32, kU32, kI64, kU64}), "", kOldAndNew).expect_all_match();
}

TEST(Language, IndexMaps) {
  const std::string source = R"(
    kernel turned_$(x: $[A, B, 32]) -> (y: f32[32, A, B], z: f32[B, A, 32]) {
      y = transpose(x, [2, 0, 1])
      z = transpose(x, [1, 0, 2]) * 2
    }
    kernel joined_$(x: $[A, B, 32], w: f16[A, 3, 32]) -> (y: f32[A, B + 3, 32], z: f32[A + 2, B, 69]) {
      y = concat(x, w, 1)
      z = pad(pad(concat(x, x * 2, -1), 2, 2, 3), 0, 1, 1)
    }
    kernel sliding_$(x: $[A, B, 32]) -> (y: f32[A, (B - 1) / 2, 3, 32], z: f32[A, B, 8, 4]) where B >= 3 {
      y = windows(x, 1, 3, 2)
      z = windows(x, -1, 4, 4) + cast(iota(4), f32)
    }
    kernel taken_$(x: $[A, B, 32], ids: i64[A, B, 5]) -> (y: f32[A, B, 5], z: f32[A, B - 1, 32]) where B >= 1 {
      y = take_along_axis(x, ids)
      z = reshape(slice(x, 1, 1, B), [A, B - 1, -1]) - reshape(slice(x, 1, 0, B - 1), [-1, B - 1, 32])
    })";
  Subject(for_types(source, {kF32, kBf16, kQ8_0})).expect_all_match({{{"A", 2}, {"B", 7}}, {{"A", 3}, {"B", 16}}});
}

TEST(Language, ReductionsAlongEachAxis) {
  const std::string source = R"(
    kernel k_$(x: $[A, B, C]) -> (a: $[B, C], b: $[A, 1, C], c: $[A, B], d: i32[A, C], e: $[A, B, C], f: $[A, B, C]) {
      a = sum(x, axis = 0)
      b = min(x, 1, keep = true)
      c = max(x) - min(x)
      d = argmax(x, axis = -2)
      e = cumsum(x)
      f = cumsum(x, axis = 1) - max(x, axis = 0)
    })";
  size_t turn = 0;
  for (const DType type : {kF64, kF32, kI32})
    Subject(for_types(source, {type}), "", two_families(turn++))
        .expect_all_match({{{"A", 3}, {"B", 5}, {"C", 37}}, {{"A", 1}, {"B", 1}, {"C", 4200}}});
}

TEST(Language, ChainedReductionsOfOneRow) {
  const std::string source = R"(
    import "nn.kg"
    kernel norms_$(x: $[M, N], r: $[M, N], g: $[N], b: $[N]) -> (y: $[M, N], z: f32[M, N]) {
      y = layernorm(x + r, g, b) + r
      z = l2norm(log_softmax(x))
    }
    kernel fixed_$(x: $[M, 1536]) -> (y: $[M, 1536], z: f32[M], w: f32[M, 3, 512]) {
      y = groupnorm(softmax(x) * 1000, 4)
      z = mean(abs(x - mean(x, keep = true))) + max(x)
      w = softmax(reshape(x, [M, 3, 512]), axis = 1)
    })";
  Subject(for_types(source, {kF32, kF16})).expect_all_match({{{"M", 3}, {"N", 101}}, {{"M", 70}, {"N", 1024}}});
}

TEST(Language, TopkDescendsAndTakesTheFirstOfEquals) {
  Subject(for_types("kernel k_$(x: $[M, N]) -> (v: $[M, 9], i: i32[M, 9]) { v, i = topk(x, 9) }", {kF32, kBf16, kI8}))
      .expect_all_match({{{"M", 3}, {"N", 9}}, {{"M", 2}, {"N", 9001}}});
  const Subject subject("kernel k(x: f32[6]) -> (ids: i32[6]) { values, ids = topk(x, 6) }");
  CallData call = subject.seeded();
  assign(call.tensors[0], {-HUGE_VAL, 2, NAN, 2, -HUGE_VAL, 0});
  subject.expect_result(
      call, [](const std::vector<double>& ids) { EXPECT_THAT(ids, testing::ElementsAre(2, 1, 3, 5, 0, 4)); });
}

TEST(Language, ProductsCarryAnyStatisticOfTheirInput) {
  const std::string source = R"(
    import "nn.kg"
    kernel centred_$(x: f32[M, 512], const g: f32[512], const b: f32[512], const w: $[72, 512]) -> (y: f32[M, 72]) {
      y = linear(layernorm(x, g, b), w)
    }
    kernel gemma_$(x: f16[M, 512], const g: f32[512], const w: $[72, 512]) -> (y: f32[M, 72]) {
      y = linear(rmsnorm(x) * (1 + g), w)
    }
    kernel shares_$(x: f32[M, 512], const w: $[72, 512], v: f32[512, 24]) -> (y: f32[M, 72], z: f32[M, 24]) {
      y = linear(x / sum(abs(x), keep = true), w)
      z = matmul(softmax(x), v)
    })";
  Subject(for_types(source, {kQ4K, kF16})).expect_all_match({{{"M", 1}}, {{"M", 5}}, {{"M", 20}}});
}

TEST(Language, ViewsOfWeightsAndConvolutions) {
  const std::string source = R"(
    import "nn.kg"
    kernel halves(x: f32[M, 256], const w: q4_k[96, 256]) -> (y: f32[M, 48]) {
      y = silu(linear(x, slice(w, 0, 0, 48))) * linear(x, slice(w, 0, 48, 96))
    }
    kernel line(x: f16[2, M, 8], const w: f16[24, 3, 8]) -> (y: f16[2, (M + 1) / 2, 24]) where M >= 1 {
      y = conv1d(x, w, stride = 2, padding = 1)
    }
    kernel plane(x: f32[1, M, 6, 3], w: f32[5, 3, 2, 3]) -> (y: f32[1, M, 7, 5]) where M >= 1 { y = conv2d(x, w, padding = 1) })";
  Subject(source).expect_all_match({{{"M", 1}}, {{"M", 6}}, {{"M", 21}}});
}

TEST(Language, ARopeOverPartOfAHead) {
  Subject(R"(
    kernel k(x: f32[M, 256], const w: q8_0[96, 256], at: i32[M]) -> (y: f32[M, 2, 48], z: f32[M, 4, 64]) {
      y = rope(reshape(linear(x, w), [M, 2, 48]), at, dims = 16, style = neox)
      z = rope(reshape(x, [M, 4, 64]), at, dims = 62)
    })")
      .expect_all_match({{{"M", 1}}, {{"M", 3}}});
}

TEST(Language, StateIsReadBeforeItIsAssigned) {
  const std::string source = R"(
    kernel decay_$(x: f32[M, 32], inout s: $[M, 32]) -> (before: f32[M, 32], after: f32[M, 32]) {
      old = s * 1
      s = 0.5 * s + x
      before = old
      after = s
    }
    kernel shift_$(x: f32[1, 32], inout s: $[4, 32], inout t: $[9, 32], ids: i32[4]) {
      slice(s, 0, 0, 3) = slice(s, 0, 1, 4)
      slice(s, 0, 3, 4) = x
      t[ids] = s
    })";
  Subject(for_types(source, {kF32, kF16, kQ8_0}) + "kernel turn(inout s: f32[40, 40]) { s = transpose(s, [1, 0]) }", "",
          kOldAndNew)
      .expect_all_match();
}

}  // namespace
}  // namespace kgen::test
