#include "runtime/module.h"

#include "support/hash.h"
#include "targets/targets.h"

namespace kgen::rt {

std::shared_ptr<Module> Module::load(const std::shared_ptr<Device>& device, const std::string& image,
                                     const std::string& source, Refusal& refusal) {
  const std::string key = digest(image);
  const std::scoped_lock lock(device->module_mutex);
  if (const auto failed = device->failed_images.find(key); failed != device->failed_images.end()) {
    refusal = {failed->second.first, failed->second.second};
    return nullptr;
  }
  if (std::shared_ptr<Module> loaded = device->modules[key].lock()) return loaded;

  const Driver& driver = device->driver;
  const Relaxed relaxed(driver);
  std::array<char, 4096> log{};
  std::array options = {cu::kJitErrorLog, cu::kJitErrorLogSize};
  std::array<void*, 2> values = {log.data(),
                                 reinterpret_cast<void*>(log.size() - 1)};  // NOLINT(performance-no-int-to-ptr)
  if (driver.sim_cubin_source) driver.sim_cubin_source(source.c_str());
  cu::Module native = nullptr;
  const cu::Result result = driver.module_load(&native, image.c_str(), options.size(), options.data(), values.data());
  std::erase_if(device->modules, [](const auto& entry) { return entry.second.expired(); });
  if (cu::is_sticky(result) || result == cu::kOutOfMemory) device->check(result, "loading a module");
  if (result != cu::kSuccess) {
    refusal = {result, driver.describe(result) +
                           (log[0] != 0 ? "; its log says: " + join(split(log.data(), "\n"), " / ") : "")};
    device->failed_images[key] = {refusal.code, refusal.text};
    return nullptr;
  }
  auto module = std::make_shared<Module>(device, native);
  device->modules[key] = module;
  return module;
}

Module::~Module() { device->unload(native_); }

const Module::Function* Module::find(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = functions_.find(name); known != functions_.end()) return &known->second;
  const Driver& driver = device->driver;
  const Relaxed relaxed(driver);
  const auto check = [&](cu::Result result) { device->check(result, "loading a function"); };
  Function function;
  const cu::Result found = driver.module_function(&function.native, native_, std::string(name).c_str());
  if (found == cu::kNotFound) return nullptr;
  check(found);
  int fixed_shared = 0;
  check(driver.function_get(&function.max_threads, cu::kFunctionMaxThreads, function.native));
  check(driver.function_get(&fixed_shared, cu::kFunctionStaticShared, function.native));
  function.max_shared_bytes = device->info().shared_bytes_per_block - fixed_shared;
  if (device->info().shared_bytes_per_block > kPortableSharedBytes)
    check(driver.function_set(function.native, cu::kFunctionMaxDynamicShared, function.max_shared_bytes));
  return &functions_.emplace(name, function).first->second;
}

void Module::launch(const Function& function, std::string_view name, const LaunchShape& shape, cu::Stream stream,
                    void** arguments) const {
  const kgen_device_info& card = device->info();
  cu::LaunchAttribute dependent{cu::kDependentLaunch, {1}};
  cu::LaunchConfig config{{}, {}, static_cast<unsigned>(shape.shared_bytes), stream, &dependent, 1};
  for (int axis = 0; axis < 3; axis++) {
    if (shape.grid[axis] < 1 || shape.grid[axis] > card.max_grid[axis] || shape.block[axis] < 1 ||
        shape.block[axis] > card.max_block[axis])
      refuse("'{}' cannot run with the grid ({}) and the block ({}). Each size goes from 1 to ({}) and ({})", name,
             join(shape.grid), join(shape.block), join(card.max_grid), join(card.max_block));
    config.grid[axis] = static_cast<unsigned>(shape.grid[axis]);
    config.block[axis] = static_cast<unsigned>(shape.block[axis]);
  }
  if (shape.block[0] * shape.block[1] * shape.block[2] > function.max_threads)
    refuse("'{}' cannot run with the block ({}). Use at most {} threads", name, join(shape.block),
           function.max_threads);
  if (shape.shared_bytes < 0 || shape.shared_bytes > function.max_shared_bytes)
    refuse("'{}' cannot have {} bytes of shared memory on {}. Use at most {}", name, shape.shared_bytes,
           device->describe(), function.max_shared_bytes);

  const Driver& driver = device->driver;
  const cu::Result result =
      shape.dependent && card.dependent_launch != 0 && driver.launch_with
          ? driver.launch_with(&config, function.native, arguments, nullptr)
          : driver.launch(function.native, config.grid[0], config.grid[1], config.grid[2], config.block[0],
                          config.block[1], config.block[2], config.shared_bytes, stream, arguments, nullptr);
  if (result != cu::kSuccess) device->raise(result, strf("launching '{}'", name), Fault::kLaunchFailed);
}

}  // namespace kgen::rt
