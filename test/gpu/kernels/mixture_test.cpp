// The launches around the products of a mixture of experts, against the reference.
#include <cmath>

#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

using enum DType;

const std::vector<std::string> kFamilies = {"sm_61", "sm_80", "sm_90a"};

/// The source with a number in the place of each `#`.
std::string with_depth(const std::string& source, int depth) { return join(split(source, "#"), std::to_string(depth)); }

// Rows of 96 leave lanes idle and do not start on 16 bytes. With rows of 2,112 a thread has three blocks.
TEST(Mixture, OneTokenSumsItsExpertsInTheProduct) {
  const std::string source = R"(
    kernel sum_$(h: bf16[M, 3, #], const w: $[4, 40, #], const bias: f32[4, 40], ids: i32[M, 3], shares: f32[M, 3, 1],
                 x: f32[M, 40]) -> (y: f32[M, 40]) where M <= 2 {
      y = x + sum((linear(h, w, experts = ids) + embed(bias, ids)) * shares, axis = 1)
    })";
  const std::vector<Dims> counts = {{{"M", 1}}, {{"M", 2}}};
  Subject(for_types(with_depth(source, 96), {kQ5_0, kBf16}), "", kFamilies).expect_all_match(counts);
  Subject(for_types(with_depth(source, 768), {kQ6K}), "", {"sm_90a"}).expect_all_match(counts);
  Subject(for_types(with_depth(source, 2112), {kMxfp4}), "", {"sm_90a"}).expect_all_match(counts);
}

// The weights hold NaN, and a bad id must not read them into the sum.
TEST(Mixture, ABadIdAddsNothing) {
  const Subject subject(R"(
    kernel k(h: f32[1, 2, 256], const w: q4_k[3, 16, 256], ids: i32[1, 2]) -> (y: f32[1, 16]) {
      y = sum(linear(h, w, experts = ids) + 1, axis = 1)
    })",
                        "", kFamilies);
  CallData call = subject.seeded();
  std::ranges::fill(call.tensors[1].bytes, '\xff');
  assign(call.tensors[2], {-1, 3});
  subject.expect_result(call, [](const std::vector<double>& y) { EXPECT_THAT(y, testing::Each(2)); });
}

TEST(Mixture, ProductsTakeSomeRowsOfEachExpert) {
  const std::string source = R"(
    kernel k_$(x: f16[M, 256], const w: $[3, 80, 256], ids: i32[M, 2]) -> (y: f32[M, 2, 40]) {
      y = cast(linear(x, slice(w, 1, 0, 40), experts = ids), f32) * linear(x, slice(w, 1, 40, 80), experts = ids)
    })";
  Subject(for_types(source, {kQ4K, kF16}), "", kFamilies).expect_all_match({{{"M", 1}}, {{"M", 10}}, {{"M", 30}}});
}

// Rows of 352 end within a unit, and do not start on 16 bytes. The runs of the five blocks start within experts.
TEST(Mixture, BatchesThatSpreadOverTheExperts) {
  const std::string source = R"(
    kernel up_$(x: f32[12, #], const gamma: f32[#], const w: $[8, 280, #], ids: i32[12, 2]) -> (y: bf16[12, 2, 140]) {
      h = rmsnorm(x, gamma)
      y = silu(linear(h, slice(w, 1, 0, 140), experts = ids)) * linear(h, slice(w, 1, 140, 280), experts = ids)
    })";
  Subject(for_types(with_depth(source, 352), {kQ8_0, kMxfp4}), "", {"sm_90a", "sm_120"}, 5).expect_all_match();
  Subject(for_types(with_depth(source, 512), {kQ6K}), "", {"sm_90a"}, 5).expect_all_match();

  // One expert needs two tiles, most have none, and some ids are bad.
  const Subject subject(for_types(with_depth(source, 2048), {kQ4K}), "", {"sm_90a"}, 2);
  CallData call = subject.seeded();
  assign(call.tensors[3], {7, 2, 7, -1});
  subject.expect_matches(call);
}

TEST(Mixture, TopkWeighsWhatItChooses) {
  const Subject subject(R"(
    kernel soft(x: f32[M, 100]) -> (shares: f32[M, 6], ids: i32[M, 6]) {
      scores, ids = topk(x, 6)
      shares = softmax(scores)
    }
    kernel steered(x: f32[M, 20], const bias: f32[20]) -> (shares: f32[M, 4], ids: i32[M, 4]) {
      best, ids = topk(sigmoid(x) + bias, 4)
      chosen = take_along_axis(sigmoid(x), ids)
      shares = chosen / sum(chosen, keep = true)
    })",
                        "", kFamilies);
  subject.expect_all_match({{{"M", 1}}, {{"M", 5}}});
}

TEST(Mixture, ShortTopkTakesTheFirstOfEquals) {
  const Subject subject("kernel k(x: f32[1, 70]) -> (ids: i32[1, 4]) { best, ids = topk(x, 4) }", "", kFamilies);
  std::vector<double> row(70, -HUGE_VAL);
  row[69] = 1;
  row[33] = 1;
  CallData call = subject.seeded();
  assign(call.tensors[0], row);
  subject.expect_result(call,
                        [](const std::vector<double>& ids) { EXPECT_THAT(ids, testing::ElementsAre(33, 69, 0, 1)); });
}

// The last count of tokens takes the large tiles. K ends within a round of the warps.
TEST(Mixture, RoutersKeepThePrecisionOfF32) {
  Subject(R"(
    kernel k(x: f32[M, 528], const gamma: f32[528], const w: f32[500, 528], const v: f32[1, 528])
        -> (scores: f32[M, 500], share: f32[M, 1]) {
      h = rmsnorm(x, gamma)
      scores = linear(h, w)
      share = sigmoid(linear(h, v))
    })",
          "", {"sm_80"})
      .expect_all_match({{{"M", 3}}, {{"M", 11}}, {{"M", 50}}});
}

// The router's norm and the shared expert's have their statistic in common. The blocks that share a launch differ in
// their threads, and on one SM there is none to set aside.
TEST(Mixture, TheSharedExpertRunsBesideTheRouting) {
  const std::string source = R"(
    kernel k(x: f32[M, 256], const gamma: f32[256], const own_gamma: f32[256], const router: f32[40, 256],
             const up: q4_k[64, 256], const down: q8_0[48, 64])
        -> (shared: f32[M, 48], shares: f32[M, 2], ids: i32[M, 2]) where M <= 3 {
      shared = linear(silu(linear(rmsnorm(x, own_gamma), up)), down)
      scores, ids = topk(linear(rmsnorm(x, gamma), router), 2)
      shares = softmax(scores)
    })";
  Subject(source, "", kFamilies, 9).expect_all_match({{{"M", 1}}, {{"M", 3}}});
  Subject(source, "", {"sm_90a"}, 1).expect_all_match({{{"M", 1}}});
}

}  // namespace
}  // namespace kgen::test
