// The rules of a call: what kernels do with bad indices, NaNs, shared buffers and extreme shapes.
#include <cmath>
#include <numeric>

#include "ir/reference/reference.h"
#include "test/gpu/kernels/subject.h"

namespace kgen::test {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using Numbers = std::vector<double>;

constexpr const char* kPaged =
    "kernel k(q: f16[B, S, 2, 64], k: f16[4, 16, 1, 64], v: f16[4, 16, 1, 64], n: i32[B], p: i32[B, 2]) -> (y: f32[B, "
    "S, 2, 64]) {"
    " y = attention(q, k, v, lengths = n, pages = p) }";

TEST(CallRules, ABadIdEmbedsAsZeros) {
  const Subject subject("kernel k(const t: f32[3, 1], ids: i64[5]) -> (y: f32[5, 1]) { y = embed(t, ids) }");
  CallData call = subject.seeded();
  assign(call.tensors[0], {7, 8, 9});
  assign(call.tensors[1], {-1, 3, 2, 0x1p32, 0});
  subject.expect_result(call, [](const Numbers& y) { EXPECT_THAT(y, ElementsAre(0, 0, 9, 0, 7)); });
}

TEST(CallRules, ABadSlotIsSkippedAndTheLastOfEqualSlotsWins) {
  const Subject subject(
      "kernel k(rows: f32[5, 1], slots: i32[5], inout cache: f32[3, 1]) { store(cache, rows, slots) }");
  CallData call = subject.seeded();
  assign(call.tensors[0], {1, 2, 3, 4, 5});
  assign(call.tensors[1], {-1, 2, 3, 0, 2});
  assign(call.tensors[2], {9});
  subject.expect_result(call, [](const Numbers& y) { EXPECT_THAT(y, ElementsAre(4, 9, 5)); });
}

TEST(CallRules, BadPagesAreSkippedAndLengthsClamped) {
  const Subject subject(kPaged);
  for (const int queries : {1, 20}) {
    CallData call = subject.seeded({{"B", 4}, {"S", queries}});
    assign(call.tensors[3], {1000, 30, -5, 0});
    assign(call.tensors[4], {0, 1, -1, 4, 2, 3, 2, 3});
    subject.expect_matches(call);
    subject.expect_result(
        call, [&](const Numbers& y) { EXPECT_THAT(Numbers(y.begin() + int64_t{queries} * 128, y.end()), Each(0)); });
  }
}

// ikawrakow/ik_llama.cpp#2493. The harness puts 0xFF bytes after every tensor.
TEST(CallRules, UnusedCacheSlotsMayHoldAnything) {
  const Subject subject(kPaged);
  for (const int queries : {1, 20}) {
    CallData call = subject.seeded({{"B", 1}, {"S", queries}});
    assign(call.tensors[3], {21});
    assign(call.tensors[4], {0, 1});
    CallData spoilt = call;
    for (const int cache : {1, 2})
      std::fill(spoilt.tensors[cache].bytes.begin() + int64_t{21} * 128, spoilt.tensors[cache].bytes.end(), -1);
    for (const Subject::Place& place : subject.places())
      EXPECT_TRUE(place.run(subject.kernel(), spoilt).tensors[5].bytes ==
                  place.run(subject.kernel(), call).tensors[5].bytes)
          << place.name;
  }
}

// ikawrakow/ik_llama.cpp#1196
TEST(CallRules, ManyEqualKeysDoNotOverflow) {
  const Subject subject(
      "kernel k(q: f16[1, S, 1, 64], k: f16[1, 4096, 1, 64], v: f16[1, 4096, 1, 64]) -> (y: f16[1, S, 1, 64]) { y = "
      "attention(q, k, v) }");
  for (const int queries : {1, 17}) {
    CallData call = subject.seeded({{"S", queries}});
    for (const int i : {0, 1, 2}) assign(call.tensors[i], {100});
    subject.expect_result(call, [](const Numbers& y) { EXPECT_THAT(y, Each(100)); });
  }
}

TEST(CallRules, NanAndInfinityStayInTheirRowAndSurviveFast) {
  const Subject subject("kernel k(x: f32[M, 256], const w: q4_k[16, 256]) -> (y: f32[M, 16]) { y = linear(x, w) }");
  for (const int rows : {1, 3, 20}) {
    for (const double poison : {std::nan(""), HUGE_VAL}) {
      CallData call = subject.seeded({{"M", rows}});
      Numbers x = decode(call.tensors[0]);
      x[100] = poison;
      assign(call.tensors[0], x);
      subject.expect_result(call, [](const Numbers& y) {
        for (size_t i = 0; i < y.size(); i++) EXPECT_EQ(std::isfinite(y[i]), i >= 16) << i;
      });
    }
  }
}

TEST(CallRules, HugeAndTinyActivationsSurviveFast) {
  const Subject subject("kernel k(x: f32[M, 512], const w: q4_k[64, 512]) -> (y: f32[M, 64]) { y = linear(x, w) }");
  for (const int rows : {1, 3, 20}) {
    for (const double scale : {1e-20, 1e6, 1e20}) {
      CallData call = subject.seeded({{"M", rows}});
      call.tensors[0] = random_tensor(DType::kF32, call.tensors[0].shape, scale, 2);
      subject.expect_matches(call);
    }
  }
}

TEST(CallRules, AWindowReachesEquallyFarBothWays) {
  const Subject subject(
      "kernel k(q: f16[1, S, 1, 64], k: f16[1, 40, 1, 64], v: f16[1, 40, 1, 64]) -> (y: f32[1, S, 1, 64]) {"
      " y = attention(q, k, v, causal = false, window = 3) }");
  for (const int queries : {3, 40}) {
    // With equal scores a query's result is the mean of the positions that it sees.
    CallData call = subject.seeded({{"S", queries}});
    Numbers positions;
    for (int key = 0; key < 40; key++) positions.insert(positions.end(), 64, key);
    assign(call.tensors[0], {0});
    assign(call.tensors[2], positions);
    subject.expect_result(call, [&](const Numbers& y) {
      for (int query = 0; query < queries; query++) {
        const int position = 40 - queries + query;
        const double mean = (std::max(position - 2, 0) + std::min(position + 2, 39)) / 2.0;
        EXPECT_NEAR(y[size_t{64} * query], mean, 1e-4) << "query " << query;
      }
    });
    subject.expect_matches(call);
  }
}

TEST(CallRules, DimensionsAreExactIntegers) {
  const Subject subject(
      "kernel k(unread: f32[0, N], x: i32[1]) -> (y: i32[1]) {"
      " y = (x + (N - 1)) - cast(N * 2 - 3, i32) + cast(-N, i32) * 3 }");
  CallData call = subject.seeded({{"N", 16777218}});
  assign(call.tensors[1], {1});
  subject.expect_result(call,
                        [](const Numbers& y) { EXPECT_THAT(y, ElementsAre(1 + 16777217 - 33554433 - 50331654)); });
  subject.expect_matches(call);
}

TEST(CallRules, IntegerDivisionTruncatesAndFp8Saturates) {
  const Subject divide("kernel k(a: i32[4], b: i32[4]) -> (y: i32[4]) { y = a / b }");
  CallData call = divide.seeded();
  assign(call.tensors[0], {7, -7, 7, 7});
  assign(call.tensors[1], {2, 2, -2, 0});
  divide.expect_result(call, [](const Numbers& y) { EXPECT_THAT(y, ElementsAre(3, -3, -3, 0)); });
  const Subject narrow("kernel k(x: f32[3]) -> (y: f8e4m3[3]) { y = x }");
  call = narrow.seeded();
  assign(call.tensors[0], {HUGE_VAL, -HUGE_VAL, 1000});
  narrow.expect_result(call, [](const Numbers& y) { EXPECT_THAT(y, ElementsAre(448, -448, 448)); });
}

TEST(CallRules, ArgmaxTakesTheFirstOfEquals) {
  const Subject subject("kernel k(x: f32[2, N]) -> (y: i32[2]) { y = argmax(x) }");
  for (const int length : {50, 50000}) {
    CallData call = subject.seeded({{"N", length}});
    assign(call.tensors[0], {-3, -1, -2, -1, -5});
    subject.expect_result(call, [](const Numbers& y) { EXPECT_THAT(y, Each(1)); });
  }
}

// ggml-org/llama.cpp#8311
TEST(CallRules, RaggedTilesOfOnesSumToK) {
  size_t turn = 0;
  for (const auto& [type, depth] : {std::pair{"f16", 4097}, {"q8_0", 96}, {"q4_k", 768}}) {
    const Subject subject(
        strf("kernel k(x: f32[M, {0}], const w: {1}[N, {0}]) -> (y: f32[M, N]) {{ y = linear(x, w) }}", depth, type),
        "", each_kind_of_core(turn++));
    for (const int n : {1, 33, 129}) {
      for (const int m : {1, 9, 17}) {
        CallData call = subject.seeded({{"M", m}, {"N", n}});
        assign(call.tensors[0], {1});
        assign(call.tensors[1], {1});
        // A block's scale is an f16, so its ones are only nearly 1.
        const double sum = depth * decode(call.tensors[1])[0];
        EXPECT_NEAR(sum, depth, depth * 1e-3);
        subject.expect_result(call, [&](const Numbers& y) { EXPECT_THAT(y, Each(DoubleNear(sum, 0.4))); });
      }
    }
  }
}

// vllm-project/vllm#7268
TEST(CallRules, RopeFactorsDivideTheAngle) {
  const Subject subject(
      "kernel k(x: f32[1, 1, 4], p: i32[1], f: f32[2]) -> (y: f32[1, 1, 4]) { y = rope(x, p, theta = 10000, factors = "
      "f) }");
  CallData call = subject.seeded();
  assign(call.tensors[0], {1, 0});
  assign(call.tensors[1], {800});
  assign(call.tensors[2], {1, 8});
  const auto near = [](double x) { return DoubleNear(x, 1e-5); };
  subject.expect_result(call, [&](const Numbers& y) {
    EXPECT_THAT(y, ElementsAre(near(std::cos(800)), near(std::sin(800)), near(std::cos(1)), near(std::sin(1))));
  });
}

TEST(CallRules, EmptyTensorsAndManyRows) {
  Subject(
      "kernel product(x: f32[M, K], w: f32[N, K]) -> (y: f32[M, N]) { y = linear(x, w) }\n"
      "kernel rows(x: f32[M, 2]) -> (y: f32[M, 2], z: f32[M]) { y = rmsnorm(x)\n z = sum(x) }",
      "", {"sm_60", "sm_90a"})
      .expect_all_match({{{"M", 0}}, {{"N", 0}}, {{"K", 0}}, {{"M", 70000}, {"N", 1}, {"K", 2}}});
}

TEST(CallRules, TwoRunsGiveTheSameBits) {
  const Subject subject(read_file(source_path("examples/gate_up.kg"), SIZE_MAX));
  for (const int rows : {1, 8}) {
    const CallData call = subject.seeded({{"M", rows}});
    for (const Subject::Place& place : subject.places())
      EXPECT_TRUE(place.run(subject.kernel(), call).tensors[4].bytes ==
                  place.run(subject.kernel(), call).tensors[4].bytes)
          << place.name;
  }
}

TEST(CallRules, AResidualMayBeItsOwnOutput) {
  const Subject subject(
      "kernel k(x: f32[M, 256], const w: f32[256, 256]) -> (y: f32[M, 256]) { y = x + linear(x, w) }");
  for (const int rows : {1, 20}) {
    CallData call = subject.seeded({{"M", rows}});
    call.layout.aliases = {{2, 0}};
    subject.expect_matches(call);
  }
}

TEST(CallRules, StridesComeAtLaunch) {
  const Subject subject("kernel k(strided x: f32[2, 8]) -> (strided y: f32[2, 8]) { y = x + 1 }");
  for (const Subject::Place& place : subject.places()) {
    for (const int stride : {9, 16}) {
      std::vector<float> values(32);
      std::iota(values.begin(), values.end(), 0);
      const Buffer x = upload(place.device, values);
      const Buffer y = upload(place.device, values);
      std::array arguments = {tensor(x, KGEN_F32, {2, 8}), tensor(y, KGEN_F32, {2, 8})};
      for (kgen_argument& argument : arguments) argument.strides[0] = stride, argument.strides[1] = 1;
      Kernel(place.bundle, place.device, "k").launch(nullptr, arguments);
      for (int i = 0; i < 16; i++) values[i / 8 * stride + i % 8]++;
      EXPECT_EQ(download<float>(y), values) << place.name;
    }
  }
}

/// A matrix of 131073 × 32768 halves, which is past 2^32 elements, with ones in its last row.
Buffer huge_matrix(const Device& device, bool zeroed) {
  const std::vector<uint16_t> ones(32768, 0x3c00);
  Buffer w(device, uint64_t{131073} * 65536);
  if (zeroed) w.fill(0);
  w.write(ones.data(), 65536, nullptr, w.size() - 65536);
  device.synchronize();
  return w;
}

TEST(CallRules, OffsetsPastTwoToThe32) {
  const Subject subject(
      "kernel k(const w: f16[131073, 32768], ids: i32[1]) -> (y: f32[1, 1]) { y = linear(embed(w, ids), slice(w, 0, "
      "131072, 131073)) }");
  for (const Subject::Place& place : subject.places()) {
    const Buffer y(place.device, 4);
    Kernel(place.bundle, place.device, "k")
        .launch(nullptr, {tensor(huge_matrix(place.device, false), KGEN_F16, {131073, 32768}),
                          tensor(upload<int>(place.device, {131072}), KGEN_I32, {1}), tensor(y, KGEN_F32, {1, 1})});
    EXPECT_THAT(download<float>(y), ElementsAre(32768)) << place.name;
  }
}

// ggml-org/llama.cpp#23610
TEST(CallRules, AWholeGemvPastTwoToThe32) {
  if (!on_card()) GTEST_SKIP() << "it reads 8.6 GB, which needs a card: set KGEN_TEST_DEVICE=cuda";
  const Subject subject(
      "kernel k(x: f16[1, 32768], const w: f16[131073, 32768]) -> (y: f32[1, 131073]) { y = linear(x, w) }");
  const Device device = test_device();
  const Buffer w = huge_matrix(device, true);
  const Buffer x = upload(device, std::vector<uint16_t>(32768, 0x3c00));
  std::vector<float> wanted(131073);
  wanted.back() = 32768;
  for (const Subject::Place& place : subject.places()) {
    if (!place.twin) continue;
    const Buffer y = upload(device, std::vector<float>(131073, -1));
    Kernel(place.bundle, device, "k")
        .launch(nullptr, {tensor(x, KGEN_F16, {1, 32768}), tensor(w, KGEN_F16, {131073, 32768}),
                          tensor(y, KGEN_F32, {1, 131073})});
    EXPECT_TRUE(download<float>(y) == wanted) << place.name;
  }
}

}  // namespace
}  // namespace kgen::test
