#include "tools/kgen/model_front.h"

#include "compiler/driver/model.h"
#include "executor/model/devices.h"
#include "tools/infer/commands.h"
#include "tools/infer/llama_flags.h"
#include "tools/kgen/source_flags.h"

namespace kgen {
namespace {

/// Each kernel is cached, so after the first time this only puts them together.
std::string bundle_for(const Model& model, const std::string& arch, const std::string& device_names,
                       const std::vector<Device>& devices, std::optional<MemoryFile>& spare) {
  const Program program = model_program(model, arch);
  const Build build = SourceFlags().build();
  const std::vector<const Target*> targets = resolve_targets("native", device_names);
  const Device& device = devices[0];
  const std::string bytes = write_bundle(targets.size() == 1 ? compile_for(device, *targets[0], program, build)
                                                             : compile_portable(program, targets, build),
                                         1);
  // kgen-infer would take a bundle in the cache for that of the built-in program.
  if (!arch.empty()) return spare.emplace(bytes).path();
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
  for (const std::string& word : rest_)
    if (lower_case(word).ends_with(".gguf")) return word;
  throw Exit{kBadUsage, strf("there is no model. Name a GGUF file, as in `kgen {} model.gguf`", command)};
}

bool ModelFront::has(std::initializer_list<std::string> flags) const {
  return std::ranges::any_of(flags, [&](const std::string& flag) {
    return std::ranges::any_of(rest_, [&](const std::string& word) {
      return word == flag || word.starts_with(flag.size() == 2 ? flag : flag + "=");
    });
  });
}

ExitStatus ModelFront::hand_over(const Model& model, std::vector<std::string> arguments) const {
  if (!device_.empty()) arguments.push_back("--device=" + device_);
  const std::vector<Device> devices = open_devices(device_);
  std::optional<MemoryFile> spare;
  if (has({"--kernels"}) && !arch_.empty())
    throw Exit{kBadUsage, "--kernels names a bundle that is already made, so --arch has no use. Leave one out"};
  if (!has({"--kernels"})) arguments.push_back("--kernels=" + bundle_for(model, arch_, device_, devices, spare));
  arguments.insert(arguments.end(), rest_.begin(), rest_.end());
  return static_cast<ExitStatus>(run_inference("kgen", arguments));
}

}  // namespace kgen
