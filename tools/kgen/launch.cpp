// kgen launch
#include "formats/npy.h"
#include "support/files.h"
#include "tools/harness/device_call.h"
#include "tools/kgen/run_command.h"

namespace kgen {
namespace {

class LaunchCommand : public RunCommand {
 public:
  void declare(Flags& flags) override {
    declare_common(flags);
    flags.list("--out", outputs_, "NAME=FILE", "Write an output, or a cache as the kernel leaves it, as .npy");
    flags.text("--grid", grid_, "X[,Y[,Z]]", "For a CUDA kernel: its grid");
    flags.text("--block", block_, "X[,Y[,Z]]", "For a CUDA kernel: its block");
    flags.number("--shared", shared_bytes_, 0, INT32_MAX, "For a CUDA kernel: its bytes of dynamic shared memory");
    flags.example(
        "kgen launch gemv.kg --in x=x.npy --in w=model.gguf:blk.0.ffn_down.weight --out y=y.npy\n"
        "kgen launch scale.cu --grid 4 --block 256 --in x=x.npy --in n=1000 --out x=y.npy");
  }

  ExitStatus run() override {
    if (outputs_.empty()) throw Exit{kBadUsage, "nothing would be kept. Name an output, as in --out y=y.npy"};
    for (const std::string& text : outputs_) expect_writable(split_assignment("--out", text).second);
    if (!grid_.empty() || !block_.empty()) add_launch_shape();
    prepare(true);
    const std::vector<Subject> all = subjects();
    if (all.size() != 1)
      refuse("'{}' has the kernels {}. Choose one with --kernel", file_,
             join(all, ", ", [](const Subject& s) { return s.signature.name; }));
    const Signature& signature = all[0].signature;
    std::vector<std::pair<size_t, std::string>> kept;
    for (const std::string& text : outputs_) {
      const auto [name, path] = split_assignment("--out", text);
      const std::optional<size_t> index = signature.find_parameter(name);
      if (!index || !signature.parameters[*index].written())
        refuse("--out {}: the kernel writes no such tensor. Its signature is {}", printable(name), signature.text());
      kept.emplace_back(*index, path);
    }
    const CallData result = run_on_device(device(), all[0].kernel, signature, values(signature));
    StagedFiles files;
    for (const auto& [index, path] : kept) files.add(path, write_npy(result.tensors[index]));
    files.commit();
    return kDone;
  }

 private:
  void add_launch_shape() {
    for (const auto& [name, text] : {std::pair{"grid", grid_}, {"block", block_}}) {
      std::vector<std::string> sizes = split(text, ",x ");
      if (sizes.empty() || sizes.size() > 3)
        throw Exit{kBadUsage, strf("--{} takes one to three sizes, such as 256 or 16,16", name)};
      sizes.resize(3, "1");
      for (size_t axis = 0; axis < 3; axis++) dims_.push_back(strf("{}_{}={}", name, "xyz"[axis], sizes[axis]));
    }
    dims_.push_back(strf("shared_bytes={}", shared_bytes_));
  }

  CallData values(const Signature& signature) const {
    auto [dims, given] = given_values(signature);
    for (size_t i = 0; i < signature.parameters.size(); i++)
      if (const Parameter& p = signature.parameters[i]; p.role != Parameter::kOutput && !given.contains(i))
        refuse("kernel '{0}' needs '{1}', which is {2}. Add --in {1}={3}", signature.name, p.name, p.type_text(),
               p.scalar ? "NUMBER" : "FILE.npy");
    for (size_t i = 0; i < dims.size(); i++)
      if (const std::string& name = signature.symbols[i].name; dims[i] < 0)
        refuse("the inputs do not settle {} of kernel '{}'. Give it with {}", name, signature.name,
               name == "grid_x" ? "--grid and --block" : strf("--dim {}=N", name));
    return seeded_call(signature, nullptr, dims, 0, std::move(given));
  }

  std::vector<std::string> outputs_;
  std::string grid_, block_;
  int64_t shared_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Command> launch_command() { return std::make_unique<LaunchCommand>(); }

}  // namespace kgen
