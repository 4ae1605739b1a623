// kgen check
#include "tools/harness/device_call.h"
#include "tools/harness/variants.h"
#include "tools/harness/verdict.h"
#include "tools/kgen/run_command.h"

namespace kgen {
namespace {

/// How the layout differs from dense tensors in buffers of their own; empty if it does not.
std::string layout_text(const Signature& signature, const Layout& layout) {
  std::vector<std::string> parts;
  if (layout.strides != Layout::kDense)
    parts.emplace_back(layout.strides == Layout::kOdd ? "odd strides" : "padded rows");
  for (const auto& [output, input] : layout.aliases)
    parts.push_back(
        strf("{} in the buffer of {}", signature.parameters[output].name, signature.parameters[input].name));
  return join(parts);
}

Json json_of(const Comparison& c) {
  return {{"name", c.name},
          {"passed", c.passed},
          {"conclusive", c.conclusive},
          {"error", c.error},
          {"tolerance", c.tolerance},
          {"worst", {{"index", c.worst_at}, {"got", c.worst_got}, {"expected", c.worst_wanted}}}};
}

class Check : public RunCommand {
 public:
  void declare(Flags& flags) override {
    declare_common(flags);
    flags.number("--seed", seed_, 0, INT64_MAX, "Of the inputs that --in does not give");
    flags.flag("--json", json_, "Print JSON");
    flags.example("kgen check examples/gemv.kg\nkgen check ffn.kg -D M=3 --device sim:sm_75");
  }

  ExitStatus run() override {
    prepare(true);
    for (const Subject& s : subjects()) check_kernel(s);
    if (json_)
      output_json({{"device", device().info().name}, {"passed", passed_}, {"kernels", calls_}, {"not_run", not_run_}});
    return passed_ ? kDone : kBadInput;
  }

 private:
  void check_kernel(const Subject& s) {
    if (!s.ops)
      refuse(
          "kernel '{}' is not source in the op language, so it has no reference. Check its .kg source, or run it "
          "with `kgen launch`",
          s.signature.name);
    const auto [dims, given] = given_values(s.signature);
    const Variants variants = find_variants(*s.ops, s.plan, device().info(), dims);
    // By chance one call's result may be too small to judge, so an output needs only one call that tells.
    std::map<std::string, bool> told;
    for (const Variants::Call& call : variants.calls) {
      CallData inputs = seeded_call(s.signature, s.ops, call.dims, seed_, given);
      inputs.layout = call.layout;
      for (const Comparison& c : check_call(s, inputs)) {
        if (c.conclusive && !c.passed) passed_ = false;
        told[c.name] |= c.conclusive || c.passed;
      }
    }
    for (const auto& [name, was_told] : told) {
      if (was_told) continue;
      passed_ = false;
      note(strf(
          "kgen: '{}' of kernel '{}' cannot be checked: on these inputs it overflows, or rounding alone changes it "
          "beyond recognition. Give tamer inputs with --in, or check the kernel in parts",
          name, s.signature.name));
    }
    not_run_.insert(not_run_.end(), variants.unreached.begin(), variants.unreached.end());
    if (!json_ && !variants.unreached.empty() && std::ranges::count(dims, -1) > 0)
      output(strf("not run, since they are for other sizes or cards: {}\n", join(variants.unreached)));
  }

  std::vector<Comparison> check_call(const Subject& s, const CallData& inputs) {
    const CallData got = run_on_device(device(), s.kernel, s.signature, inputs);
    const std::vector<Comparison> comparisons = judge(*s.ops, inputs, run_reference(*s.ops, inputs), got);
    const std::string layout = layout_text(s.signature, inputs.layout);
    std::string text =
        strf("{}{} on {}, {}\n", call_text(s.signature, inputs.dims), layout.empty() ? "" : strf(" ({})", layout),
             std::string(device().info().name), s.kernel.image());
    Json outputs = Json::array();
    for (const Comparison& c : comparisons) {
      text += strf("  {}\n", c.text());
      outputs.push_back(json_of(c));
    }
    if (!json_) output(text);
    calls_.push_back({{"kernel", s.signature.name},
                      {"dims", dims_json(s.signature, inputs.dims)},
                      {"layout", layout},
                      {"image", s.kernel.image()},
                      {"outputs", outputs}});
    return comparisons;
  }

  int64_t seed_ = 0;
  bool json_ = false;
  bool passed_ = true;
  Json calls_ = Json::array();
  std::vector<std::string> not_run_;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<Check>(); }

}  // namespace kgen
