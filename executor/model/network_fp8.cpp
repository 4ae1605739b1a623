// Decides whether fp8 prefill is possible, and says why not.
#include "executor/model/devices.h"
#include "executor/model/network.h"
#include "support/error.h"
#include "targets/targets.h"

namespace kgen {
namespace {

/// Unless -c asks for it, the copies may not leave less of a context than this.
constexpr int64_t kShortestContext = 8192;

}  // namespace

/// Empty if there is none. It refuses a bundle that lacks the kernels.
std::string Network::obstacle_to_fp8(const ModelOptions& options, const Bundle& bundle, const std::string& path) const {
  for (const Device& device : devices_)
    if (!has_fp8_tensor_cores(device))
      return strf("{} has no fp8 tensor cores, which begin with sm_89", std::string(device.info().name));
  const auto command_for = [&](const Device& device) {
    return compile_command(model_, device, path, {"--prefill", "fp8"});
  };
  if (!plan_.fp8)
    refuse("the bundle '{}' lacks the kernels of --prefill fp8. Make one that has them: {}", path,
           command_for(devices_[0]));
  if (plan_.fp8->copies.empty()) return strf("the layers of {} have no large dense matrix", model_.files.name());
  if (options.chunk > 0 && options.chunk < plan_.fp8->fewest_tokens)
    return strf("it is for passes of at least {} tokens, and -ub is {}", plan_.fp8->fewest_tokens, options.chunk);
  for (const Device& device : devices_) {
    // The code of an older target would widen the copies again in every pass.
    const std::string image = Kernel(bundle, device, plan_.fp8->copies[0].kernel).image();
    const Target* target = find_target(image.substr(0, image.find(' ')));
    if (target && !target->features.has(Feature::kFp8))
      return strf("the bundle's code for this card is {}, which has no fp8. Make it again: {}", image,
                  command_for(device));
  }
  return "";
}

/// Gives the obstacle, if the cards have too little room.
std::string Network::plan_capacity_with_copies(const ModelOptions& options) {
  try {
    plan_capacity(options);
    if (options.context > 0 || context() >= std::min({model_.context, plan_.most_context, kShortestContext})) return "";
  } catch (const Error& error) {
    if (error.fault() != Fault::kOutOfMemory) throw;
  }
  return strf("its {} MiB of copies do not fit beside the weights and the cache. Free some memory, or give a lower -c",
              ceil_mib(copy_bytes()));
}

}  // namespace kgen
