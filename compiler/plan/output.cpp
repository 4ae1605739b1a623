#include "compiler/plan/output.h"

namespace kgen {

void LoweredKernel::add(ThreadFunction function, Launch launch) {
  if (launch.arguments.size() > kMaxLaunchArguments)
    refuse("one launch of kernel '{}' needs more than {} arguments. Split the kernel", kernel.signature.name,
           kMaxLaunchArguments);
  const auto [entry, fresh] = by_code_.try_emplace(print(function), kernel.functions.size());
  if (fresh) {
    try {
      verify(function);
    } catch (const RuleError& rule) {
      bug(strf("in {}, {}", function.entry.name, rule.message));
    }
    function.entry.name += strf("_{}", entry->second);
    kernel.functions.push_back(std::move(function));
  }
  launch.entry = entry->second;
  kernel.launches.push_back(std::move(launch));
  notes.push_back(current);
}

}  // namespace kgen
