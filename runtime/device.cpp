#include "runtime/device.h"

#include <algorithm>
#include <utility>

#include "support/files.h"

namespace kgen::rt {
namespace {

constexpr uintptr_t kPerThreadStream = 2;

int cuda_ordinal(const Driver& driver, std::string_view index, const std::string& name) {
  int count = 0;
  if (const cu::Result result = driver.device_count(&count))
    fail(Fault::kRuntimeUnavailable, "cannot count the cards: {}. Check that `nvidia-smi` works",
         driver.describe(result));
  int current = 0;
  cu::Context context = nullptr;
  // Asking for the device with no context is an error that compute-sanitizer would report.
  if (index.empty() && driver.context_current(&context) == cu::kSuccess && context &&
      driver.context_device(&current) != cu::kSuccess)
    current = 0;
  const int64_t ordinal = index.empty() ? current : parse_integer(index).value_or(-1);
  if (ordinal < 0) refuse("'{}' is not a device. Write cuda:N with the card's number, such as cuda:0", printable(name));
  if (ordinal >= count)
    fail(Fault::kRuntimeUnavailable,
         "there is no cuda:{}: the driver sees {} card(s). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES", ordinal,
         count);
  return static_cast<int>(ordinal);
}

int simulator_ordinal(const Driver& driver, const std::string& options) {
  int ordinal = 0;
  if (!driver.sim_device)
    fail(Fault::kRuntimeUnavailable, "KGEN_SIM_LIBRARY is not kgen's simulator. Name libkgen_sim.so");
  if (const cu::Result result = driver.sim_device(options.c_str(), &ordinal)) {
    const char* why = "";
    driver.error_text(result, &why);
    refuse("device 'sim:{}': {}", printable(options), why);
  }
  return ordinal;
}

}  // namespace

std::shared_ptr<Device> Device::open(std::string name) {
  if (name.empty()) name = environment("KGEN_DEVICE").empty() ? "cuda" : environment("KGEN_DEVICE");
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string kind = lower_case(name.substr(0, colon));
  const std::string rest = name.substr(std::min(colon + 1, name.size()));
  if (kind != "cuda" && kind != "sim")
    refuse("unknown device '{}'. Use cuda, cuda:N, sim, or sim:sm_86,cuda=11.8", printable(name));
  const Driver& driver = kind == "sim" ? Driver::simulator() : Driver::cuda();
  const int ordinal = kind == "sim" ? simulator_ordinal(driver, rest) : cuda_ordinal(driver, rest, name);

  struct Registry {
    std::mutex mutex;
    std::map<std::pair<const Driver*, int>, std::weak_ptr<Device>> devices;
  };
  static auto* const kRegistry = new Registry;
  const std::scoped_lock lock(kRegistry->mutex);
  std::weak_ptr<Device>& known = kRegistry->devices[{&driver, ordinal}];
  std::shared_ptr<Device> device = known.lock();
  if (!device) known = device = std::make_shared<Device>(driver, ordinal);
  return device;
}

std::shared_ptr<Device> Device::of(kgen_device handle) {
  if (handle) return resolve<Device>(handle);
  // Nobody holds a handle to a default device, so it stays open. Which card it is can differ from call to call.
  static std::mutex mutex;
  static auto* const kOpen = new std::set<std::shared_ptr<Device>>;
  const std::shared_ptr<Device> device = open("");
  const std::scoped_lock lock(mutex);
  return *kOpen->insert(device).first;
}

Device::~Device() {
  // Freeing waits for the work that uses the memory.
  clean_up([&] {
    for (const auto& entry : workspaces_) kept_.push_back(entry.second.block);
    for (const MemoryPool::Block& block : kept_)
      if (block.address != 0) driver.free(block.address);
    for (cu::Module module : waiting_modules_) driver.module_unload(module);
  });
}

void Device::expect_same(const Device& other, std::string_view what) const {
  if (&other != this)
    refuse("{} belongs to device {}, not to device {}, {}. Make it on the device that uses it", what,
           other.info().ordinal, info().ordinal, describe());
}

bool Device::is_capturing(cu::Stream stream) const {
  int status = 0;
  const cu::Result result = driver.is_capturing(stream, &status);
  if (result != cu::kCaptureImplicit) check(result, "asking about a stream", Fault::kInvalidArgument);
  return status != 0 || result == cu::kCaptureImplicit;
}

/// Those of the known streams that are not being captured. The mutex must be held.
std::vector<cu::Stream> Device::idle_streams() {
  std::vector<cu::Stream> idle(streams.begin(), streams.end());
  if (default_stream_used) idle.push_back(nullptr);
  std::erase_if(idle, [&](cu::Stream stream) { return is_capturing(stream); });
  return idle;
}

/// The mutex must be held.
bool Device::has_capture() const {
  return std::ranges::any_of(streams, [&](cu::Stream stream) { return is_capturing(stream); });
}

void Device::unload(cu::Module module) noexcept {
  clean_up([&] {
    const std::scoped_lock lock(mutex);
    waiting_modules_.push_back(module);
  });
  unload_waiting_modules();
}

void Device::unload_waiting_modules() noexcept {
  clean_up([&] {
    const std::scoped_lock lock(mutex);
    try {
      if (waiting_modules_.empty() || has_capture()) return;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that cannot answer has no capture to spoil.
    }
    for (cu::Module module : std::exchange(waiting_modules_, {})) driver.module_unload(module);
  });
}

void Device::synchronize() {
  const std::scoped_lock lock(mutex);
  const Relaxed relaxed(driver);
  // Waiting for the whole context would spoil a capture.
  if (!has_capture()) {
    check(driver.context_synchronize(), "waiting for the device");
    return;
  }
  for (cu::Stream stream : idle_streams()) check(driver.stream_synchronize(stream), "waiting for the device");
}

void Device::recycle(const MemoryPool::Block& block) noexcept {
  clean_up([&] {
    try {
      Fences fences;
      {
        const std::scoped_lock lock(mutex);
        for (cu::Stream stream : idle_streams()) fences.emplace_back(*this, false).record(stream);
      }
      pool.give(block, std::move(fences));
    } catch (const std::exception&) {
      driver.free(block.address);  // Which waits for the device, so it needs no fence.
    }
  });
}

void Device::retire(const Workspace& workspace, cu::Stream stream) {
  if (workspace.block.address == 0) return;
  kept_.push_back(workspace.block);
  if (workspace.captured || is_capturing(stream)) return;
  Fences fences;
  fences.emplace_back(*this, false).record(stream);
  kept_.pop_back();
  pool.give(workspace.block, std::move(fences));
}

cu::Pointer Device::workspace(cu::Stream stream, uint64_t bytes) {
  const bool per_thread = reinterpret_cast<uintptr_t>(stream) == kPerThreadStream;
  const std::scoped_lock lock(mutex);
  Workspace& own = workspaces_[{stream, per_thread ? std::this_thread::get_id() : std::thread::id()}];
  if (own.block.bytes < bytes) retire(std::exchange(own, {pool.take(std::max(bytes, 2 * own.block.bytes))}), stream);
  own.captured = own.captured || is_capturing(stream);
  return own.block.address;
}

void Device::forget_stream(cu::Stream stream) {
  const std::scoped_lock lock(mutex);
  streams.erase(stream);
  if (const auto entry = workspaces_.extract({stream, {}})) retire(entry.mapped(), stream);
}

}  // namespace kgen::rt
