// Pairing `.version` with `.target`. The emitter and the probe both ask here.
#pragma once

#include "targets/targets.h"

namespace kgen {

/// What the user asked of the PTX version.
struct PtxPolicy {
  std::optional<Version> pinned;      ///< --ptx-version
  std::optional<Release> min_driver;  ///< --min-driver
};

/// The first three directives of a PTX module.
std::string ptx_header(std::string_view target, Version ptx);

/// Follows the header in the compiler's modules. Those of kgen 0.1.0 lack it, which is how the simulator knows them.
constexpr std::string_view kWriterNote = "// Written by kgen.\n";

struct Pair {
  const Target* target;
  Version ptx;

  std::string header() const { return ptx_header(target->name(), ptx); }
};

/// The target's features that the policy leaves room for. Schedules choose among these.
Features usable_features(const Target& target, const PtxPolicy& policy);

/// The lowest version that the target and the features in use need, because the lowest loads on the most drivers;
/// or the pinned one. Refuses a pair that cannot work.
Pair pair_for(const Target& target, Features used = {}, const PtxPolicy& policy = {});

/// The pair that a PTX module declares; the target is null if it is not in the table.
std::optional<Pair> read_header(std::string_view ptx);

}  // namespace kgen
