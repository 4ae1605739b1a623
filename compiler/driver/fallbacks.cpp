#include "compiler/driver/fallbacks.h"

namespace kgen {
namespace {

struct Miss {
  std::set<std::string_view> schedules;
  std::vector<std::string> targets;
};

/// One warning for each line and reason, however many targets and variants it touches.
void warn_of_kernel(const OpKernel& kernel, const std::vector<const Target*>& targets, const Build& build) {
  std::map<std::pair<int, std::string>, Miss> misses;
  for (const Target* target : targets) {
    const CompileOptions options = build.options_for(kernel.signature, *target);
    for (const LaunchNote& note : lower_ops(kernel, *target, options, StopAt::kSelected).notes) {
      if (!note.fallback) continue;
      const Decline& first = *std::ranges::find_if(note.declined, [](const Decline& d) { return !d.remedy.empty(); });
      Miss& miss = misses[{note.line, strf("{}. To reach a tuned schedule, {}", first.why, first.remedy)}];
      miss.schedules.insert(note.schedule);
      if (std::ranges::count(miss.targets, target->name()) == 0) miss.targets.push_back(target->name());
    }
  }
  for (const auto& [key, miss] : misses)
    build.warn(strf("{}:{}: kernel '{}' falls back to {} on {}: {}. `kgen explain` shows every launch", kernel.source,
                    key.first, kernel.signature.name, join(miss.schedules), join(miss.targets), key.second));
}

}  // namespace

void warn_of_fallbacks(const Program& program, const std::vector<const Target*>& targets, const Build& build) {
  for (const ParsedKernel& kernel : program.kernels)
    if (const auto* ops = std::get_if<OpKernel>(&kernel)) warn_of_kernel(*ops, targets, build);
}

}  // namespace kgen
