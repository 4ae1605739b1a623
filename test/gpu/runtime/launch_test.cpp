// Launching, and the checks on its arguments.
#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Launching : public testing::Test {
 protected:
  std::string refusal(const std::function<void(std::vector<kgen_argument>&)>& spoil) const {
    std::vector<kgen_argument> arguments = axpy_arguments(2, x, x, y);
    spoil(arguments);
    EXPECT_EQ(status_of([&] { axpy.launch(nullptr, arguments); }), KGEN_INVALID_ARGUMENT);
    return kgen_last_error();
  }

  const Device device = test_device();
  const Bundle bundle = simple_bundle();
  const Kernel axpy{bundle, device, "axpy"};
  const Buffer x = upload(device, counting(100));
  const Buffer y{device, 400};
};

TEST_F(Launching, ByName) {
  const std::vector<kgen_argument> arguments = axpy_arguments(4, x, x, y);
  check(kgen_launch_by_name(bundle, device, "axpy", nullptr, arguments.data(), 4, nullptr));
  EXPECT_EQ(download<float>(y), counting(100, 5));
  EXPECT_EQ(kgen_launch_by_name(bundle, device, "axpi", nullptr, arguments.data(), 4, nullptr), KGEN_INVALID_ARGUMENT);
  EXPECT_THAT(kgen_last_error(), HasSubstr("did you mean 'axpy'"));
}

TEST_F(Launching, RefusesWrongArgumentsByName) {
  EXPECT_THAT(refusal([](auto& a) { a.pop_back(); }), HasSubstr("takes 4 arguments"));
  EXPECT_THAT(refusal([](auto& a) { a[1].type = KGEN_F16; }), HasSubstr("'x' is a tensor of f16"));
  EXPECT_THAT(refusal([](auto& a) { a[0] = scalar(2.0); }), HasSubstr("'a' is a scalar of f64"));
  EXPECT_THAT(refusal([](auto& a) { a[2].shape[0] = 99; }), HasSubstr("'b' has shape [99]"));
  EXPECT_THAT(refusal([](auto& a) { a[3].value.u64 = 16; }), HasSubstr("its buffer has 400"));
  EXPECT_THAT(refusal([](auto& a) { a[1].strides[0] = 2; }), HasSubstr("Make it contiguous"));
  EXPECT_THAT(refusal([](auto& a) { a[1].buffer = nullptr; }), HasSubstr("null pointer"));
  EXPECT_THAT(refusal([](auto& a) { a[1].shape[0] = a[2].shape[0] = a[3].shape[0] = 8, a[1].value.u64 = 4; }),
              HasSubstr("not aligned to 16"));
  EXPECT_THAT(refusal([](auto& a) {
                a[1].shape[0] = a[2].shape[0] = a[3].shape[0] = 8, a[3].buffer = a[1].buffer, a[3].value.u64 = 16;
              }),
              HasSubstr("overlaps"));
  EXPECT_TRUE(axpy_works(bundle, device));
}

// pytorch/pytorch#83158
TEST_F(Launching, AnAxisOfSizeOneMayHaveAnyStride) {
  const std::string bytes =
      compile("kernel k(strided x: f32[2, 1, 4]) -> (strided y: f32[2, 1, 4]) { y = x }", "--target 60 --no-cubin");
  const Kernel copy(Bundle(bytes.data(), bytes.size()), device, "k");
  for (const int64_t stride : {int64_t{-7}, int64_t{1}, INT64_MAX}) {
    std::array arguments = {tensor(x, KGEN_F32, {2, 1, 4}), tensor(y, KGEN_F32, {2, 1, 4})};
    for (kgen_argument& argument : arguments) std::ranges::copy(std::array<int64_t, 3>{8, stride, 1}, argument.strides);
    y.fill(0);
    copy.launch(nullptr, arguments);
    std::vector<float> result = download<float>(y);
    result.resize(12);
    EXPECT_THAT(result, ElementsAre(0, 1, 2, 3, 0, 0, 0, 0, 8, 9, 10, 11));
  }
}

