// kgen explain
#include "compiler/schedules/product.h"
#include "compiler/schedules/schedules.h"
#include "tools/kgen/run_command.h"

namespace kgen {
namespace {

std::string plain(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

/// What is known of a call: the dimensions of --dim, and a card that has all of its target's shared memory.
class Assumptions {
 public:
  Assumptions(const Signature& signature, const Target& target, int64_t sms, const std::map<std::string, int64_t>& dims)
      : signature_(signature), values_(dims) {
    values_[std::string(kSmCountName)] = sms;
    values_[std::string(kSharedLimitName)] = target.shared_kib_per_block << 10;
    std::vector<int64_t> given;
    for (const Symbol& symbol : signature.symbols)
      given.push_back(dims.contains(symbol.name) ? dims.at(symbol.name) : -1);
    choose_dims(signature, given);  // It refuses what `where` rules out.
  }

  /// Each parameter has a buffer of its own, for which its number stands.
  Expr settle(const Expr& expr) const {
    return expr.with_values([&](const std::string& name) -> std::optional<int64_t> {
      if (values_.contains(name)) return values_.at(name);
      const auto parameter = std::ranges::find(signature_.parameters, name, &Parameter::name);
      if (parameter == signature_.parameters.end() || parameter->scalar) return std::nullopt;
      return parameter - signature_.parameters.begin();
    });
  }

  /// A number where it is known, and otherwise the formula.
  Json json(const Expr& expr) const {
    const Expr settled = settle(expr);
    return settled.number() ? Json(settled.number().value_or(0)) : Json(settled.text());
  }

 private:
  const Signature& signature_;
  std::map<std::string, int64_t> values_;
};

Json describe(const LaunchNote& note, const Assumptions& call) {
  Json declined = Json::array();
  for (const Decline& d : note.declined)
    declined.push_back(
        {{"schedule", d.schedule}, {"why", d.why}, {"remedy", d.remedy.empty() ? Json() : Json(d.remedy)}});
  const std::vector<Schedule>& table = schedule_table().rows;
  const auto row = std::ranges::find(table, note.schedule, &Schedule::name);
  return {{"schedule", note.schedule},
          {"fallback", note.fallback},
          {"lines", note.lines},
          {"bytes", call.json(note.bytes)},
          {"workspace_bytes", call.json(note.workspace_bytes)},
          {"knobs", row == table.end() ? Json::array() : Json(row->knobs)},
          {"declined", declined}};
}

Json describe(const StageResults& stages, const Assumptions& call) {
  const ThreadKernel& kernel = stages.kernel;
  Json launches = Json::array();
  for (size_t i = 0; i < kernel.launches.size(); i++) {
    const Launch& launch = kernel.launches[i];
    const Expr when = call.settle(launch.when);
    const Expr blocks = launch.grid[0] * launch.grid[1] * launch.grid[2];
    if (when.number() == 0 || call.settle(blocks).number() == 0) continue;
    const ThreadFunction& function = kernel.functions[launch.entry];
    launches.emplace_back(describe(stages.notes[i], call))
        .update({{"entry", kernel.symbol(function)},
                 {"when", when.number() ? Json() : Json(when.text())},
                 {"grid", call.json(blocks)},
                 {"threads", function.entry.threads()},
                 {"shared_bytes", function.entry.shared_bytes}});
  }
  return {{"kernel", kernel.signature.name},
          {"workspace_bytes", call.json(kernel.workspace_bytes)},
          {"launches", launches}};
}

/// A formula of several lines tells a reader nothing, so only its start is shown.
std::string brief(const Json& formula) {
  constexpr size_t kLongest = 100;
  const std::string text = plain(formula);
  return text.size() <= kLongest ? text : text.substr(0, text.rfind(' ', kLongest)) + " ...";
}

void print_launch(const Json& launch) {
  const Json& lines = launch["lines"];
  output(strf("  {}: {}{}{}\n", plain(launch["entry"]), plain(launch["schedule"]),
              launch["fallback"] ? ", a fallback" : "",
              lines.empty() ? "" : strf(", for line{} {}", lines.size() == 1 ? "" : "s", join(lines, ", ", plain))));
  if (!launch["when"].is_null()) output(strf("    when {}\n", brief(launch["when"])));
  output(strf("    grid {} of {} threads, {} bytes shared\n", brief(launch["grid"]), plain(launch["threads"]),
              plain(launch["shared_bytes"])));
  output(strf("    tensors of {} bytes, leaves {} in the workspace\n", brief(launch["bytes"]),
              brief(launch["workspace_bytes"])));
  if (!launch["knobs"].empty()) output(strf("    knobs {}\n", join(launch["knobs"], ", ", plain)));
  for (const Json& d : launch["declined"])
    output(strf("    not {}: {}{}\n", plain(d["schedule"]), plain(d["why"]),
                d["remedy"].is_null() ? "" : "; " + plain(d["remedy"])));
}

class Explain : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("file", file_, "FILE", "A .kg source");
    flags.text("-t,--target", target_, "TARGET", "One target, or native");
    flags.list("--dim", dims_, "NAME=N", "List only the launches of calls with this dimension");
    flags.number("--sms", sms_, 1, 1 << 16, "The SMs of the card, for the grids; the default is typical of the target");
    flags.flag("--json", json_, "Print JSON, with long formulas whole");
    source_.declare(flags);
    declare_device(flags, device_);
    flags.example("kgen explain examples/bert.kg --target sm_90a --dim B=32");
  }

