// CUDA sources through NVRTC, which also shows that the simulator runs ordinary NVRTC output.
#include <cmath>

#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

constexpr const char* kSource = R"(
#include <cuda_fp16.h>

__device__ __noinline__ float wave(float x) { return sinf(x) + expf(-x) + logf(x + 1) + powf(x, 0.3f) + sqrtf(x); }
__constant__ int kSteps[3] = {5, 7, 11};

extern "C" __global__ void total(const float* __restrict__ x, int n, float* sum) {
  __shared__ float partial[32];
  float own = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) own += __half2float(__float2half(x[i]));
  for (int lanes = 16; lanes > 0; lanes /= 2) own += __shfl_down_sync(~0u, own, lanes);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = own;
  __syncthreads();
  if (threadIdx.x < blockDim.x / 32) atomicAdd(sum, partial[threadIdx.x]);
}

namespace demo {
template <int Scale>
__global__ void waves(float* x, long long n) {
  if (threadIdx.x < n) x[threadIdx.x] = Scale * wave(x[threadIdx.x]) + kSteps[threadIdx.x % 3];
}
template __global__ void waves<2>(float*, long long);
}
)";

TEST(CudaSources, RunWithCheckedSignatures) {
  std::string bytes;
  const std::string failure = failure_of([&] { bytes = compile(kSource, "--target 80,90", "test.cu"); });
  if (failure.find("needs NVRTC") != std::string::npos) GTEST_SKIP() << failure;
  ASSERT_EQ(failure, "");
  const Device device = test_device();
  const Bundle bundle(bytes.data(), bytes.size());
  const Buffer x = upload(device, counting(1000));
  const Buffer sum = upload<float>(device, {0});
  const std::array<int64_t, 7> shape = {3, 1, 1, 64, 1, 1, 0};

  const Kernel total(bundle, device, "total");
  total.launch(nullptr, {tensor(x, KGEN_F32, {1000}), scalar(1000), tensor(sum, KGEN_F32, {1})},
               {.dims = shape.data()});
  EXPECT_EQ(download<float>(sum)[0], 499500);
  EXPECT_THAT(failure_of([&] {
                total.launch(nullptr, {tensor(x, KGEN_F32, {1000}), scalar(1.0F), tensor(sum, KGEN_F32, {1})},
                             {.dims = shape.data()});
              }),
              testing::HasSubstr("'n' is a scalar of f32"));

  const std::array<int64_t, 7> one_block = {1, 1, 1, 64, 1, 1, 0};
  Kernel(bundle, device, "demo_waves_2")
      .launch(nullptr, {tensor(x, KGEN_F32, {1000}), scalar(int64_t{50})}, {.dims = one_block.data()});
  const std::vector<float> got = download<float>(x);
  for (int i = 0; i < 50; i++)
    EXPECT_NEAR(got[i],
                2 * (std::sin(i) + std::exp(-i) + std::log(i + 1) + std::pow(i, 0.3) + std::sqrt(i)) +
                    (std::array{5, 7, 11}[i % 3]),
                1e-4)
        << i;
}

}  // namespace
}  // namespace kgen::test
