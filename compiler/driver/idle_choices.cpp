#include "compiler/driver/idle_choices.h"

namespace kgen {
namespace {

/// One line for each set of kernels, since a model has dozens and a bundle ten targets.
void warn_of_untuned(const Program& program, const std::vector<const Target*>& targets, const Build& build) {
  std::map<std::vector<std::string>, std::vector<std::string>> targets_by_kernels;
  for (const Target* target : targets) {
    std::vector<std::string> untuned;
    for (const ParsedKernel& kernel : program.kernels)
      if (!build.tuning.find(signature_of(kernel), *target)) untuned.push_back(signature_of(kernel).name);
    if (!untuned.empty()) targets_by_kernels[untuned].push_back(target->name());
  }
  for (const auto& [kernels, names] : targets_by_kernels)
    build.warn(strf("the tuning file '{}' has no entry for {} on {}, so the defaults apply there. `kgen tune` adds one",
                    build.tuning.path, printable(join(kernels), 200), join(names)));
}

/// The cache may spare the compilation itself from running the schedules, so this runs them until all pins are used.
void warn_of_unused_pins(const Program& program, const std::vector<const Target*>& targets, const Build& build) {
  std::set<std::string, std::less<>> asked;
  std::map unused = build.options.choices.pins();
  for (const Target* target : targets) {
    for (const ParsedKernel& kernel : program.kernels) {
      if (unused.empty()) return;
      CompileOptions options = build.options_for(signature_of(kernel), *target);
      options.asked_knobs = &asked;
      lower(kernel, *target, options);
      std::erase_if(unused, [&](const auto& pin) { return asked.contains(pin.first); });
    }
  }
  for (const auto& [knob, value] : unused)
    build.warn(strf("--schedule {}={} has no effect: no schedule of these kernels has that choice on these targets",
                    knob, value));
}

}  // namespace

void warn_of_idle_choices(const Program& program, const std::vector<const Target*>& targets, const Build& build) {
  if (!build.tuning.path.empty()) warn_of_untuned(program, targets, build);
  warn_of_unused_pins(program, targets, build);
}

}  // namespace kgen
