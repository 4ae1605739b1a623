// The op and the functions that sampling is made of.
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

constexpr const char* kNucleus = R"(
  kernel k(x: f32[M, N], k: i32[M, 1], p: f32[M, 1], least: f32[M, 1]) -> (kept: i1[M, N]) {
    kept = nucleus(x, k, p, least)
  })";

/// Each step alone, all together, and each of them off or at its extreme.
void set_rows(CallData& call) {
  assign(call.tensors[1], {40, 0, 0, 300, 1, -1, 100000});
  assign(call.tensors[2], {1, 0.9, 1, 0.7, 0.5, 0, 1});
  assign(call.tensors[3], {0, 0, 0.05, 0.01, 0, 0, 0});
}

TEST(Nucleus, KeepsWhatTheReferenceKeeps) {
  const Subject subject(kNucleus);
  for (const int64_t columns : {1, 37, 1000}) {
    CallData call = subject.seeded({{"M", 7}, {"N", columns}});
    set_rows(call);
    subject.expect_matches(call);
  }
}

TEST(Nucleus, AClusterSharesALongRow) {
  const Subject subject(kNucleus, "", {"sm_90a"});
  for (const int64_t columns : {16384, 20001}) {
    CallData call = subject.seeded({{"M", 4}, {"N", columns}});
    set_rows(call);
    subject.expect_matches(call);
  }
}

TEST(Nucleus, TakesTheFirstOfEqualsAndPutsNanOnTop) {
  const Subject subject(kNucleus, "", {"sm_60", "sm_90a"});
  CallData call = subject.seeded({{"M", 5}, {"N", 4}});
  const double inf = HUGE_VAL;
  assign(call.tensors[0],
         {1, 1, 1, 1, /**/ 0, -0.0, 0, 0, /**/ 1, NAN, 3, 2, /**/ -inf, -inf, -inf, -inf, /**/ 5, inf, 1, inf});
  assign(call.tensors[1], {3, 0, 2, 2, 0});
  assign(call.tensors[2], {1, 0.5, 1, 1, 0.9});
  assign(call.tensors[3], {0, 0, 0, 0.5, 0});
  subject.expect_result(call, [](const std::vector<double>& kept) {
    EXPECT_THAT(kept,
                testing::ElementsAre(1, 1, 1, 0, /**/ 1, 1, 0, 0, /**/ 0, 1, 1, 0, /**/ 1, 1, 0, 0, /**/ 0, 1, 0, 1));
  });
}

TEST(Nucleus, ItsCheckLetsTheEdgeTipAndNoMore) {
  const Subject subject("kernel k(x: f32[4]) -> (kept: i1[4]) { kept = nucleus(x, top_p = 0.75) }", "", {"sm_60"});
  CallData inputs = subject.seeded();
  assign(inputs.tensors[0], {std::log(4), std::log(2), std::log(1.5), std::log(0.5)});
  const CallData wanted = run_reference(subject.kernel(), inputs);
  const auto passes = [&](const std::vector<double>& kept) {
    CallData got = inputs;
    assign(got.tensors[1], kept);
    return judge(subject.kernel(), inputs, wanted, got)[0].passed;
  };
  EXPECT_TRUE(passes({1, 1, 0, 0}));
  EXPECT_TRUE(passes({1, 1, 1, 0}));
  EXPECT_FALSE(passes({1, 1, 1, 1}));
  EXPECT_FALSE(passes({1, 0, 0, 0}));
}

TEST(Nucleus, TakesNumbersAPrologueAndAnEpilogue) {
  Subject(R"(
    kernel by_count(x: f16[2, 3, 50]) -> (y: f32[2, 3, 50]) { y = where(nucleus(x * 2, 5), x, 0) }
    kernel by_share(x: f32[M, 64], p: f32) -> (n: i32[M]) { n = sum(cast(nucleus(x, top_p = p, min_p = 0.1), i32)) })",
          "", {"sm_75", "sm_120"})
      .expect_all_match({{{"M", 3}}});
}

TEST(RandomBits, AreTheHighHalvesOfSplitMix64) {
  const Subject subject(R"(
    kernel first(seed: u64[1]) -> (bits: u32[2]) { bits = random_bits(seed, iota(2)) }
    kernel any(seeds: u64[M, 1], counters: i32[40]) -> (a: u32[M, 40], b: u32[40]) {
      a = random_bits(seeds, counters)
      b = random_bits(7, counters)
    })",
                        "", {"sm_60", "sm_90a"});
  subject.expect_all_match({{{"M", 3}}});
  CallData call = subject.seeded();
  assign(call.tensors[0], {0});
  subject.expect_result(
      call, [](const std::vector<double>& bits) { EXPECT_THAT(bits, testing::ElementsAre(0xe220a839, 0x6e789e6a)); });
}

}  // namespace
}  // namespace kgen::test