TEST_F(Launching, ChecksBoundsAndTheWorkspace) {
  const Kernel shares(bundle, device, "shares");
  const Buffer in = upload<float>(device, {1, 1, 2, 4});
  const Buffer out(device, 16);
  const std::array arguments = {tensor(in, KGEN_F32, {1, 4}), tensor(out, KGEN_F32, {1, 4})};
  const Buffer workspace(device, shares.workspace_bytes({1}));
  ASSERT_GT(workspace.size(), 0U);
  EXPECT_THAT(
      failure_of([&] { shares.launch(nullptr, arguments, {.workspace = workspace.pointer(), .workspace_bytes = 1}); }),
      HasSubstr("needs a workspace"));
  EXPECT_THAT(failure_of([&] { shares.workspace_bytes({65}); }), HasSubstr("M <= 64"));
  shares.launch(nullptr, arguments);
  EXPECT_THAT(download<float>(out), ElementsAre(0.125, 0.125, 0.25, 0.5));
}

TEST_F(Launching, StaleAndForeignHandlesAreErrors) {
  kgen_buffer stale = nullptr;
  check(kgen_buffer_allocate(device, 400, &stale));
  check(kgen_release(stale));
  EXPECT_THAT(refusal([&](auto& a) { a[1].buffer = stale; }), HasSubstr("stale"));
  EXPECT_EQ(kgen_release(stale), KGEN_INVALID_ARGUMENT);
  EXPECT_THAT(refusal([&](auto& a) { a[1].buffer = reinterpret_cast<kgen_buffer>(static_cast<kgen_bundle>(bundle)); }),
              HasSubstr("not a buffer"));
  const Device other("sim:id=other");
  const Buffer elsewhere(other, 400);
  EXPECT_THAT(refusal([&](auto& a) { a[1].buffer = elsewhere; }), HasSubstr("device"));
}

TEST_F(Launching, PreparedWeightsAreCheckedAndReadOnly) {
  const Kernel project(bundle, device, "project");
  const std::vector<float> weights = counting(16);
  kgen_argument host = tensor(nullptr, KGEN_F32, {2, 8});
  host.value.pointer = weights.data();
  const Buffer w = project.prepare(1, host);
  const Buffer ones = upload(device, std::vector<float>(8, 1));
  const Buffer out(device, 8);
  project.launch(nullptr, {tensor(ones, KGEN_F32, {1, 8}), tensor(w, KGEN_F32, {2, 8}), tensor(out, KGEN_F32, {1, 2})});
  EXPECT_THAT(download<float>(out), ElementsAre(28, 92));
  EXPECT_THAT(failure_of([&] { w.fill(0); }), HasSubstr("read-only"));
  EXPECT_THAT(failure_of([&] { project.prepare(0, host); }), HasSubstr("const"));
}

