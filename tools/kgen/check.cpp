// kgen check
#include "tools/harness/compare.h"
#include "tools/harness/device_call.h"
#include "tools/kgen/run_command.h"

namespace kgen {
namespace {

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
    Json kernels = Json::array();
    bool passed = true;
    for (const Subject& s : subjects()) {
      if (!s.ops)
        refuse(
            "kernel '{}' is not source in the op language, so it has no reference. Check its .kg source, or run it "
            "with `kgen launch`",
            s.signature.name);
      const CallData inputs = seeded_values(s, seed_);
      const CallData got = run_on_device(device(), s.kernel, s.signature, inputs);
      if (!json_)
        output(strf("{} on {}, {}\n", call_text(s.signature, inputs.dims), std::string(device().info().name),
                    s.kernel.image()));
      Json outputs = Json::array();
      for (const Comparison& c : compare(*s.ops, got, run_reference(*s.ops, inputs))) {
        passed &= c.passed;
        if (!json_) output(strf("  {}\n", c.text()));
        outputs.push_back({{"name", c.name},
                           {"passed", c.passed},
                           {"error", c.error},
                           {"tolerance", c.tolerance},
                           {"worst", {{"index", c.worst_at}, {"got", c.worst_got}, {"expected", c.worst_wanted}}}});
      }
      kernels.push_back({{"kernel", s.signature.name},
                         {"dims", dims_json(s.signature, inputs.dims)},
                         {"image", s.kernel.image()},
                         {"outputs", outputs}});
    }
    if (json_) output_json({{"device", device().info().name}, {"passed", passed}, {"kernels", kernels}});
    return passed ? kDone : kBadInput;
  }

 private:
  int64_t seed_ = 0;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> check_command() { return std::make_unique<Check>(); }

}  // namespace kgen
