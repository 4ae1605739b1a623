#include <algorithm>

#include "runtime/kernel.h"
#include "targets/pairing.h"

namespace kgen::rt {
namespace {

struct Candidate {
  const Image* image;
  const Target* target;  ///< Null if it is newer than this runtime.
  bool cubin;

  std::string description() const {
    return cubin ? image->target + " cubin" : strf("{} PTX {}", image->target, image->ptx_version.text());
  }
};

/// Cubins first, then PTX; within each, the best target first.
std::vector<Candidate> candidates(const BundledKernel& kernel) {
  std::vector<Candidate> all;
  for (const Image& image : kernel.images)
    for (const bool cubin : {true, false})
      if (!(cubin ? image.code->cubin : image.code->ptx).empty())
        all.push_back({&image, find_target(image.target), cubin});
  std::ranges::sort(all, [](const Candidate& a, const Candidate& b) {
    return a.cubin != b.cubin ? a.cubin : std::greater<>()(a.target, b.target);
  });
  return all;
}

/// An entry point that is too large does no harm if the plan itself keeps it from cards that lack the room.
std::string why_too_large(const Plan& plan, const kgen_device_info& card) {
  for (const Launch& launch : plan.launches) {
    const EntryPoint& entry = plan.entries[launch.entry];
    const bool guarded = std::ranges::count(launch.when.terms(), kSharedLimitName, &Expr::Term::name) > 0;
    if (entry.shared_bytes > card.shared_bytes_per_block && !guarded)
      return strf("it needs {} bytes of shared memory, and the card has {}", entry.shared_bytes,
                  card.shared_bytes_per_block);
  }
  return "";
}

/// What can be told without asking the driver.
std::string why_unfit(const Candidate& candidate, const Device& device) {
  const Image& image = *candidate.image;
  if (!candidate.target) return "this runtime does not know the target; use a later kgen";
  const Target& target = *candidate.target;
  if (!(candidate.cubin ? target.cubin_runs_on(device.capability()) : target.ptx_runs_on(device.capability()))) {
    const char* reach = target.kind == Target::kExact                       ? "alone"
                        : candidate.cubin || target.kind == Target::kFamily ? "and its family"
                                                                            : "and later";
    return strf("it is for capability {} {}, and the card has {}", target.capability().text(), reach,
                device.capability().text());
  }
  if (candidate.cubin && image.toolkit.major > device.cuda().major)
    return strf("a cubin from CUDA {} needs driver {}, and this one is for CUDA {}", image.toolkit.text(),
                first_release_of(image.toolkit.major).driver, device.cuda().text());
  if (!candidate.cubin && image.ptx_version > newest_ptx(device.cuda()) && device.cuda() <= releases().back().cuda)
    return strf("the driver takes PTX up to {}, and {} needs driver {} (CUDA {})", newest_ptx(device.cuda()).text(),
                image.ptx_version.text(), first_release_with(image.ptx_version).driver,
                first_release_with(image.ptx_version).cuda.text());
  return why_too_large(image.plan, device.info());
}

std::string try_loading(const Candidate& candidate, const std::shared_ptr<Device>& device, LoadedImage& loaded,
                        Refusal& refusal) {
  const Image& image = *candidate.image;
  loaded = {&image,
            candidate.description(),
            Module::load(device, candidate.cubin ? image.code->cubin : image.code->ptx, image.code->ptx, refusal),
            {}};
  if (!loaded.module) return "the driver answered " + refusal.text;
  for (const EntryPoint& entry : image.plan.entries) {
    const Module::Function* function = loaded.module->find(entry.name);
    if (!function) return strf("it lacks the function '{}'", entry.name);
    if (entry.threads() > function->max_threads)
      return strf("it needs {} threads, and the card has registers for {}", entry.threads(), function->max_threads);
    loaded.functions.push_back(function);
  }
  return "";
}

/// `answer` is the driver's, to the last image that ought to have loaded. Building the same again would not change it.
std::string lead_of_advice(cu::Result answer) {
  switch (answer) {
    case cu::kInvalidPtx:
      return "The PTX suits this card, so the fault lies with the kgen that wrote it. Report it if it remains after "
             "you run, with the latest kgen";
    case cu::kJitDisabled: return "Unset CUDA_DISABLE_PTX_JIT. Or, to build a cubin, run with ptxas installed";
    case cu::kJitMissing:
      return "Install the driver's libnvidia-ptxjitcompiler. Or, to build a cubin, run with ptxas installed";
    default: return "To build one that works, run";
  }
}

std::string advice(const Device& device, const BundleData& bundle, cu::Result answer) {
  for (const Target* target : candidates_for(device.capability()))
    if (target->kind == Target::kPlain && pair_for(*target, {Feature::kWarpSync}).ptx <= newest_ptx(device.cuda()))
      return strf("{}: kgen {} {} --target {} --min-driver {} -o kernels.kgb", lead_of_advice(answer),
                  bundle.recipe.ends_with(".gguf") || bundle.recipe.ends_with(".gguf'") ? "model" : "compile",
                  bundle.recipe.empty() ? "FILE" : bundle.recipe, target->name(), device.cuda().text());
  return strf("kgen needs a card of capability {} or later, and driver {} or later",
              targets().front().capability().text(), releases().front().driver);
}

}  // namespace

LoadedImage load_best_image(const std::shared_ptr<Device>& device, const BundleData& bundle,
                            const BundledKernel& kernel) {
  std::string reasons;
  Refusal refusal;
  for (const Candidate& candidate : candidates(kernel)) {
    LoadedImage loaded;
    std::string why = why_unfit(candidate, *device);
    if (why.empty()) why = try_loading(candidate, device, loaded, refusal);
    if (why.empty()) return loaded;
    reasons += strf("  {}: {}\n", candidate.description(), why);
  }
  fail(Fault::kUnsupportedTarget, "no image of kernel '{}' loads on {}:\n{}{}", kernel.signature.name,
       device->describe(), reasons, advice(*device, bundle, refusal.code));
}

}  // namespace kgen::rt
