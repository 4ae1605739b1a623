// kgen targets
#include "support/text.h"
#include "targets/pairing.h"
#include "tools/kgen/commands.h"

namespace kgen {
namespace {

class Targets : public Command {
 public:
  void declare(Flags& flags) override { flags.flag("--json", json_, "Print JSON"); }

  ExitStatus run() override {
    Json list = Json::array();
    std::vector<std::vector<std::string>> rows = {
        {"target", "PTX", "CUDA", "driver", "KiB/block", "KiB/SM", "threads/SM", "in all", "features"}};
    for (const Target& t : targets()) {
      std::vector<std::string> features;
      for (const Feature feature : t.features.list())
        if (feature > Feature::kWarpSync) features.emplace_back(info(feature).name);
      const Release& first = first_release_with(t.ptx);
      list.push_back({{"target", t.name()},
                      {"ptx_version", t.ptx.text()},
                      {"cuda", first.cuda.text()},
                      {"driver", first.driver},
                      {"shared_kib_per_block", t.shared_kib_per_block},
                      {"shared_kib_per_sm", t.shared_kib_per_sm},
                      {"threads_per_sm", t.threads_per_sm},
                      {"in_all", t.in_all},
                      {"features", features}});
      rows.push_back({t.name(), t.ptx.text(), first.cuda.text(), strf("{}", first.driver),
                      strf("{}", t.shared_kib_per_block), strf("{}", t.shared_kib_per_sm), strf("{}", t.threads_per_sm),
                      t.in_all ? "yes" : "", join(features, " ")});
    }
    json_ ? output_json(list) : output_table(rows);
    return kDone;
  }

 private:
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> targets_command() { return std::make_unique<Targets>(); }

}  // namespace kgen
