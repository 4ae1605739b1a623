// kgen tune
#include "support/files.h"
#include "support/parallel.h"
#include "tools/harness/timing.h"
#include "tools/harness/verdict.h"
#include "tools/kgen/run_command.h"

namespace kgen {
namespace {

/// A candidate replaces the best only if it wins by more than the noise.
constexpr double kMargin = 0.995;
/// Two candidates may each be a whole tolerance from the reference.
constexpr double kToleranceFactor = 4;

class Tune : public RunCommand {
 public:
  void declare(Flags& flags) override {
    declare_common(flags);
    flags.text("-o,--output", output_, "FILE", "The tuning file; its entries for other kernels and targets stay");
    flags.number("--rounds", rounds_, 1, 16,
                 "Each tries every value of every key on the fastest schedule that has not had its turn");
    flags.flag("--chain", chain_, "Feed each launch's first output to the next as its first input");
    flags.flag("--json", json_, "Print every candidate as JSON");
    flags.example(
        "kgen tune ffn.kg -D M=1 -o ffn.json\nkgen compile ffn.kg --tuning ffn.json --target sm_90 -o ffn.kgb\n \nKeys "
        "of --schedule:\n" +
        join(knobs(), "\n",
             [](const Knob& k) { return strf("{:18} {} to {}: {}", k.name, k.lowest, k.highest, k.meaning); }));
  }

  ExitStatus run() override {
    if (output_.empty()) throw Exit{kBadUsage, "the tuning file has no name. Give one with -o"};
    std::error_code ignored;
    Tuning tuning = std::filesystem::is_regular_file(output_, ignored) ? Tuning::read(output_) : Tuning();
    expect_writable(output_);
    prepare(false);
    Json kernels = Json::array();
    for (const Subject& s : subjects()) {
      if (!s.ops)
        refuse("kernel '{}' is not source in the op language, so it has no schedules. Tune its .kg source",
               s.signature.name);
      const std::vector<Candidate> tried = search(s);
      const Candidate& best = best_of(tried);
      tuning.add({s.signature.name, s.signature.text(), target_->name(), best.choices, best.microseconds});
      Json list = Json::array();
      for (const Candidate& c : tried)
        list.push_back({{"schedule", c.choices.pins()}, {"microseconds", c.microseconds}});
      kernels.push_back({{"kernel", s.signature.name}, {"best", best.choices.pins()}, {"candidates", list}});
      if (!json_)
        output(strf("{}: {:.2f} us with {}; {:.2f} us at the start; {} candidates\n", s.signature.name,
                    best.microseconds, best.choices.pins().empty() ? "the defaults" : best.choices.text(),
                    tried[0].microseconds, tried.size()));
    }
    write_file(output_, tuning.text());
    if (json_) output_json({{"device", device().info().name}, {"kernels", kernels}});
    return kDone;
  }

 private:
  struct Candidate {
    Choices choices;
    double microseconds = 0;
  };

  static const Candidate& best_of(const std::vector<Candidate>& tried) {
    const Candidate* best = tried.data();
    for (const Candidate& c : tried)
      if (c.microseconds < best->microseconds * (best == tried.data() ? kMargin : 1)) best = &c;
    return *best;
  }

  /// The fastest whose neighbours have not been tried.
  static Choices next_centre(std::vector<Candidate> tried, const std::set<std::string>& centres) {
    std::ranges::sort(tried, {}, &Candidate::microseconds);
    const auto fresh =
        std::ranges::find_if(tried, [&](const Candidate& c) { return !centres.contains(c.choices.text()); });
    return fresh == tried.end() ? tried[0].choices : fresh->choices;
  }

  /// The schedules one key away from `centre` that give code not yet seen.
  std::vector<Choices> neighbours(const OpKernel& kernel, const Choices& centre, std::set<std::string>& seen) const {
    const CompileOptions pinned = source_.build().options;
    std::vector<Choices> all = {centre};
    for (const Knob& knob : knobs())
      for (const int value : knob.tried)
        all.push_back(pinned.choices.over(Choices({strf("{}={}", knob.name, value)}).over(centre)));
    std::vector<std::string> codes(all.size());
    parallel_for(all.size(), [&](size_t i) { codes[i] = print(lower(kernel, *target_, {pinned.ptx, all[i]})); });
    std::vector<Choices> fresh;
    for (size_t i = 0; i < all.size(); i++)
      if (seen.insert(codes[i]).second) fresh.push_back(all[i]);
    return fresh;
  }

  std::vector<Candidate> search(const Subject& s) const {
    const CallData inputs = seeded_values(s, 0);
    const CallData wanted = run_on_device(device(), s.kernel, s.signature, inputs);
    const Benchmark benchmark(device(), s.signature, inputs, chain_);
    const Program program{.kernels = {*s.ops}};
    const Build start = source_.build();
    std::vector<Candidate> tried;
    std::set<std::string> seen;
    std::set<std::string> centres;
    for (int64_t round = 0; round < rounds_; round++) {
      const Choices centre =
          round == 0 ? start.options_for(s.signature, *target_).choices : next_centre(tried, centres);
      centres.insert(centre.text());
      const std::vector<Choices> list = neighbours(*s.ops, centre, seen);
      std::vector<std::unique_ptr<Bundle>> bundles(list.size());
      parallel_for(list.size(), [&](size_t i) {
        bundles[i] = std::make_unique<Bundle>(compile(program, {.options = {start.options.ptx, list[i]}}));
      });
      for (size_t i = 0; i < list.size(); i++) {
        const Kernel kernel(*bundles[i], device(), s.signature.name);
        expect_agreement(s, inputs, run_on_device(device(), kernel, s.signature, inputs), wanted, list[i]);
        tried.push_back({list[i], benchmark.microseconds(kernel)});
        show_progress(strf("tuning {}, round {}:", s.signature.name, round + 1), i + 1, list.size());
      }
    }
    return tried;
  }

  /// The reference is slow, so it is asked only where two candidates disagree, as they may over a near tie.
  static void expect_agreement(const Subject& s, const CallData& inputs, const CallData& got, const CallData& first,
                               const Choices& choices) {
    const std::vector<Tolerance> limits = tolerances(*s.ops);
    bool agree = true;
    for (size_t i = 0; i < limits.size(); i++)
      agree &= got.tensors[i].bytes == first.tensors[i].bytes ||
               compare("", got.tensors[i], first.tensors[i], limits[i].error * kToleranceFactor).passed;
    if (agree) return;
    for (const Comparison& c : judge(*s.ops, inputs, run_reference(*s.ops, inputs), got))
      if (c.conclusive && !c.passed)
        bug(strf("kernel '{}' gives a wrong result with {} ({})", s.signature.name, choices.text(), c.text()));
  }

  std::string output_;
  int64_t rounds_ = 4;
  bool chain_ = false, json_ = false;
};

}  // namespace

std::unique_ptr<Command> tune_command() { return std::make_unique<Tune>(); }

}  // namespace kgen
