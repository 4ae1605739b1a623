// The launches of a graph as it really runs, from the timestamps that instrumented kernels take on the card.
#pragma once

#include <functional>
#include <kgen.hpp>
#include <string>
#include <vector>

namespace kgen {

/// In microseconds. The phases of all launches add up to the time of their graph.
struct Phases {
  double hand_over = 0;  ///< From the end of the launch before until this one may read its results.
  double prologue = 0;
  double stream = 0;  ///< All of the work, where a schedule marks no prologue or epilogue.
  double epilogue = 0;

  double total() const { return hand_over + prologue + stream + epilogue; }
  void add(const Phases& other);
};

struct TimedLaunch {
  std::string function;  ///< Without its kernel's name and its number.
  int call = 0;
  /// Of its first block and of its last. These three count microseconds from the start of the graph.
  double started = 0;
  double last_started = 0;
  double admitted = 0;  ///< The end of the hand-over.
  Phases phases;
  double megahertz = 0;  ///< The SMs' clock while it ran.
  /// The operations that the tensor cores could have done during its phases. 0 if it does not use them.
  double tensor_capacity = 0;

  double ended() const { return admitted + phases.total() - phases.hand_over; }
};

using HintedCall = std::function<void(int call, const kgen_launch_hints& hints)>;

/// Replays a graph of so many calls, and gives the launches of the median replay. Empty if they take no timestamps.
std::vector<TimedLaunch> time_launches(const Device& device, const Stream& stream, int calls,
                                       const HintedCall& enqueue);

}  // namespace kgen
