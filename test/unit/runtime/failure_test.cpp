// The runtime when the driver fails, or cannot be used.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/driver.h"
#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

using testing::HasSubstr;

template <class Function>
Function* simulator_export(const char* name) {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(rt::Driver::simulator().init), &library);
  return reinterpret_cast<Function*>(dlsym(dlopen(library.dli_fname, RTLD_NOW), name));
}

/// Reaches every driver function that the runtime uses on a bundle.
void use_everything(const std::string& card) {
  const Device device(card.c_str());
  kgen_probe_attempt chosen;
  check(kgen_probe(device, nullptr, nullptr, &chosen));
  const Bundle bundle = simple_bundle();
  const Kernel shares(bundle, device, "shares");
  const Stream stream(device);
  const Event start(device);
  const Event end(device);
  const Buffer x = upload<float>(device, {1, 1, 2, 4});
  const Buffer y(device, 16);
  const Buffer z(device, 16);
  start.record(stream);
  const Graph graph(stream, [&] {
    const Stream child = stream.fork();
    z.fill(0, child);
    shares.launch(stream, {tensor(x, KGEN_F32, {1, 4}), tensor(y, KGEN_F32, {1, 4})});
    stream.join(child);
    z.copy_from(y, stream);
  });
  graph.launch(stream);
  end.record(stream);
  end.nanoseconds_since(start);
  device.free_bytes();
  EXPECT_THAT(download<float>(z, stream), testing::ElementsAre(0.125, 0.125, 0.25, 0.5));
  check(kgen_device_trim(device));
}

TEST(Failures, AtEachDriverCallInTurnNothingLeaks) {
  auto* const fail_call = simulator_export<int64_t(int64_t, cu::Result)>("kgenSimFailCall");
  auto* const live_objects = simulator_export<int64_t()>("kgenSimLiveObjects");
  simple_bytes();
  const int64_t before = live_objects();
  for (const cu::Result result : {cu::kOutOfMemory, cu::kUnknown, cu::kIllegalAddress}) {
    int reported = 0;
    for (int64_t call = 0, left = -1; left < 0; call++) {
      fail_call(call, result);
      const kgen_status status = status_of([&] { use_everything(strf("sim:id={}-{}", result, call)); });
      left = fail_call(-1, cu::kSuccess);
      reported += status == KGEN_OK ? 0 : 1;
      ASSERT_NE(status, KGEN_INTERNAL_ERROR) << kgen_last_error();
      ASSERT_EQ(live_objects(), before) << "result " << result << " at call " << call << ": " << kgen_last_error();
    }
    EXPECT_GT(reported, 50);
  }
}

TEST(Failures, TrimmingGivesBackWhatCopiesLeftBehind) {
  auto* const live_objects = simulator_export<int64_t()>("kgenSimLiveObjects");
  const Device device("sim:id=trimming");
  const int64_t before = live_objects();
  // The second round shows that a copy still works once its staging is gone.
  for (int round = 0; round < 2; round++) {
    EXPECT_THAT(download<float>(upload<float>(device, {1, 2})), testing::ElementsAre(1, 2));
    EXPECT_GT(live_objects(), before);
    check(kgen_device_trim(device));
    EXPECT_EQ(live_objects(), before);
  }
}

TEST(Failures, AModuleIsNotUnloadedDuringACapture) {
  auto* const live_objects = simulator_export<int64_t()>("kgenSimLiveObjects");
  const Device device("sim:id=unloading");
  const Stream stream(device);
  const int64_t without_module = live_objects();
  std::optional<Kernel> axpy(std::in_place, simple_bundle(), device, "axpy");
  const int64_t with_module = live_objects();
  ASSERT_GT(with_module, without_module);
  {
    const Graph graph(stream, [&] {
      const int64_t before = live_objects();
      axpy.reset();
      EXPECT_EQ(live_objects(), before);
    });
  }
  EXPECT_EQ(live_objects(), without_module);
}

TEST(Failures, AfterAStickyFaultEveryCallGivesTheFirstCause) {
  const Device device("sim:id=sticky");
  const Kernel axpy(simple_bundle(), device, "axpy");
  const Buffer x(device, 16);
  kgen_argument wild = tensor(nullptr, KGEN_F32, {4}, 0x1000);
  axpy.launch(nullptr, {scalar(1.0F), wild, wild, tensor(x, KGEN_F32, {4})});
  ASSERT_EQ(kgen_device_synchronize(device), KGEN_DEVICE_LOST);
  const std::string first = kgen_last_error();
  EXPECT_THAT(first, HasSubstr("out-of-bounds read"));
  EXPECT_EQ(failure_of([&] { x.fill(0); }), first);
  EXPECT_EQ(failure_of([&] { const Stream stream(device); }), first);
  EXPECT_TRUE(axpy_works(simple_bundle(), Device("sim:id=healthy")));
}

// cuda.h says of each that the process must be restarted.
TEST(Failures, EveryResultThatTheDriverCallsStickyLosesTheDevice) {
  for (const int result : {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    const Device device(strf("sim:fail=cuMemGetInfo_v2:{}", result).c_str());
    EXPECT_EQ(status_of([&] { device.free_bytes(); }), KGEN_DEVICE_LOST) << result;
    EXPECT_EQ(status_of([&] { const Stream stream(device); }), KGEN_DEVICE_LOST) << result;
  }
}

TEST(Failures, AnIntegratedCardCountsThePageCacheAsFree) {
  // The simulated driver reports an eighth of this, and any host that runs the tests can spare it all.
  EXPECT_EQ(Device("sim:integrated=on,memory=64").free_bytes(), 64U << 20);
}

TEST(Failures, AForkedChildGetsAClearError) {
  const Device device("sim");
  const pid_t child = fork();
  if (child == 0)
    _exit(kgen_device_synchronize(device) == KGEN_RUNTIME_UNAVAILABLE &&
                  std::string(kgen_last_error()).find("forked") != std::string::npos
              ? 0
              : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Failures, ReadingABundleStartsNoDriver) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      {
        const Bundle bundle = simple_bundle();
        const std::string maps = read_file("/proc/self/maps", SIZE_MAX);
        _exit(maps.find("libcuda") == std::string::npos && maps.find("libkgen_sim") == std::string::npos ? 0 : 1);
      },
      testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace kgen::test
