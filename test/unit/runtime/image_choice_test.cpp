// A bundle loads on any card and driver, or says exactly why not.
#include "formats/bundle.h"
#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Bundle bundle_for(const std::string& flags) {
  const std::string bytes = compile(kSimpleSource, flags);
  return {bytes.data(), bytes.size()};
}

std::string image_on(const Bundle& bundle, const std::string& card) {
  const Device device(("sim:" + card).c_str());
  EXPECT_TRUE(axpy_works(bundle, device)) << card;
  return Kernel(bundle, device, "axpy").image();
}

bool has_cubins() {
  return !read_bundle(compile(kSimpleSource, "--target 80"), "").kernels[0].images[0].code->cubin.empty();
}

struct Machine {
  const char* card;
  const char* ptx;     ///< The target of the PTX that it takes from `--target all`.
  const char* native;  ///< What the probe finds.
};

class Machines : public testing::TestWithParam<Machine> {};

TEST_P(Machines, RunABundleForAllTargets) {
  const std::string source = read_file(source_path("examples/linear.kg"), SIZE_MAX);
  const Device device(strf("sim:{}", GetParam().card).c_str());
  for (const std::string flags : {"--target all", "--target all --no-cubin"}) {
    const std::string bytes = compile(source, flags);
    const Kernel linear(Bundle(bytes.data(), bytes.size()), device, "linear");
    EXPECT_THAT(linear.image(), testing::StartsWith(flags.ends_with("cubin") ? strf("{} PTX", GetParam().ptx) : "sm_"));
    // Q6_K blocks in which every weight is 1: codes of 33, and scales of 1.
    std::vector<uint8_t> block(210, 0x11);
    std::fill_n(block.begin() + 128, 64, 0xaa);
    std::fill_n(block.begin() + 192, 16, 1);
    block[208] = 0, block[209] = 0x3c;
    std::vector<uint8_t> weights;
    for (int i = 0; i < 512; i++) weights.insert(weights.end(), block.begin(), block.end());
    const Buffer w = upload(device, weights);
    const Buffer bias = upload(device, counting(256));
    for (const int64_t m : {1, 4, 20}) {
      const Buffer x = upload(device, std::vector<float>(m * 512, 1));
      const Buffer y = upload(device, std::vector<float>(m * 256, 3));
      linear.launch(nullptr,
                    {tensor(x, KGEN_F32, {m, 512}), tensor(w, KGEN_Q6_K, {256, 512}), tensor(bias, KGEN_F32, {256}),
                     tensor(y, KGEN_F32, {m, 256}), tensor(y, KGEN_F32, {m, 256})});
      const std::vector<float> got = download<float>(y);
      for (size_t i = 0; i < got.size(); i++)
        ASSERT_NEAR(got[i], 515 + i % 256, 0.3) << linear.image() << ", M = " << m;
    }
  }
  kgen_probe_attempt chosen;
  check(kgen_probe(device, nullptr, nullptr, &chosen));
  EXPECT_STREQ(chosen.target, GetParam().native);
}

INSTANTIATE_TEST_SUITE_P(Images, Machines,
                         testing::ValuesIn(std::vector<Machine>{{"6.1,cuda=11.4", "sm_61", "sm_61"},
                                                                {"6.1,cuda=12.4", "sm_61", "sm_61"},
                                                                {"7.0,cuda=11.0", "sm_61", "sm_70"},
                                                                {"7.5,cuda=11.8", "sm_75", "sm_75"},
                                                                {"8.0,cuda=11.0", "sm_80", "sm_80"},
                                                                {"8.0,cuda=13.0", "sm_80", "sm_80"},
                                                                {"8.6,cuda=11.4", "sm_86", "sm_86"},
                                                                {"8.6,cuda=12.4", "sm_86", "sm_86"},
                                                                {"8.7,cuda=11.4", "sm_86", "sm_87"},
                                                                {"8.9,cuda=11.8", "sm_89", "sm_89"},
                                                                {"9.0,cuda=11.8", "sm_89", "sm_90"},
                                                                {"9.0,cuda=12.0", "sm_90a", "sm_90a"},
                                                                {"9.0,cuda=13.0", "sm_90a", "sm_90a"},
                                                                {"10.0,cuda=12.8", "sm_100", "sm_100a"},
                                                                {"10.3,cuda=12.9", "sm_100", "sm_103a"},
                                                                {"11.0,cuda=13.0", "sm_100", "sm_110a"},
                                                                {"12.0,cuda=12.8", "sm_120", "sm_120a"},
                                                                {"12.1,cuda=12.9", "sm_120", "sm_121a"},
                                                                {"13.0,cuda=14.0", "sm_120", "sm_121"}}));

