// The verdict of `kgen check` passes what rounding explains, and nothing else.
#include "tools/harness/verdict.h"

#include "ir/reference/reference.h"
#include "ir/text/parser.h"
#include "test/common/tool.h"

namespace kgen::test {
namespace {

using Numbers = std::vector<double>;

/// A kernel with fixed shapes, and the reference's answer for its inputs.
struct Trial {
  explicit Trial(const std::string& source) {
    Defines none;
    kernel = std::get<OpKernel>(parse(Source("trial.kg", source), none).at(0));
    inputs = seeded_call(kernel.signature, &kernel, {}, 1);
  }

  /// The verdict on the last output, after `spoil` has changed the reference's own.
  Comparison verdict(const std::function<void(Numbers&)>& spoil) const {
    const CallData wanted = run_reference(kernel, inputs);
    CallData got = wanted;
    HostTensor& last = got.tensors.back();
    Numbers values = decode(last);
    spoil(values);
    last = encode(last.type, last.shape, values);
    return judge(kernel, inputs, wanted, got).back();
  }

  OpKernel kernel;
  CallData inputs;
};

std::function<void(Numbers&)> times(double factor) {
  return [factor](Numbers& values) {
    for (double& value : values) value *= factor;
  };
}

TEST(Verdicts, ResidualLayersAddTheirTolerances) {
  for (const int layers : {16, 32}) {
    std::string body = "h = x\n";
    for (int i = 0; i < layers; i++) body += "h = h + linear(rmsnorm(h), w)\n";
    const Trial trial(
        strf("kernel k(x: f32[1, 256], const w: q4_k[256, 256]) -> (y: f32[1, 256]) {{ {}y = h }}", body));
    const Comparison close = trial.verdict(times(1.01));
    EXPECT_TRUE(close.passed);
    EXPECT_NEAR(close.tolerance, layers * 1e-4, 1e-6);
    EXPECT_FALSE(trial.verdict(times(0)).passed);
    EXPECT_FALSE(trial.verdict(times(1.3)).passed);
  }
}

TEST(Verdicts, ANearTieMayFallEitherWayAndAWrongIndexFails) {
  Trial trial("kernel k(x: f32[1, 256], const w: q8_0[3, 256]) -> (t: i32[1]) { t = argmax(linear(x, w)) }");
  // The scores are 64, 128 and 128.01.
  Numbers x(256, 1);
  x[255] = 1.01;
  Numbers w(768, 0);
  std::fill_n(w.begin(), 64, 1);
  std::fill_n(w.begin() + 256, 128, 1);
  std::fill_n(w.begin() + 640, 128, 1);
  trial.inputs.tensors[0] = encode(DType::kF32, {1, 256}, x);
  trial.inputs.tensors[1] = encode(DType::kQ8_0, {3, 256}, w);
  for (const int index : {-1, 0, 1, 2, 3})
    EXPECT_EQ(trial.verdict([&](Numbers& t) { t[0] = index; }).passed, index == 1 || index == 2) << index;
}

TEST(Verdicts, AnIndexOfExactValuesMustBeExact) {
  Trial trial("kernel k(x: f32[1, 2]) -> (t: i32[1]) { t = argmax(x) }");
  trial.inputs.tensors[0] = encode(DType::kF32, {1, 2}, Numbers{1, 1});
  EXPECT_FALSE(trial.verdict([](Numbers& t) { t[0] = 1; }).passed);
}

TEST(Verdicts, AWrongRowOfALargeCacheFails) {
  const Trial trial("kernel k(rows: f32[1, 64], at: i32[1], inout cache: q4_0[4096, 64]) { store(cache, rows, at) }");
  const Numbers before = decode(trial.inputs.tensors.back());
  EXPECT_FALSE(trial.verdict([&](Numbers& cache) { cache = before; }).passed);
}

}  // namespace
}  // namespace kgen::test
