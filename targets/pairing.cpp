#include "targets/pairing.h"

#include <algorithm>

#include "support/error.h"

namespace kgen {
namespace {

/// A driver too old to know the card cannot be on the user's machine, so the cap is never below the target's floor.
Version driver_cap(const Target& target, const PtxPolicy& policy) {
  return policy.min_driver ? std::max(policy.min_driver->ptx, target.ptx) : releases().back().ptx;
}

/// The word after a directive that starts a line.
std::string_view directive_value(std::string_view ptx, std::string_view directive) {
  for (size_t at = ptx.find(directive); at != std::string_view::npos; at = ptx.find(directive, at + 1)) {
    const size_t before = at == 0 ? std::string_view::npos : ptx.find_last_not_of(" \t", at - 1);
    if (before != std::string_view::npos && ptx[before] != '\n') continue;
    const size_t from = std::min(ptx.find_first_not_of(" \t", at + directive.size()), ptx.size());
    return ptx.substr(from, ptx.find_first_of(" \t\r\n,/", from) - from);
  }
  return {};
}

}  // namespace

std::string ptx_header(std::string_view target, Version ptx) {
  return strf(".version {}\n.target {}\n.address_size 64\n", ptx.text(), target);
}

Features usable_features(const Target& target, const PtxPolicy& policy) {
  const Version cap = policy.pinned.value_or(driver_cap(target, policy));
  Features usable;
  for (const Feature feature : target.features.list())
    if (info(feature).ptx <= cap) usable = usable | Features{feature};
  return usable;
}

Pair pair_for(const Target& target, Features used, const PtxPolicy& policy) {
  Version needed = target.ptx;
  std::string needs = target.name();
  for (const Feature feature : used.list()) {
    if (!target.features.has(feature)) {
      const auto first = std::ranges::find_if(targets(), [&](const Target& t) { return t.features.has(feature); });
      fail(Fault::kUnsupportedTarget, "{} lacks the {} instructions that this kernel uses. Compile it for {}",
           target.name(), info(feature).name, first->name());
    }
    if (info(feature).ptx > needed)
      needed = info(feature).ptx, needs = strf("{} with {} instructions", target.name(), info(feature).name);
  }
  if (policy.pinned && *policy.pinned < needed)
    fail(Fault::kUnsupportedTarget,
         "{} needs PTX {} or later, but --ptx-version is {}. Raise it to {}, leave it out, or choose an older target",
         needs, needed.text(), policy.pinned->text(), needed.text());
  const Version version = policy.pinned.value_or(needed);
  if (policy.min_driver && version > driver_cap(target, policy))
    fail(Fault::kUnsupportedTarget,
         "PTX {} for {} needs driver {}, but --min-driver {} takes PTX up to {}. Raise --min-driver{}", version.text(),
         needs, first_release_with(version).driver, policy.min_driver->driver, driver_cap(target, policy).text(),
         policy.pinned ? " or leave --ptx-version out" : "");
  return {&target, version};
}

std::optional<Pair> read_header(std::string_view ptx) {
  const std::optional<Version> version = Version::parse(directive_value(ptx, ".version"));
  if (!version) return std::nullopt;
  return Pair{find_target(directive_value(ptx, ".target")), *version};
}

}  // namespace kgen
