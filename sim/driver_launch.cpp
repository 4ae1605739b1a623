// The exported functions for modules and launches.
#include <cstring>
#include <utility>

#include "sim/driver.h"
#include "support/text.h"

using namespace kgen;
using namespace kgen::sim;

namespace {

struct Found {
  std::shared_ptr<Module> module;
  Function& function;
};

Found find_function(cu::Function handle) {
  for (const auto& entry : driver().modules.objects)
    for (auto& [name, function] : entry.second->functions)
      if (reinterpret_cast<cu::Function>(&function) == handle && entry.second->card == &current_card())
        return {entry.second, function};
  throw Failure(cu::kInvalidHandle, "the function is not in a live module of the current context");
}

void launch_function(const cu::LaunchConfig& config, cu::Function handle, void** arguments) {
  Card& card = current_card();
  const Found found = find_function(handle);
  Launch launch{&found.function, config.grid, config.block, config.shared_bytes,
                std::string(found.function.parameter_bytes, '\0')};
  for (const cu::LaunchAttribute& attribute : std::span(config.attributes, config.attribute_count)) {
    if (attribute.id != cu::kDependentLaunch)
      throw Failure(cu::kNotSupported, strf("the simulator lacks the launch attribute {}", attribute.id));
    launch.dependent = attribute.value[0] != 0;
  }
  card.validate(launch);
  for (size_t i = 0; i < found.function.parameters.size(); i++)
    std::memcpy(&launch.parameters[found.function.parameters[i].first], arguments[i],
                found.function.parameters[i].second);
  enqueue(config.stream, [&card, launch, module = std::weak_ptr(found.module)] {
    if (module.expired()) throw Failure(cu::kInvalidValue, "a graph launches a function whose module was unloaded");
    card.run(launch);
  });
}

}  // namespace

cu::Result cuModuleLoadDataEx(cu::Module* module, const void* image, unsigned count, int* options, void** values) {
  std::span<char> log;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == cu::kJitErrorLog) log = {static_cast<char*>(values[i]), log.size()};
    if (options[i] == cu::kJitErrorLogSize) log = {log.data(), reinterpret_cast<size_t>(values[i])};
  }
  return call(__func__, [&] {
    Card& card = current_card();
    try {
      driver().modules.add(module,
                           card.load(static_cast<const char*>(image), std::exchange(this_thread().cubin_source, "")));
    } catch (const Failure& failure) {
      if (log.empty()) throw;
      log[std::string_view(failure.what()).copy(log.data(), log.size() - 1)] = 0;
      throw Failure(failure.result, "the image was refused");
    }
  });
}

cu::Result cuModuleUnload(cu::Module module) {
  return release_call(__func__, [&] {
    const Module& m = *driver().modules.at(module);
    m.card->unload(m);
    driver().modules.remove(module);
  });
}

cu::Result cuModuleGetFunction(cu::Function* function, cu::Module module, const char* name) {
  return call(__func__, [&] {
    current_card();
    auto& functions = driver().modules.at(module)->functions;
    const auto found = functions.find(name);
    if (found == functions.end()) throw Failure(cu::kNotFound, "named symbol not found");
    *function = reinterpret_cast<cu::Function>(&found->second);
  });
}

cu::Result cuFuncGetAttribute(int* value, int which, cu::Function function) {
  return call(__func__, [&] {
    const Function& f = find_function(function).function;
    if (which != cu::kFunctionMaxThreads && which != cu::kFunctionStaticShared)
      throw Failure(cu::kInvalidValue, "the simulator lacks this attribute");
    *value = which == cu::kFunctionMaxThreads ? f.max_threads : static_cast<int>(f.static_shared_bytes);
  });
}

cu::Result cuFuncSetAttribute(cu::Function function, int which, int value) {
  return call(__func__, [&] {
    Function& f = find_function(function).function;
    if (which == cu::kFunctionCarveout) return;
    if (which != cu::kFunctionMaxDynamicShared || value < 0 ||
        value + int64_t{f.static_shared_bytes} > current_card().shared_per_block())
      throw Failure(cu::kInvalidValue,
                    "more shared memory than the card has, or an attribute that the simulator lacks");
    f.max_dynamic_shared = value;
  });
}

cu::Result cuFuncGetParamInfo(cu::Function function, size_t index, size_t* offset, size_t* size) {
  return call(__func__, [&] {
    const Function& f = find_function(function).function;
    if (index >= f.parameters.size()) throw Failure(cu::kInvalidValue, "the function has no such parameter");
    std::tie(*offset, *size) = f.parameters[index];
  });
}

cu::Result cuLaunchKernel(cu::Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                          unsigned block_y, unsigned block_z, unsigned shared_bytes, cu::Stream stream,
                          void** arguments, void** /*extra*/) {
  return call(__func__, [&] {
    launch_function({{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream, nullptr, 0}, function,
                    arguments);
  });
}

cu::Result cuLaunchKernelEx(const cu::LaunchConfig* config, cu::Function function, void** arguments, void** /*extra*/) {
  return call(__func__, [&] {
    if (current_card().options.cuda < Version{11, 8})
      throw Failure(cu::kNotSupported, "this driver has no cuLaunchKernelEx");
    launch_function(*config, function, arguments);
  });
}
