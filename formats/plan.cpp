#include "formats/plan.h"

#include <unordered_map>

#include "support/error.h"

namespace kgen {

std::vector<std::string> Slots::names(const Signature& signature) {
  std::vector<std::string> result = {kWorkspaceName, kSmCountName,     kSharedLimitName, kNextName,
                                     kNextBytesName, kNextExpertsName, kStampsName};
  for (const Symbol& symbol : signature.symbols) result.push_back(symbol.name);
  for (const Parameter& parameter : signature.parameters) {
    result.push_back(parameter.name);
    for (size_t axis = 0; axis < parameter.stride_count(); axis++) result.push_back(parameter.stride_name(axis));
  }
  return result;
}

void Plan::bind(const Signature& signature) {
  std::unordered_map<std::string, size_t> slots;
  for (const std::string& name : Slots::names(signature)) slots.emplace(name, slots.size());
  const auto slot_of = [&](const std::string& name) {
    const auto slot = slots.find(name);
    if (slot == slots.end())
      fail(Fault::kInvalidArtifact, "the plan of kernel '{}' uses '{}', which its signature lacks. Build it again",
           signature.name, printable(name));
    return slot->second;
  };
  workspace_bytes.bind(slot_of);
  for (Launch& launch : launches) {
    launch.when.bind(slot_of);
    for (Expr& extent : launch.grid) extent.bind(slot_of);
    for (Expr& extent : launch.block) extent.bind(slot_of);
    for (Expr& argument : launch.arguments) argument.bind(slot_of);
    for (TensorMap& map : launch.maps)
      for (TensorMap::Axis& axis : map.axes) axis.size.bind(slot_of), axis.stride.bind(slot_of);
  }
}

}  // namespace kgen
