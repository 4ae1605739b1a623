// kgen compile
#include <unistd.h>

#include "compiler/driver/fallbacks.h"
#include "emit_ptx/assembler.h"
#include "emit_ptx/emit.h"
#include "support/files.h"
#include "support/parallel.h"
#include "tools/kgen/c_library.h"
#include "tools/kgen/depfile.h"
#include "tools/kgen/source_flags.h"

namespace kgen {
namespace {

namespace fs = std::filesystem;

class Compile : public Command {
 public:
  void declare(Flags& flags) override {
    flags.list("files", files_, "FILE", ".kg or .cu sources; - is standard input");
    flags.list("-t,--target", targets_, "LIST",
               "Targets such as sm_80,sm_90a; or all; or native, the card of --device");
    flags.choice("--emit", emit_, {"ir", "fused", "thread-ir", "llvm", "ptx", "cubin", "bundle", "c"},
                 "What to write; the default follows -o's extension, else ptx");
    flags.text("-o,--output", output_, "FILE",
               "The default is standard output. With several targets, PTX and cubins go to NAME.TARGET.EXT");
    source_.declare(flags);
    flags.flag("--no-cubin", no_cubin_, "Put only PTX in a bundle");
    flags.text("--name", name_, "NAME", "The prefix of a C library's functions; the default is -o's name");
    flags.text("--depfile", depfile_, "FILE", "List the files that were read, for Make and Ninja");
    declare_device(flags, device_);
    flags.example(
        "kgen compile ffn.kg --target sm_90\nkgen compile ffn.kg --target all -D W=q4_k -o ffn.kgb\nkgen compile "
        "ffn.kg extra.cu --target 80,90 -o my_kernels.c");
  }

  ExitStatus run() override {
    settle_output();
    build_ = source_.build();
    const std::vector<const Target*> targets =
        targets_.empty() ? std::vector<const Target*>() : resolve_targets(join(targets_), device_);
    program_ = source_.read(files_);
    if (!source_.tuning.empty()) program_.files.push_back(source_.tuning);
    expect_output(output_);
    if (!depfile_.empty()) stage(depfile_, depfile_text(output_, program_.files));
    give_warnings(targets);
    if (emit_ == "bundle" || emit_ == "c") {
      write_whole(targets);
    } else if (emit_ == "ir") {
      expect_no_cuda();
      stage(output_, join(program_.kernels, "\n", [](const ParsedKernel& kernel) {
              return std::visit([](const auto& k) { return print(k); }, kernel);
            }));
    } else {
      write_each(targets);
    }
    staged_.commit();
    return kDone;
  }

 private:
  void settle_output() {
    const std::map<std::string, std::string> kinds = {{".kg", "ir"},       {".ll", "llvm"},    {".ptx", "ptx"},
                                                      {".cubin", "cubin"}, {".kgb", "bundle"}, {".c", "c"},
                                                      {".cpp", "c"}};
    const auto kind = kinds.find(lower_case(fs::path(output_).extension().string()));
    if (emit_.empty()) emit_ = kind == kinds.end() ? "ptx" : kind->second;
    if (targets_.empty() && emit_ != "ir")
      throw Exit{kBadUsage, "--target is missing. Name one such as sm_90, or all, or native"};
    if (output_ == "-" && (emit_ == "c" || ((emit_ == "bundle" || emit_ == "cubin") && isatty(STDOUT_FILENO) != 0)))
      throw Exit{kBadUsage, strf("--emit {} needs a file. Name one with -o", emit_)};
    if (emit_ == "c" && fs::path(output_).extension() == ".h")
      throw Exit{kBadUsage, "-o names the C file, and the header goes beside it. End it in .c"};
    if (output_ == "-" && !depfile_.empty()) warn("--depfile names no output for Make to build. Give one with -o");
  }

  void expect_no_cuda() const {
    if (!program_.cuda.empty())
      refuse(
          "--emit {} cannot take '{}' here. A .cu source goes into a bundle or a C library, or alone to PTX or a cubin",
          emit_, program_.cuda[0].path);
  }

  void give_warnings(const std::vector<const Target*>& targets) const {
    const bool whole = emit_ == "bundle" || emit_ == "c";
    if (!name_.empty() && emit_ != "c") warn("--name has no effect, since it is for --emit c");
    if (no_cubin_ && emit_ == "cubin") warn("--no-cubin has no effect, since it is for a bundle or a C library");
    if (emit_ == "ir") source_.warn_of_choices("with --emit ir, which comes before any target or schedule");
    if (emit_ == "ir") return;
    const std::vector<const Target*> all = whole ? bundle_targets(targets, build_) : targets;
    warn_of_idle_choices(program_, all, build_);
    warn_of_fallbacks(program_, all, build_);
  }

