#include "tools/kgen/model_front.h"

#include "compiler/driver/model.h"
#include "executor/model/devices.h"
#include "tools/infer/commands.h"
#include "tools/infer/llama_flags.h"
#include "tools/kgen/source_flags.h"

namespace kgen {
namespace {

/// Each kernel is cached, so after the first time this only puts them together.
std::string bundle_for(const Model& model, const BindOptions& options, bool phases, const std::string& device_names,
                       const std::vector<Device>& devices, std::optional<MemoryFile>& spare) {
  const Program program = model_program(model, options);
  const Build build = SourceFlags{.phases = phases}.build();
  const std::vector<const Target*> targets = resolve_targets("native", device_names);
  const Device& device = devices[0];
  const std::string bytes = write_bundle(targets.size() == 1 ? compile_for(device, *targets[0], program, build)
                                                             : compile_portable(program, targets, build),
                                         1);
  // kgen-infer would take a bundle in the cache for the plain one of the built-in program.
  if (!options.program.empty() || phases) return spare.emplace(bytes).path();
  std::string path = cached_bundle_path(model, device.info().capability_major, device.info().capability_minor);
  try {
    write_file(path, bytes);
  } catch (const Error&) {
    path = spare.emplace(bytes).path();
  }
  return path;
}

}  // namespace

void ModelFront::declare(Flags& flags) {
  declare_arch(flags, arch_);
  declare_device(flags, device_);
  flags.pass_through(rest_);
}

std::string ModelFront::model_path(const std::string& command) {
  rest_ = with_long_flags(rest_);
  if (!rest_.empty() && !rest_[0].starts_with('-')) return rest_[0];
  for (size_t i = 0; i < rest_.size(); i++) {
    if (rest_[i] == "--model-draft") {
      i++;
    } else if (!rest_[i].starts_with("--") && lower_case(rest_[i]).ends_with(".gguf")) {
      return rest_[i];
    }
  }
  throw Exit{kBadUsage, strf("there is no model. Name a GGUF file, as in `kgen {} model.gguf`", command)};
}

bool ModelFront::has(std::initializer_list<std::string> flags) const {
  return std::ranges::any_of(flags, [&](const std::string& flag) {
    return std::ranges::any_of(rest_, [&](const std::string& word) {
      return word == flag || word.starts_with(flag.size() == 2 ? flag : flag + "=");
    });
  });
}

std::string ModelFront::value_of(std::initializer_list<std::string> flags) const {
  std::string value;
  for (size_t i = 0; i < rest_.size(); i++) {
    for (const std::string& flag : flags) {
      if (rest_[i] == flag && i + 1 < rest_.size()) value = rest_[i + 1];
      if (rest_[i].starts_with(flag + "=")) value = rest_[i].substr(flag.size() + 1);
    }
  }
  return value;
}

ExitStatus ModelFront::hand_over(const Model& model, std::vector<std::string> arguments) const {
  if (!device_.empty()) arguments.push_back("--device=" + device_);
  const std::vector<Device> devices = open_devices(device_);
  std::optional<MemoryFile> spare;
  if (has({"--kernels"}) && !arch_.empty())
    throw Exit{kBadUsage, "--kernels names a bundle that is already made, so --arch has no use. Leave one out"};
  // The draft model's comes first, since a model of the same shapes has the same place in the cache.
  std::optional<MemoryFile> spare_for_draft;
  const std::string draft = value_of({"--model-draft"});
  if (!draft.empty() && !has({"--kernels-draft"}) && value_of({"--draft-max", "--draft", "--draft-n"}) != "0")
    arguments.push_back(
        strf("--kernels-draft={}", bundle_for(Model(draft), {}, /*phases=*/false, device_, devices, spare_for_draft)));
  const bool phases = has({"--profile", "--trace"});
  // On a card that cannot use them, kgen-infer warns before it looks for the fp8 kernels.
  const bool fp8 = value_of({"--prefill"}) == "fp8" && std::ranges::all_of(devices, has_fp8_tensor_cores);
  const BindOptions options{.program = arch_, .fp8_prefill = fp8};
  if (!has({"--kernels"}))
    arguments.push_back("--kernels=" + bundle_for(model, options, phases, device_, devices, spare));
  arguments.insert(arguments.end(), rest_.begin(), rest_.end());
  return static_cast<ExitStatus>(run_inference("kgen", arguments));
}

}  // namespace kgen
