// Devices and buffers.
#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Devices, DescribeThemselves) {
  const Device device = test_device();
  const kgen_device_info info = device.info();
  EXPECT_EQ(info.simulated, on_card() ? 0 : 1);
  EXPECT_EQ(info.warp_size, 32);
  EXPECT_EQ(info.max_block_threads, 1024);
  EXPECT_THAT(info.max_grid, ElementsAre(INT32_MAX, 65535, 65535));
  EXPECT_GE(info.shared_bytes_per_block, 48 << 10);
  EXPECT_EQ(info.types, (uint64_t{1} << KGEN_TYPE_COUNT) - 1);
  EXPECT_TRUE(info.shuffle && info.ballot && info.vote && info.scan);
  EXPECT_GT(device.free_bytes(), 0U);
}

TEST(Devices, AnH100AnswersEachHeaderAsMeasured) {
  const Device device = test_device();
  if (device.info().capability_major != 9 || device.info().cuda_major != 13 || device.info().cuda_minor != 0)
    GTEST_SKIP() << "the table is for capability 9.0 with CUDA 13.0";
  for (const auto& [target, version, code] : std::vector<std::tuple<const char*, int, int>>{{"sm_60", 50, 0},
                                                                                            {"sm_60", 90, 0},
                                                                                            {"sm_61", 50, 0},
                                                                                            {"sm_70", 60, 0},
                                                                                            {"sm_75", 63, 0},
                                                                                            {"sm_80", 70, 0},
                                                                                            {"sm_86", 71, 0},
                                                                                            {"sm_89", 78, 0},
                                                                                            {"sm_90", 78, 0},
                                                                                            {"sm_90a", 80, 0},
                                                                                            {"sm_90a", 90, 0},
                                                                                            {"sm_90", 77, 218},
                                                                                            {"sm_90a", 78, 218},
                                                                                            {"sm_90", 89, 222},
                                                                                            {"sm_90", 91, 222},
                                                                                            {"sm_100", 86, 218},
                                                                                            {"sm_100a", 86, 218},
                                                                                            {"sm_120", 87, 218},
                                                                                            {"sm_130", 90, 218}}) {
    kgen_probe_attempt attempt;
    check(kgen_probe_pair(device, target, version / 10, version % 10, &attempt));
    EXPECT_EQ(attempt.driver_code, code) << target << " with PTX " << version << ": " << attempt.answer;
  }
  kgen_probe_attempt chosen;
  check(kgen_probe(device, nullptr, nullptr, &chosen));
  EXPECT_STREQ(chosen.target, "sm_90a");
}

TEST(Buffers, WriteFillCopyAndRead) {
  const Device device = test_device();
  const Buffer a = upload<uint8_t>(device, {1, 2, 3, 4, 5, 6});
  const Buffer b(device, 6);
  b.fill(9);
  check(kgen_buffer_fill(a, 1, 7, 2, nullptr));
  check(kgen_buffer_copy(b, 1, a, 0, 4, nullptr));
  EXPECT_THAT(download<uint8_t>(b), ElementsAre(9, 1, 7, 7, 4, 9));
  const std::vector<float> large = counting(5'000'001);
  EXPECT_TRUE(download<float>(upload(device, large)) == large);
}

TEST(Buffers, AreBoundsChecked) {
  const Device device = test_device();
  const Buffer a(device, 8);
  std::array<char, 16> host{};
  EXPECT_THAT(failure_of([&] { a.write(host.data(), 9); }), HasSubstr("its buffer has 8"));
  EXPECT_EQ(kgen_buffer_read(a, UINT64_MAX, host.data(), 2, nullptr), KGEN_INVALID_ARGUMENT);
  EXPECT_EQ(kgen_buffer_fill(a, 4, 0, 5, nullptr), KGEN_INVALID_ARGUMENT);
  EXPECT_EQ(kgen_buffer_copy(a, 0, a, 6, 4, nullptr), KGEN_INVALID_ARGUMENT);
}

TEST(Buffers, ComeFromAPoolOrFromTheCaller) {
  const Device device = test_device();
  const void* first = Buffer(device, 1 << 20).pointer();
  device.synchronize();
  const Buffer again(device, 1 << 20);
  EXPECT_EQ(again.pointer(), first);
  kgen_buffer wrapped = nullptr;
  check(kgen_buffer_wrap(device, again.pointer<char>() + 16, 2, &wrapped));
  again.fill(1);
  Buffer(wrapped).fill(5);
  EXPECT_EQ(download<uint32_t>(again)[4], 0x01010505U);
}

TEST(Buffers, OutOfMemoryIsRecoverable) {
  const Device device = test_device();
  for (const uint64_t bytes : {uint64_t{1} << 45, UINT64_MAX})
    EXPECT_EQ(status_of([&] { Buffer(device, bytes); }), KGEN_OUT_OF_MEMORY);
  EXPECT_TRUE(axpy_works(simple_bundle(), device));
}

}  // namespace
}  // namespace kgen::test