  void expect_output(const std::string& path) const {
    std::error_code ignored;
    for (const std::string& input : program_.files)
      if (fs::equivalent(input, path, ignored)) refuse("the output '{}' is also an input. Choose another name", path);
    expect_writable(path);
  }

  void stage(const std::string& path, std::string_view bytes) {
    expect_output(path);
    staged_.add(path, bytes);
  }

  void write_whole(const std::vector<const Target*>& targets) {
    build_.cubins = !no_cubin_;
    const BundleData bundle = compile_portable(program_, targets, build_);
    if (emit_ == "bundle") {
      stage(output_, write_bundle(bundle));
      return;
    }
    std::string name = fs::path(output_).stem();
    std::ranges::replace(name, '-', '_');
    const CLibrary library = write_c_library(name_.empty() ? name : name_, bundle);
    stage(fs::path(output_).replace_extension(".h"), library.header);
    stage(output_, library.source);
  }

  void write_each(const std::vector<const Target*>& targets) {
    if (targets.size() > 1 && output_ == "-" && emit_ == "cubin")
      throw Exit{kBadUsage, "several cubins need several files. Name them with -o"};
    std::vector<std::string> results(targets.size());
    parallel_for(targets.size(), [&](size_t i) {
      results[i] =
          program_.kernels.empty() && program_.cuda.size() == 1 ? cuda_module(*targets[i]) : module(*targets[i]);
    });
    for (size_t i = 0; i < targets.size(); i++) {
      const fs::path path(output_);
      stage(targets.size() == 1 || output_ == "-"
                ? path
                : fs::path(path).replace_extension(targets[i]->name() + path.extension().string()),
            results[i]);
    }
  }

  std::string fused(const ParsedKernel& kernel, const Target& target) const {
    const auto* ops = std::get_if<OpKernel>(&kernel);
    if (!ops) return print(std::get<ThreadKernel>(kernel));
    return lower_ops(*ops, target, build_.options_for(ops->signature, target), StopAt::kFused).fused;
  }

  std::string module(const Target& target) const {
    expect_no_cuda();
    if (emit_ == "fused") return join(program_.kernels, "\n", [&](const ParsedKernel& k) { return fused(k, target); });
    const Lowered lowered = lower(program_, target, build_);
    if (emit_ == "thread-ir")
      return join(lowered.kernels, "\n", [](const ThreadKernel& kernel) { return print(kernel); });
    if (emit_ == "llvm") return emit_llvm(lowered.kernels, lowered.pair, source_.line_info);
    std::string ptx = emit_ptx(lowered.kernels, lowered.pair, source_.line_info);
    if (emit_ == "ptx") return ptx;
    const AssemblerChoice choice = find_assembler(lowered.pair, build_.options.ptx);
    if (!choice.assembler) refuse("cannot make a cubin for {}: {}", target.name(), choice.why_none);
    const std::optional<Release>& oldest = build_.options.ptx.min_driver;
    const Release& needed = first_release_of(choice.assembler->release.major);
    if (oldest && needed.driver > std::max(oldest->driver, first_release_with(target.ptx).driver))
      refuse(
          "a cubin from {} needs driver {}, but --min-driver is {}. Name a ptxas from CUDA {} in KGEN_PTXAS, or emit "
          "PTX or a bundle",
          choice.assembler->path, needed.driver, oldest->driver, oldest->cuda.major);
    return choice.assembler->assemble(ptx, target, source_.line_info).cubin;
  }

  std::string cuda_module(const Target& target) const {
    if (emit_ != "ptx" && emit_ != "cubin") expect_no_cuda();
    Build build = build_;
    build.cubins = emit_ == "cubin";
    const Image image = compile_bundle(program_, std::array{&target}, build).kernels[0].images[0];
    if (image.target != target.name())
      refuse("cannot compile '{}' for {}: see the warning above", program_.cuda[0].path, target.name());
    return build.cubins ? image.code->cubin : image.code->ptx;
  }

  std::vector<std::string> files_, targets_;
  std::string emit_, output_ = "-", name_, depfile_, device_;
  bool no_cubin_ = false;
  SourceFlags source_;
  Program program_;
  Build build_;
  StagedFiles staged_;
};

}  // namespace

std::unique_ptr<Command> compile_command() { return std::make_unique<Compile>(); }

}  // namespace kgen
