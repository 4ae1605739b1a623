// kgen run
#include "compiler/driver/model.h"
#include "executor/model/devices.h"
#include "tools/infer/commands.h"
#include "tools/infer/llama_flags.h"
#include "tools/kgen/source_flags.h"

namespace kgen {
namespace {

class Run : public Command {
 public:
  void declare(Flags& flags) override {
    flags.flag("--raw", raw_, "Continue the prompt as it is, with no chat template");
    declare_arch(flags, arch_);
    declare_device(flags, device_);
    flags.pass_through(rest_);
    flags.example(
        "kgen run model.gguf -p 'Why is the sky blue?'\nkgen run model.gguf\n \nWith a prompt it gives one reply, and "
        "without one it starts a chat. Other flags are those of\n"
        "`kgen-infer generate --help` and `kgen-infer chat --help`.");
  }

  ExitStatus run() override {
    rest_ = with_long_flags(rest_);
    const auto has = [&](std::initializer_list<std::string> flags) {
      return std::ranges::any_of(flags, [&](const std::string& flag) {
        return std::ranges::any_of(rest_, [&](const std::string& word) {
          return word == flag || word.starts_with(flag.size() == 2 ? flag : flag + "=");
        });
      });
    };
    const auto path =
        !rest_.empty() && !rest_[0].starts_with('-')
            ? rest_.begin()
            : std::ranges::find_if(rest_, [](const std::string& word) { return lower_case(word).ends_with(".gguf"); });
    if (path == rest_.end()) throw Exit{kBadUsage, "there is no model. Name a GGUF file, as in `kgen run model.gguf`"};
    const bool once = has({"-p", "--prompt", "-f", "--file", "--prompt-ids", "--jsonl"});
    if (raw_ && !once) throw Exit{kBadUsage, "--raw needs a prompt. Give one with -p or -f"};
    const Model model(*path);
    std::vector<std::string> arguments = {once ? "generate" : "chat"};
    if (once && !raw_ && !has({"--prompt-ids"})) {
      if (ChatFormat::exists(model.files)) arguments.emplace_back("--chat");
      if (!ChatFormat::exists(model.files) && !has({"--chat-template-file"}))
        warn("the model has no chat template, so the prompt is continued as it is");
    }
    if (!device_.empty()) arguments.push_back("--device=" + device_);
    const std::vector<Device> devices = open_devices(device_);
    std::optional<MemoryFile> spare;
    if (has({"--kernels"}) && !arch_.empty())
      throw Exit{kBadUsage, "--kernels names a bundle that is already made, so --arch has no use. Leave one out"};
    if (!has({"--kernels"})) arguments.push_back("--kernels=" + bundle_for(model, devices, spare));
    arguments.insert(arguments.end(), rest_.begin(), rest_.end());
    return static_cast<ExitStatus>(run_inference("kgen", arguments));
  }

 private:
  /// Each kernel is cached, so after the first time this only puts them together.
  std::string bundle_for(const Model& model, const std::vector<Device>& devices,
                         std::optional<MemoryFile>& spare) const {
    const Program program = model_program(model, arch_);
    const Build build = SourceFlags().build();
    const std::vector<const Target*> targets = resolve_targets("native", device_);
    const Device& device = devices[0];
    const std::string bytes = write_bundle(targets.size() == 1 ? compile_for(device, *targets[0], program, build)
                                                               : compile_portable(program, targets, build),
                                           1);
    // kgen-infer would take a bundle in the cache for that of the built-in program.
    if (!arch_.empty()) return spare.emplace(bytes).path();
    std::string path = cached_bundle_path(model, device.info().capability_major, device.info().capability_minor);
    try {
      write_file(path, bytes);
    } catch (const Error&) {
      path = spare.emplace(bytes).path();
    }
    return path;
  }

  bool raw_ = false;
  std::string arch_;
  std::string device_;
  std::vector<std::string> rest_;
};

}  // namespace

std::unique_ptr<Command> run_model_command() { return std::make_unique<Run>(); }

}  // namespace kgen
