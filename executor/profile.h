// Where the time of a pass goes.
#pragma once

#include "executor/engine.h"
#include "executor/timeline.h"

namespace kgen {

struct Profile {
  /// One call of a kernel.
  struct Step {
    std::string role;
    int layer = -1;
    int64_t bytes = 0;      ///< Of its tensors, each moved once; of a cache, the part in use.
    double operations = 0;  ///< Of its products and its attention.
    /// Kernels that take no timestamps have one for the whole step, which is timed alone and is all stream.
    std::vector<TimedLaunch> launches;
  };

  std::string title;
  std::vector<Step> steps;
  bool has_phases = true;
  double graph_microseconds = 0;  ///< Of a replay that takes no timestamps.
  double limit = 0;               ///< The card's, in bytes a microsecond.
  int repeats = 1;                ///< The steps are this many runs of the same work, and the tree gives their mean.

  /// The whole, its roles, and the functions of each role that has several.
  std::string tree() const;
};

/// What the card reads of the weights in a microsecond.
double read_limit(Engine& engine);

/// Runs the engine's latest pass again.
Profile profile_last_pass(Engine& engine);

/// In the Trace Event format, which Perfetto opens.
std::string trace_of(std::span<const Profile> profiles);

}  // namespace kgen
