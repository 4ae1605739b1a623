// The host's time for one launch, beside a bare cuLaunchKernel of the same function, and the allocations that it makes.
//
//   kgen compile examples/rmsnorm.kg --target native -o rmsnorm.kgb && kgen_launch_cost rmsnorm.kgb
#include <chrono>
#include <cstdio>
#include <kgen.hpp>

#include "runtime/kernel.h"
#include "support/files.h"

namespace {

size_t allocations = 0;

template <class Launch>
void report(const char* name, const kgen::Stream& stream, Launch launch) {
  constexpr int kLaunches = 200;  // Few enough that the driver's queue never fills.
  std::array<double, 101> samples{};
  size_t made = 0;
  for (double& sample : samples) {
    stream.synchronize();
    const size_t before = allocations;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kLaunches; i++) launch();
    sample = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / kLaunches;
    made = allocations - before;
  }
  std::ranges::sort(samples);
  std::printf("%-20s %.2f us, %zu allocations in %d launches\n", name, samples[samples.size() / 2], made, kLaunches);
}

void run(const std::string& path) {
  using namespace kgen;
  const std::string bytes = read_file(path, kMaxBundleBytes);
  const Device device;
  const Stream stream(device);
  const Kernel kernel(Bundle(bytes.data(), bytes.size()), device, "rmsnorm");
  check(kgen_library_load(bytes.data(), bytes.size(), device));
  const std::array buffers = {Buffer(device, 8192), Buffer(device, 8192), Buffer(device, 8192)};

  const std::array arguments = {tensor(buffers[0], KGEN_F16, {1, 4096}), tensor(buffers[1], KGEN_F16, {4096}),
                                tensor(buffers[2], KGEN_F16, {1, 4096})};
  report("kgen_launch", stream, [&] { kernel.launch(stream, arguments); });
  const std::array<kgen_value, 4> values = {{{.i64 = 1},
                                             {.pointer = buffers[0].pointer()},
                                             {.pointer = buffers[1].pointer()},
                                             {.pointer = buffers[2].pointer()}}};
  report("generated function", stream,
         [&] { check(kgen_library_call(bytes.data(), 0, stream, nullptr, values.data())); });

  const std::shared_ptr<rt::Kernel> inner = rt::resolve<rt::Kernel>(static_cast<kgen_kernel>(kernel));
  const Plan& plan = inner->loaded.image->plan;
  const std::span<int64_t> slots = inner->call_slots();
  for (size_t i = 0; i < values.size(); i++) slots[Slots::kFirstDim + i] = values[i].i64;
  const Launch& launch =
      *std::ranges::find_if(plan.launches, [&](const Launch& l) { return l.when.evaluate(slots) != 0; });
  std::vector<int64_t> words(launch.arguments.size());
  std::vector<void*> pointers(words.size());
  for (size_t i = 0; i < words.size(); i++) pointers[i] = &(words[i] = launch.arguments[i].evaluate(slots));
  const EntryPoint& entry = plan.entries[launch.entry];
  cu::Stream native = rt::StreamRef(stream).native;
  const rt::Scope scope(*inner->device);
  report("cuLaunchKernel", stream, [&] {
    inner->device->driver.launch(inner->loaded.functions[launch.entry]->native, 1, 1, 1, entry.threads(), 1, 1,
                                 entry.shared_bytes, native, pointers.data(), nullptr);
  });
  stream.synchronize();
}

}  // namespace

// Not inlined, or GCC takes the free below for a mismatch with new.
[[gnu::noinline]] void* operator new(size_t size) {
  allocations++;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

int main(int argc, char** argv) {
  try {
    run(argc > 1 ? argv[1] : "rmsnorm.kgb");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