TEST_F(Launching, HintsChangeNoResult) {
  const std::string bytes =
      compile("kernel k(x: f32[1, 64], const w: f32[8, 64]) -> (y: f32[1, 8]) { y = linear(x, w) }",
              "--target 60,90 --no-cubin --phases");
  const Kernel product(Bundle(bytes.data(), bytes.size()), device, "k");
  const Buffer ones = upload(device, std::vector<float>(size_t{8} * 64, 1));
  const Buffer next(device, 100'000);
  const Buffer stamps(device, KGEN_STAMP_BYTES);
  const auto result_with = [&](const kgen_launch_hints& hints) {
    const Buffer out(device, 32);
    product.launch(nullptr,
                   {tensor(x, KGEN_F32, {1, 64}), tensor(ones, KGEN_F32, {8, 64}), tensor(out, KGEN_F32, {1, 8})}, {},
                   hints);
    return download<float>(out);
  };
  const std::vector<float> sums(8, 63 * 32);
  EXPECT_EQ(result_with({}), sums);
  for (const size_t skipped : {0, 3, 99'984})
    EXPECT_EQ(result_with({.next = next.pointer<char>() + skipped, .next_bytes = next.size() - skipped}), sums);

  stamps.fill(0);
  EXPECT_EQ(result_with({.stamps = [](void* user, const char*) { return user; }, .user = stamps.pointer<char>()}),
            sums);
  EXPECT_THAT(download<uint64_t>(stamps), testing::Contains(testing::Ne(0)));
}

// The simulator checks that what is prefetched lies within the buffer, whose experts do not end on 16 bytes.
TEST_F(Launching, AHintMayNameTheNextStackOfExperts) {
  const std::string bytes = compile(
      "kernel k(x: f32[1, 64], const w: f32[3, 4, 64], ids: i32[1, 2]) -> (y: f32[1, 2, 4]) {"
      "  y = linear(x, w, experts = ids) }",
      "--target 60,90 --no-cubin");
  const Kernel product(Bundle(bytes.data(), bytes.size()), device, "k");
  const Buffer ones = upload(device, std::vector<float>(size_t{3} * 4 * 64, 1));
  const Buffer ids = upload(device, std::vector<int32_t>{2, 7});
  const Buffer next(device, 3 * 8200 + 1);
  const Buffer out(device, 32);
  for (const uint32_t experts : {0U, 2U, 3U, UINT32_MAX}) {
    product.launch(nullptr,
                   {tensor(x, KGEN_F32, {1, 64}), tensor(ones, KGEN_F32, {3, 4, 64}), tensor(ids, KGEN_I32, {1, 2}),
                    tensor(out, KGEN_F32, {1, 2, 4})},
                   {}, {.next = next.pointer(), .next_bytes = next.size(), .next_experts = experts});
    EXPECT_THAT(download<float>(out), testing::ElementsAre(2016, 2016, 2016, 2016, 0, 0, 0, 0));
  }
}

TEST_F(Launching, AThreadKernelWithMoreThan48KiBOfSharedMemory) {
  const std::string bytes = compile(R"(thread kernel far(n: u32) -> (y: u32[1]) {
    launch main(n, y) grid(1)
    function main(%n: u32, %y: ptr) threads(1) shared(65536) {
      store.shared 65532, %n
      barrier
      %back: u32 = load.shared 65532
      store.global %y, %back
    }
  })",
                                    "--target 75 --no-cubin");
  const Buffer out(device, 4);
  Kernel(Bundle(bytes.data(), bytes.size()), device, "far").launch(nullptr, {scalar(77U), tensor(out, KGEN_U32, {1})});
  EXPECT_THAT(download<int>(out), ElementsAre(77));
}

TEST_F(Launching, ForeignPtxTakesEveryScalarType) {
  const Module module(device, R"(.version 6.0
.target sm_60
.address_size 64
.visible .entry total(.param .s32 a, .param .u32 b, .param .s64 c, .param .u64 d, .param .f32 e, .param .f64 f, .param .u64 out) {
  .reg .b32 %r; .reg .b64 %l; .reg .f32 %f; .reg .f64 %x, %sum;
  ld.param.f64 %sum, [f];
  ld.param.s32 %r, [a]; cvt.rn.f64.s32 %x, %r; add.f64 %sum, %sum, %x;
  ld.param.u32 %r, [b]; cvt.rn.f64.u32 %x, %r; add.f64 %sum, %sum, %x;
  ld.param.s64 %l, [c]; cvt.rn.f64.s64 %x, %l; add.f64 %sum, %sum, %x;
  ld.param.u64 %l, [d]; cvt.rn.f64.u64 %x, %l; add.f64 %sum, %sum, %x;
  ld.param.f32 %f, [e]; cvt.f64.f32 %x, %f; add.f64 %sum, %sum, %x;
  ld.param.u64 %l, [out]; st.global.f64 [%l], %sum;
  ret;
})");
  const Buffer out(device, 8);
  module.launch("total", nullptr, {}, {},
                {scalar(-1), scalar(3000000000U), scalar(-(int64_t{1} << 40)), scalar(uint64_t{1} << 41), scalar(0.5F),
                 scalar(0.25), tensor(out, KGEN_F64, {1})});
  EXPECT_THAT(download<double>(out), ElementsAre(0x1p40 + 2999999999.75));
  EXPECT_EQ(status_of([&] { module.launch("total", nullptr, {}, {}, {scalar(1)}); }), KGEN_INVALID_ARGUMENT);
  EXPECT_EQ(status_of([&] { Module(device, ".version 6.0\n.target sm_60\n.address_size 64\nnonsense"); }),
            KGEN_INVALID_ARTIFACT);
}

}  // namespace
}  // namespace kgen::test
