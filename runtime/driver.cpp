#include "runtime/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <filesystem>

#include "support/files.h"

namespace kgen::rt {
namespace {

constexpr const char* kSimulatorFile = "libkgen_sim.so";
constexpr int kOldestCuda = 110;

std::atomic<bool> forked = false;

std::string driver_file() {
  // A driver-only install has no libcuda.so, and the toolkit's is a stub.
  return environment("KGEN_DRIVER_LIBRARY").empty() ? "libcuda.so.1" : environment("KGEN_DRIVER_LIBRARY");
}

/// Beside this code if it is in a library, or in the library folder of the program that it is part of.
std::string simulator_file() {
  namespace fs = std::filesystem;
  if (!environment("KGEN_SIM_LIBRARY").empty()) return environment("KGEN_SIM_LIBRARY");
  Dl_info self{};
  dladdr(&forked, &self);
  std::error_code ignored;
  for (const char* file : {self.dli_fname ? self.dli_fname : "", "/proc/self/exe"})
    for (const char* folder : {".", "../lib", "../" KGEN_LIBRARY_FOLDER})
      if (const fs::path real = fs::canonical(file, ignored);
          !real.empty() && fs::exists(real.parent_path() / folder / kSimulatorFile, ignored))
        return real.parent_path() / folder / kSimulatorFile;
  return kSimulatorFile;
}

const char* start_advice(cu::Result result) {
  if (result == cu::kNoDevice)
    return "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; a container needs the card passed in";
  if (result == cu::kDriverMismatch || result == cu::kCompatMismatch)
    return "The driver's library and its kernel module are of different versions: reboot, or install the driver again";
  return "Check that `nvidia-smi` works, and install the driver again if it does not";
}

Driver open_driver(const std::string& file, std::string_view what, std::string_view fix) {
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(Fault::kRuntimeUnavailable, "cannot load {}: {}. {}", what, dlerror(), fix);
  Driver driver;
  const auto resolve = [&]<class Function>(Function& function, const char* symbol, int since) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (!function && since == kOldestCuda)
      fail(Fault::kRuntimeUnavailable, "{} lacks {}. kgen needs driver 450 (CUDA 11.0) or later: update the driver",
           file, symbol);
  };
#define KGEN_RESOLVE(name, symbol, since, parameters) resolve(driver.name, #symbol, since);
  KGEN_DRIVER_FUNCTIONS(KGEN_RESOLVE)
  KGEN_SIMULATOR_FUNCTIONS(KGEN_RESOLVE)
#undef KGEN_RESOLVE
  if (const cu::Result result = driver.init(0))
    fail(Fault::kRuntimeUnavailable, "{} does not start: {}. {}", what, driver.describe(result), start_advice(result));
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return driver;
}

}  // namespace

std::string Driver::describe(cu::Result result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  error_name(result, &name);
  error_text(result, &text);
  return strf("{} ({}): {}", name ? name : "an unknown error", result, text ? text : "the driver has no text for it");
}

const Driver& Driver::cuda() {
  static const Driver kDriver =
      open_driver(driver_file(), "the CUDA driver",
                  "Install the NVIDIA driver, or use the simulator with --device sim or KGEN_DEVICE=sim");
  return kDriver;
}

const Driver& Driver::simulator() {
  static const Driver kDriver =
      open_driver(simulator_file(), "the simulator",
                  strf("Put {} beside the program, or name it in KGEN_SIM_LIBRARY", kSimulatorFile));
  return kDriver;
}

bool Driver::installed() {
  const std::string file = driver_file();
  if (dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL)) return true;
  // A library that is there but does not load, perhaps for want of another, is a broken driver and not a missing one.
  const std::string why = dlerror();
  return !why.starts_with(file + ": ") || why.find(system_message(ENOENT)) == std::string::npos;
}

bool in_forked_child() { return forked.load(std::memory_order_relaxed); }

void refuse_forked_child() {
  if (in_forked_child())
    fail(Fault::kRuntimeUnavailable,
         "this process was forked after its parent started the CUDA driver, which does not survive a fork. Fork before "
         "the first use of a device, or start the child with exec (in Python, the 'spawn' method)");
}

}  // namespace kgen::rt
