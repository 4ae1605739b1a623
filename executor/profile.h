// Where the time of a pass goes.
#pragma once

#include "executor/engine.h"

namespace kgen {

struct Profile {
  struct Step {
    std::string role;
    int layer;
    double microseconds;
    int64_t bytes;  ///< Of its tensors, each moved once; of a cache, the part in use.
  };

  std::string title;
  std::vector<Step> steps;
  double graph_microseconds;  ///< Of the whole pass as a graph, where steps overlap.
  double limit;               ///< The card's, in bytes a microsecond.

  /// The pass, its steps by role, and each role's layers.
  std::string tree() const;
};

/// What the card reads of the weights in a microsecond.
double read_limit(Engine& engine);

/// Runs the engine's latest pass again, with an event after each step.
Profile profile_last_pass(Engine& engine);

/// In the Trace Event format, which Perfetto opens.
std::string trace_of(std::span<const Profile> profiles);

}  // namespace kgen
