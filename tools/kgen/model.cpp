// kgen model
#include "compiler/driver/model.h"

#include "tools/kgen/source_flags.h"

namespace kgen {
namespace {

class ModelCommand : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("model", path_, "MODEL.gguf", "The model; of a split, the first shard");
    flags.list("-t,--target", targets_, "LIST",
               "Targets such as sm_80,sm_90a; or all; or native, the card of --device");
    flags.choice("--emit", emit_, {"ir", "plan", "bundle"},
                 "ir prints the kernels as .kg source, and plan prints their calls as JSON");
    declare_arch(flags, arch_);
    flags.choice("--prefill", prefill_, {"default", "fp8"},
                 "fp8 adds the kernels that `kgen-infer --prefill fp8` needs");
    flags.text("-o,--output", output_, "FILE", "The default is the model's name with .kgb, where kgen-infer looks");
    source_.declare_choices(flags);
    flags.flag("--no-cubin", no_cubin_, "Put only PTX in the bundle");
    declare_device(flags, device_);
    flags.example("kgen model model.gguf --target sm_86,sm_89,sm_90 -o model.kgb\nkgen model model.gguf --emit ir");
  }

  ExitStatus run() override {
    if (emit_.empty()) emit_ = output_.ends_with(".kg") ? "ir" : "bundle";
    if (targets_.empty() && emit_ == "bundle")
      throw Exit{kBadUsage, "--target is missing. Name one such as sm_90, or all, or native"};
    if (output_.empty())
      output_ = emit_ != "bundle" ? "-" : std::filesystem::path(path_).replace_extension(".kgb").string();
    std::error_code ignored;
    if (std::filesystem::equivalent(path_, output_, ignored))
      refuse("the output '{}' is the model itself. Choose another name", output_);
    if (std::filesystem::equivalent(arch_, output_, ignored))
      refuse("the output '{}' is the program of --arch. Choose another name", output_);
    const Model model(path_);
    expect_writable(output_);
    const BindOptions options{.program = arch_, .fp8_prefill = prefill_ == "fp8"};
    if (emit_ != "bundle") {
      source_.warn_of_choices(strf("with --emit {}, which comes before any target or schedule", emit_));
      const BoundModel bound = bind_model(model, options);
      write_file(output_, emit_ == "ir" ? bound.source : write_model_plan(bound.plan) + "\n");
      return kDone;
    }
    Build build = source_.build();
    build.cubins = !no_cubin_;
    const Program program = model_program(model, options);
    const std::vector<const Target*> targets = resolve_targets(join(targets_), device_);
    warn_of_idle_choices(program, bundle_targets(targets, build), build);
    write_file(output_, write_bundle(compile_portable(program, targets, build)));
    return kDone;
  }

 private:
  std::string path_, arch_, prefill_, emit_, output_, device_;
  std::vector<std::string> targets_;
  SourceFlags source_;
  bool no_cubin_ = false;
};

}  // namespace

std::unique_ptr<Command> model_command() { return std::make_unique<ModelCommand>(); }

}  // namespace kgen
