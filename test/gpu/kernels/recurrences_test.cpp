// `causal_conv` and `delta_rule` against the reference, and the reference against cases worked by hand.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

const std::vector<std::string> kFamilies = {"sm_60", "sm_90a"};

TEST(CausalConv, TheLastTapMeetsTheCurrentToken) {
  const Subject subject(R"(
    kernel k(x: f32[3, 1], taps: f32[1, 3], inout state: f32[2, 2, 1], from: i32[2], to: i32[2], starts: i32[2])
        -> (y: f32[7]) {
      sums = causal_conv(x, taps, state, from, to, starts = starts)
      y = concat(reshape(sums, [3]), reshape(state, [4]), 0)
    })",
                        "", kFamilies);
  CallData call = subject.seeded();
  const std::vector<std::vector<double>> values = {{1, 2, 3}, {100, 10, 1}, {4, 5, 6, 7}, {0, -1}, {0, 1}, {0, 1}};
  for (size_t i = 0; i < values.size(); i++) assign(call.tensors[i], values[i]);
  subject.expect_matches(call);
  subject.expect_result(call, [](const auto& y) { EXPECT_THAT(y, testing::ElementsAre(451, 2, 23, 5, 1, 2, 3)); });
}

TEST(DeltaRule, ReplacesWhatAKeyRecalls) {
  const Subject subject(R"(
    kernel k(q: f32[2, 1, 2], k: f32[2, 1, 2], v: f32[2, 1, 1], kept: f32[2, 1], beta: f32[2, 1],
             inout state: f32[1, 1, 1, 2], slot: i32[1]) -> (o: f32[2, 1, 1]) {
      o = delta_rule(q, k, v, log(kept), beta, state, slot, slot, starts = slot)
    })",
                        "", kFamilies);
  CallData call = subject.seeded();
  const std::vector<std::vector<double>> values = {{1, 1, 1, 2}, {1, 0, 0, 1}, {10, 7}, {0.5, 1},
                                                   {1, 0.5},     {4, 6},       {0}};
  for (size_t i = 0; i < values.size(); i++) assign(call.tensors[i], values[i]);
  // The state goes from (4, 6) to (10, 3), and then to (10, 5).
  subject.expect_matches(call);
  subject.expect_result(call, [](const auto& o) {
    EXPECT_THAT(o, testing::ElementsAre(testing::DoubleNear(13, 1e-4), testing::DoubleNear(20, 1e-4)));
  });
}

TEST(CausalConv, ShapesAndTypes) {
  Subject(R"(
    kernel packed(x: f32[T, C], const taps: f32[C, 4], inout state: f32[Z, 3, C], const from: i32[B], const to: i32[B],
                  const starts: i32[B]) -> (y: f32[T, C]) {
      y = silu(causal_conv(x, taps, state, from, to, starts = starts)) + x
    }
    kernel step(strided x: f16[B, 520], taps: f16[520, 7], inout state: f16[Z, 6, 520], from: i64[B], to: i64[B])
        -> (y: f16[B, 520]) {
      y = causal_conv(x, taps, state, from, to)
    }
    kernel twice(x: f64[T, 6], taps: f64[6, 2], inout state: f64[Z, 1, 6], from: i32[B], to: i32[B], starts: i32[B])
        -> (y: f64[T, 6]) {
      first = causal_conv(x, taps, state, from, to, starts = starts)
      y = first + causal_conv(x, taps, state, to, to, starts = starts)
    })",
          "", kFamilies)
      .expect_all_match({{{"T", 70}, {"C", 24}, {"B", 3}, {"Z", 5}},
                         {{"T", 9}, {"C", 131}, {"B", 6}, {"Z", 4}},
                         {{"T", 0}, {"C", 8}, {"B", 2}, {"Z", 4}}});
}

TEST(DeltaRule, ShapesAndTypes) {
  Subject(R"(
    kernel odd(q: f16[T, G, 13], k: f16[T, G, 13], v: f16[T, H, 37], g: f32[T, H], b: f32[T, H],
               inout state: f32[Z, H, 37, 13], from: i32[B], to: i32[B], starts: i32[B]) -> (o: f16[T, H * 37]) {
      o = reshape(tanh(delta_rule(q, k, v, g, b, state, from, to, starts = starts)), [T, H * 37])
    }
    kernel wide(q: f64[B, 1, 200], k: f64[B, 1, 200], v: f64[B, 2, 5], g: f64[B, 2], b: f64[B, 2],
                inout state: f64[2, Z, 2, 5, 200], const from: i32[B], const to: i32[B], eps: f32) -> (o: f64[B, 2, 5]) {
      layer = reshape(slice(state, 0, 1, 2), [Z, 2, 5, 200])
      o = delta_rule(q, k, v, g, b, layer, from, to, norm_eps = eps)
    })",
          "", kFamilies)
      .expect_all_match(
          {{{"T", 21}, {"G", 2}, {"H", 4}, {"B", 3}, {"Z", 5}}, {{"T", 0}, {"G", 1}, {"H", 1}, {"B", 2}, {"Z", 4}}});
}

