// What changes attention's scores, in each of its schedules, against the reference.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

const std::vector<std::string> kFamilies = {"sm_60", "sm_75", "sm_80", "sm_90a"};
const std::vector<Dims> kFewAndMany = {{{"S", 1}, {"T", 301}}, {{"S", 45}, {"T", 150}}};

TEST(Scores, SoftCapBiasMaskAndSinks) {
  Subject(R"(
    kernel capped(q: f32[2, S, 4, 32], k: f16[2, T, 2, 32], v: f16[2, T, 2, 32], cap: f32)
        -> (y: f32[2, S, 4, 32], z: f32[2, S, 4, 32]) {
      y = attention(q, k, v, softcap = cap, scale = -0.5)
      z = attention(q, k, v, softcap = 50)
    }
    kernel all(q: f16[2, S, 4, 64], k: f16[2, T, 2, 64], v: f16[2, T, 2, 64], bias: f16[4, S, T], seen: i1[2, 1, 1, T],
               sinks: f32[4]) -> (y: f32[2, S, 4, 64]) {
      y = attention(q, k, v, softcap = 3, bias = bias, mask = seen, sinks = sinks, window = 100, causal = false)
    })",
          "", kFamilies, 8)
      .expect_all_match(kFewAndMany);
}

TEST(Scores, ExpressionsOfIotaNeedNoBuffer) {
  Subject(R"(
    import "nn.kg"
    kernel linear_bias(q: f16[1, S, 2, 128], k: f16[1, 256, 2, 128], v: f16[1, 256, 2, 128], const slopes: f32[2])
        -> (y: f16[1, S, 2, 128]) {
      y = attention(q, k, v, bias = alibi(abs(slopes) / 16, S, 256))
    }
    kernel packed(q: f32[S, 2, 16], k: q8_0[9, 16, 1, 32], v: f16[9, 16, 1, 48], pages: i32[3, 5], starts: i32[3])
        -> (y: f32[S, 2, 48]) {
      odd = (reshape(iota(S), [S, 1]) + iota(80)) % 3 != 0
      y = attention(concat(q, q, -1), k, v, pages = pages, starts = starts, mask = odd)
    })",
          "", kFamilies, 8)
      .expect_all_match({{{"S", 3}}, {{"S", 140}}});
}

TEST(Scores, ValuesHaveTheirOwnHeadSize) {
  Subject(R"(
    kernel narrow(q: f16[1, S, 2, 192], k: f16[1, T, 1, 192], v: f16[1, T, 1, 128]) -> (y: f16[1, S, 2, 128]) {
      y = attention(q, k, v)
    }
    kernel wide(q: f16[1, S, 2, 32], k: f16[1, T, 2, 32], v: f16[1, T, 2, 144]) -> (y: f32[1, S, 2, 144]) {
      y = attention(q, k, v)
    }
    kernel latent(q: f32[1, S, 1, 576], k: f16[1, T, 1, 576], sinks: f32[1]) -> (y: f32[1, S, 1, 512]) {
      y = attention(q, k, slice(k, -1, 0, 512), sinks = sinks)
    })",
          "", kFamilies, 8)
      .expect_all_match(kFewAndMany);
}

// Hugging Face's models pad with the lowest float, and a row that is all padding then takes the mean of the values.
TEST(Scores, RowsThatAreAllHidden) {
  const Subject subject(R"(
    kernel k(q: f16[1, S, 1, 16], k: f16[1, 300, 1, 16], v: f16[1, 300, 1, 16], bias: f32[1]) -> (y: f32[1, S, 1, 16]) {
      y = attention(q, k, v, bias = bias, causal = false)
    })",
                        "", kFamilies, 8);
  for (const int queries : {1, 40}) {
    for (const auto& [bias, wanted] : {std::pair{-HUGE_VAL, 0.0}, {-3.4e38, 2.0}}) {
      CallData call = subject.seeded({{"S", queries}});
      assign(call.tensors[2], {2});
      assign(call.tensors[3], {bias});
      subject.expect_result(call, [&](const std::vector<double>& y) {
        EXPECT_THAT(y, testing::Each(testing::DoubleNear(wanted, 1e-3)));
      });
    }
  }
}

}  // namespace
}  // namespace kgen::test