  ExitStatus run() override {
    if (target_.empty()) throw Exit{kBadUsage, "--target is missing. Name one such as sm_90a, or native"};
    const std::vector<const Target*> targets = resolve_targets(target_, device_);
    if (targets.size() != 1) throw Exit{kBadUsage, "--target names several targets. Explain one at a time"};
    const Target& target = *targets[0];
    const Build build = source_.build();
    const Program program = source_.read({file_});
    if (!program.cuda.empty()) refuse("'{}' is CUDA, which has no schedules. Give a .kg source", file_);
    const std::map<std::string, int64_t> dims = read_dims(program);

    Json kernels = Json::array();
    for (const ParsedKernel& kernel : program.kernels) {
      const Signature& signature = signature_of(kernel);
      const Assumptions call(signature, target, sms_ > 0 ? sms_ : target.typical_sms, dims);
      kernels.push_back(describe(stages_of(kernel, target, build.options_for(signature, target)), call));
    }
    if (json_) {
      output_json({{"target", target.name()}, {"kernels", kernels}});
      return kDone;
    }
    for (const Json& kernel : kernels) {
      const size_t count = kernel["launches"].size();
      output(strf("kernel {} on {}: {} launch{}, workspace of {} bytes\n", plain(kernel["kernel"]), target.name(),
                  count, count == 1 ? "" : "es", brief(kernel["workspace_bytes"])));
      std::ranges::for_each(kernel["launches"], print_launch);
    }
    return kDone;
  }

 private:
  static StageResults stages_of(const ParsedKernel& kernel, const Target& target, const CompileOptions& options) {
    if (const auto* ops = std::get_if<OpKernel>(&kernel)) return lower_ops(*ops, target, options, StopAt::kBuilt);
    StageResults written{.kernel = lower(kernel, target, options)};
    written.notes.resize(written.kernel.launches.size(), {.schedule = "thread IR"});
    return written;
  }

  std::map<std::string, int64_t> read_dims(const Program& program) const {
    std::vector<std::string> names;
    for (const ParsedKernel& kernel : program.kernels)
      for (const Symbol& symbol : signature_of(kernel).symbols) names.push_back(symbol.name);
    std::map<std::string, int64_t> dims;
    for (const std::string& flag : dims_) {
      const auto [name, text] = split_assignment("--dim", flag);
      if (std::ranges::count(names, name) == 0)
        refuse("--dim {}: no kernel has such an open dimension; {}", printable(name),
               suggest(name, names, "they have"));
      const int64_t value = parse_integer(text).value_or(-1);
      if (value < 0) refuse("--dim {}: give a whole number from 0 up", printable(flag));
      if (dims.try_emplace(name, value).first->second != value)
        refuse("--dim gives {} two values. Leave one out", name);
    }
    return dims;
  }

  std::string file_, target_, device_;
  std::vector<std::string> dims_;
  int64_t sms_ = 0;
  bool json_ = false;
  SourceFlags source_;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<Explain>(); }

}  // namespace kgen