TEST(DeltaRule, ChunksOfLongSequences) {
  Subject(R"(
    kernel usual(q: f32[T, 1, 128], k: f32[T, 1, 128], v: f32[T, 2, 64], g: f32[T, 2], b: f32[T, 2],
                 inout state: f32[3, 2, 64, 128], const from: i32[B], const to: i32[B], const starts: i32[B])
        -> (o: f32[T, 2, 64]) where T <= 4096, B <= 8 {
      o = delta_rule(q, k, v, g, b, state, from, to, starts = starts, norm_eps = 1e-6)
    }
    kernel forgetful(q: f16[T, 2, 32], k: f16[T, 2, 32], v: f16[T, 2, 48], g: f32[T, 2], b: f32[T, 2],
                     inout state: f32[3, 2, 48, 32], from: i32[B], to: i32[B], starts: i32[B]) -> (o: f32[T, 2, 48]) {
      o = tanh(delta_rule(q, k, v, where(g > 1, -inf, -exp(4 * g)), b, state, from, to, starts = starts))
    }
    kernel fast(q: f32[T, 1, 64], k: f32[T, 1, 64], v: f32[T, 1, 64], g: f32[T, 1], b: f32[T, 1],
                inout state: f32[3, 1, 64, 64], from: i32[B], to: i32[B], starts: i32[B]) -> (o: f32[T, 1, 64]) {
      o = delta_rule(q, k, v, g, b, state, from, to, starts = starts, precision = fast)
    })",
          "", {"sm_80", "sm_90a"})
      .expect_all_match({{{"T", 150}, {"B", 1}}, {{"T", 37}, {"B", 4}}});
}

TEST(DeltaRule, TakesTheNormOfItsHeads) {
  Subject(R"(
    import "nn.kg"
    kernel gated(q: f32[B, 1, 128], k: f32[B, 1, 128], v: f32[B, 2, 128], g: f32[B, 2], b: f32[B, 2], z: f32[B, 2, 128],
                 const gamma: f32[128], inout state: f32[Z, 2, 128, 128], const from: i32[B], const to: i32[B])
        -> (y: f32[B, 256]) where B <= 8 {
      o = delta_rule(q, k, v, g, b, state, from, to, norm_eps = 1e-6)
      y = reshape(rmsnorm(o / sqrt(128), gamma) * silu(z), [B, 256])
    }
    kernel long_heads(q: f32[B, 1, 32], k: f32[B, 1, 32], v: f32[B, 1, 150], g: f32[B, 1], b: f32[B, 1],
                      inout state: bf16[Z, 1, 150, 32], from: i32[B], to: i32[B]) -> (y: f32[B, 1, 150]) {
      y = layernorm(delta_rule(q, k, v, g, b, state, from, to))
    })",
          "", kFamilies)
      .expect_all_match({{{"B", 3}, {"Z", 5}}});
}

TEST(Recurrences, EveryCallAdvancesTheState) {
  const Subject subject(R"(
    kernel k(x: f32[1, 1], taps: f32[1, 4], inout state: f32[1, 3, 1], slot: i32[1]) -> (y: f32[1, 3, 1]) {
      before = state * 10
      unused = causal_conv(x, taps, state, slot, slot)
      same = causal_conv(x, taps, state, slot, slot)
      y = before + state * 10
    })",
                        "", kFamilies);
  CallData call = subject.seeded();
  const std::vector<std::vector<double>> values = {{7}, {1, 1, 1, 1}, {1, 2, 3}, {0}};
  for (size_t i = 0; i < values.size(); i++) assign(call.tensors[i], values[i]);
  subject.expect_matches(call);
  subject.expect_result(call, [](const auto& y) { EXPECT_THAT(y, testing::ElementsAre(40, 90, 100)); });
}

TEST(Recurrences, BadSlotsAndStartsStayInBounds) {
  const Subject subject(R"(
    kernel k(from: i32[5], to: i32[5], starts: i32[5], x: f32[40, 32], taps: f32[32, 4], g: f32[40, 1], b: f32[40, 1],
             inout inputs: f32[3, 3, 32], inout state: f32[3, 1, 32, 32]) -> (o: f32[40, 1, 32]) {
      v = reshape(causal_conv(x, taps, inputs, from, to, starts = starts), [40, 1, 32])
      o = delta_rule(v, v, v, g, b, state, from, to, starts = starts, norm_eps = 1e-6)
    })",
                        "", kFamilies);
  CallData call = subject.seeded();
  assign(call.tensors[0], {-1, 0, 3, 0, 2e9});
  assign(call.tensors[1], {1, -2e9, 3, 2, -1});
  for (const std::vector<double>& starts :
       {std::vector<double>{7, 2, -5, 39, 2e9}, {0, 40, 1, 2, 3}, {0, 0, 0, 1, 3}}) {
    assign(call.tensors[2], starts);
    subject.expect_matches(call);
  }
}

}  // namespace
}  // namespace kgen::test