// cupy/cupy#7455
TEST(Images, ACardNewerThanTheTableTakesPlainPtx) {
  EXPECT_EQ(image_on(bundle_for("--target 90,120,120a,120f"), "13.0,cuda=14.0"), "sm_120 PTX 8.7");
}

// vllm-project/vllm#19328
TEST(Images, ACubinComesFirstAndARefusedOneFallsBackToPtx) {
  if (!has_cubins()) GTEST_SKIP() << "there is no ptxas";
  const Bundle bundle = bundle_for("--target 80");
  EXPECT_EQ(image_on(bundle, "8.6"), "sm_80 cubin");
  EXPECT_EQ(image_on(bundle, "8.6,cubin=209"), "sm_80 PTX 7.0");
  EXPECT_EQ(image_on(bundle, "8.7,cubin=209"), "sm_80 PTX 7.0");
  EXPECT_EQ(image_on(bundle, "8.0,ptx=223"), "sm_80 cubin");
}

// NVIDIA/numba-cuda#163
TEST(Images, PtxThatIsTooNewNamesBothVersionsAndTheDriver) {
  EXPECT_THAT(image_on(bundle_for("--target 86"), "8.6,cuda=12.4"), HasSubstr("sm_86"));
  EXPECT_THAT(failure_of([] {
                Kernel(bundle_for("--target 86 --ptx-version 8.7 --no-cubin"), Device("sim:8.6,cuda=12.4"), "axpy");
              }),
              AllOf(HasSubstr("up to 8.4"), HasSubstr("8.7 needs driver 570"),
                    HasSubstr("kgen compile test.kg --target sm_86 --min-driver 12.4")));
}

TEST(Images, PtxThatTheDriverRefusesIsNotBlamedOnTheTarget) {
  const auto refusal = [](const char* card) {
    return failure_of([&] { Kernel(bundle_for("--target 86 --no-cubin"), Device(card), "axpy"); });
  };
  EXPECT_THAT(refusal("sim:8.6,ptx=218"), HasSubstr("the fault lies with the kgen that wrote it"));
  EXPECT_THAT(refusal("sim:8.6,ptx=221"), HasSubstr("Install the driver's libnvidia-ptxjitcompiler"));
  EXPECT_THAT(refusal("sim:8.6,ptx=223"), HasSubstr("Unset CUDA_DISABLE_PTX_JIT"));
}

// halide/Halide#4965
TEST(Images, AnImageNewerThanTheCardNamesBothAndTheFix) {
  EXPECT_EQ(status_of([] { Kernel(bundle_for("--target 90"), Device("sim:7.5"), "axpy"); }), KGEN_UNSUPPORTED_TARGET);
  EXPECT_THAT(kgen_last_error(), AllOf(HasSubstr("sm_90a PTX"), HasSubstr("sm_90 PTX"), HasSubstr("the card has 7.5"),
                                       HasSubstr("--target sm_75")));
}

TEST(Images, MinDriverKeepsTheTargetOnAnOldDriver) {
  EXPECT_EQ(image_on(bundle_for("--target 90 --min-driver 520 --no-cubin"), "9.0,cuda=11.8"), "sm_90 PTX 7.8");
}

// paiml/realizar#127
TEST(Images, AStickyErrorAtLoadIsBlamedOnEarlierWork) {
  const Device device("sim:fail=cuModuleLoadDataEx:716");
  EXPECT_EQ(status_of([&] { Kernel(simple_bundle(), device, "axpy"); }), KGEN_DEVICE_LOST);
  EXPECT_THAT(kgen_last_error(), AllOf(HasSubstr("CUDA_ERROR_MISALIGNED_ADDRESS"), HasSubstr("Earlier work"),
                                       testing::Not(HasSubstr("sm_60"))));
}

TEST(Images, AProbeThatFindsNothingListsEveryAnswer) {
  kgen_probe_attempt chosen;
  EXPECT_EQ(kgen_probe(Device("sim:7.5,ptx=221"), nullptr, nullptr, &chosen), KGEN_UNSUPPORTED_TARGET);
  EXPECT_THAT(kgen_last_error(), AllOf(HasSubstr("sm_75 with PTX 6.3"), HasSubstr("sm_60 with PTX 5.0"),
                                       HasSubstr("(221)"), HasSubstr("libnvidia-ptxjitcompiler")));
}

}  // namespace
}  // namespace kgen::test
