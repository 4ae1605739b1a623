// Streams, events, graphs and threads.
#include <atomic>
#include <thread>

#include "runtime/device.h"
#include "test/common/simple_kernels.h"

namespace kgen::test {
namespace {

using testing::HasSubstr;

class Streams : public testing::Test {
 protected:
  /// y += x
  void add(kgen_stream on, const Buffer& to, const kgen_launch_options& options = {}) const {
    axpy.launch(on, axpy_arguments(1, x, to, to), options);
  }
  Buffer zeros() const { return upload(device, counting(1000, 0)); }

  const Device device = test_device();
  const Bundle bundle = simple_bundle();
  const Kernel axpy{bundle, device, "axpy"};
  const Buffer x = upload(device, counting(1000));
  const Buffer y = zeros();
  const Stream stream{device};
};

TEST_F(Streams, ForkJoinAndEventsOrderWork) {
  const Event start(device);
  const Event middle(device);
  const Event end(device);
  start.record(stream);
  add(stream, y);
  const Stream child = stream.fork();
  add(child, y);
  stream.join(child);
  add(stream, y, {.signal = middle});
  add(child, y, {.wait = middle, .signal = end});
  EXPECT_GT(end.nanoseconds_since(start), 0);
  EXPECT_TRUE(end.done());
  EXPECT_EQ(download<float>(y), counting(1000, 4));
}

TEST_F(Streams, TheCallersOwnStreamWorks) {
  void* native = nullptr;
  check(kgen_stream_native(stream, &native));
  add(native, y);
  check(kgen_stream_synchronize(device, native));
  EXPECT_EQ(download<float>(y), counting(1000));
}

TEST_F(Streams, AGraphReplaysWithItsForksAndItsWorkspace) {
  const Kernel shares(bundle, device, "shares");
  const Buffer out(device, 16);
  const Graph graph(stream, [&] {
    const Stream child = stream.fork();
    add(child, y);
    shares.launch(stream, {tensor(x, KGEN_F32, {1, 4}), tensor(out, KGEN_F32, {1, 4})});
    stream.join(child);
  });
  EXPECT_EQ(download<float>(y, stream), counting(1000, 0));
  for (int i = 0; i < 3; i++) graph.launch(stream);
  EXPECT_EQ(download<float>(y, stream), counting(1000, 3));
  EXPECT_EQ(download<float>(out, stream)[3], 0.5);
}

// paiml/realizar#197
TEST_F(Streams, ASpoiledCaptureEndsWithItsFirstError) {
  float host = 0;
  check(kgen_capture_begin(stream));
  add(stream, y);
  EXPECT_EQ(kgen_buffer_read(y, 0, &host, sizeof host, stream), KGEN_INVALID_ARGUMENT);
  const std::string first = kgen_last_error();
  EXPECT_EQ(kgen_launch(axpy, stream, nullptr, 0, nullptr), KGEN_INVALID_ARGUMENT);
  kgen_graph graph = nullptr;
  EXPECT_EQ(kgen_capture_end(stream, &graph), KGEN_INVALID_ARGUMENT);
  EXPECT_THAT(kgen_last_error(), HasSubstr(first));
  EXPECT_EQ(graph, nullptr);
  add(stream, y);
  EXPECT_EQ(download<float>(y, stream), counting(1000));
}

// ggml-org/llama.cpp#11804
TEST_F(Streams, OneThreadCapturesWhileAnotherLoadsAndFrees) {
  const std::string other = compile("kernel other(x: f32[N]) -> (y: f32[N]) { y = x }", "--target 60 --no-cubin");
  std::atomic<int> loads = 0;
  std::jthread loader([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); loads++) {
      EXPECT_EQ(failure_of([&] {
                  const Kernel kernel(Bundle(other.data(), other.size()), device, "other");
                  const Stream own(device);
                  Buffer(device, 4096).write(counting(1024).data(), 4096, own);
                  check(kgen_device_trim(device));
                }),
                "");
    }
  });
  constexpr int kGraphs = 10;
  for (int i = 0; i < kGraphs; i++) {
    Graph(stream, [&] {
      add(stream, y);
      for (const int seen = loads; loads < seen + 2;) std::this_thread::yield();
    }).launch(stream);
    stream.synchronize();
  }
  EXPECT_EQ(download<float>(y, stream), counting(1000, kGraphs));
}

// chelsea0x3b/cudarc#165
TEST_F(Streams, CreateRunAndDestroyOnThreeThreads) {
  const rt::Driver& driver = rt::Device::of(device)->driver;
  const auto on_new_thread = [&](const std::function<void()>& body) {
    std::jthread([&] {
      EXPECT_EQ(failure_of(body), "");
      cu::Context current = nullptr;
      EXPECT_EQ(driver.context_current(&current), cu::kSuccess);
      EXPECT_EQ(current, nullptr);
    }).join();
  };
  std::unique_ptr<Stream> made;
  Buffer sums;
  on_new_thread([&] { made = std::make_unique<Stream>(device), sums = zeros(); });
  on_new_thread([&] {
    add(*made, sums);
    EXPECT_EQ(download<float>(sums, *made), counting(1000));
  });
  on_new_thread([&] { made.reset(), sums = Buffer(); });
}

TEST_F(Streams, EightThreadsLaunchAtOnce) {
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Stream own(device);
      const Buffer sums = zeros();
      const Buffer out(device, 16);
      for (int i = 0; i < 20; i++) {
        add(own, sums);
        Kernel(bundle, device, "shares").launch(own, {tensor(x, KGEN_F32, {1, 4}), tensor(out, KGEN_F32, {1, 4})});
      }
      EXPECT_EQ(download<float>(sums, own), counting(1000, 20));
    });
  }
}

}  // namespace
}  // namespace kgen::test
