// kgen probe
#include "tools/kgen/source_flags.h"

namespace kgen {
namespace {

using Attempts = std::vector<kgen_probe_attempt>;

std::string version_of(const kgen_probe_attempt& attempt) {
  return Version{attempt.ptx_major, attempt.ptx_minor}.text();
}

class Probe : public Command {
 public:
  void declare(Flags& flags) override {
    declare_device(flags, device_);
    flags.flag("--all", all_, "Also try every target of the table, with its lowest PTX version");
    flags.list("--pair", pairs_, "TARGET:X.Y", "Also try this header, whether or not it can work");
    flags.flag("--json", json_, "Print JSON");
  }

  ExitStatus run() override {
    const Device device = open_device(device_);
    Attempts attempts;
    kgen_probe_attempt chosen;
    const auto record = [](const kgen_probe_attempt* attempt, void* list) {
      static_cast<Attempts*>(list)->push_back(*attempt);
    };
    const bool works = kgen_probe(device, record, &attempts, &chosen) == KGEN_OK;
    const std::string failure = works ? "" : kgen_last_error();
    for (const Target& target : all_ ? targets() : std::span<const Target>())
      pairs_.push_back(strf("{}:{}", target.name(), target.ptx.text()));
    for (const std::string& pair : pairs_) {
      const std::vector<std::string> parts = split(lower_case(pair), ":");
      const std::optional<Version> ptx = parts.size() == 2 ? Version::parse(parts[1]) : std::nullopt;
      if (!ptx) throw Exit{kBadUsage, strf("--pair is '{}'. Write it like sm_90:8.0", printable(pair))};
      check(kgen_probe_pair(device, parts[0].c_str(), ptx->major, ptx->minor, &attempts.emplace_back()));
    }
    report(device.info(), attempts, works ? &chosen : nullptr);
    if (!works) throw Exit{kNoDevice, failure};
    return kDone;
  }

 private:
  void report(const kgen_device_info& card, const Attempts& attempts, const kgen_probe_attempt* chosen) const {
    const std::string capability = Version{card.capability_major, card.capability_minor}.text();
    const Version cuda{card.cuda_major, card.cuda_minor};
    Json tried = Json::array();
    std::vector<std::vector<std::string>> rows;
    for (const kgen_probe_attempt& a : attempts) {
      tried.push_back(
          {{"target", a.target}, {"ptx_version", version_of(a)}, {"driver_code", a.driver_code}, {"answer", a.answer}});
      rows.push_back({"", a.target, "PTX " + version_of(a), a.answer});
    }
    if (json_) {
      output_json({{"card", card.name},
                   {"capability", capability},
                   {"cuda", cuda.text()},
                   {"simulated", card.simulated != 0},
                   {"attempts", tried},
                   {"target", chosen ? Json(chosen->target) : Json()},
                   {"ptx_version", chosen ? Json(version_of(*chosen)) : Json()}});
      return;
    }
    output(strf("card:   {}, capability {}, {} SMs\ndriver: CUDA {}, which takes PTX up to {}\ntried:\n",
                std::string(card.name), capability, card.sm_count, cuda.text(), newest_ptx(cuda).text()));
    output_table(rows);
    if (chosen) output(strf("chosen: {} with PTX {}\n", std::string(chosen->target), version_of(*chosen)));
  }

  std::string device_;
  std::vector<std::string> pairs_;
  bool all_ = false, json_ = false;
};

}  // namespace

std::unique_ptr<Command> probe_command() { return std::make_unique<Probe>(); }

}  // namespace kgen
