// What lowering makes of a kernel: its thread IR, and for each launch how it came about.
#pragma once

#include <map>
#include <set>

#include "ir/thread/thread.h"

namespace kgen {

/// Why a schedule did not take some work.
struct Decline {
  std::string_view schedule;
  std::string why;
  std::string remedy;  ///< The change to the source that would reach it. Empty if there is none, or if it gains little.
};

struct LaunchNote {
  std::string_view schedule;
  std::vector<Decline> declined;  ///< The schedules before it in the table.
  bool fallback = false;          ///< The work is large, and a change to the source would reach a faster schedule.
  int line = 0;                   ///< Of the op that the schedule is for.
  std::set<int> lines;            ///< Of all ops that it computes.
  Expr bytes = 0;                 ///< Of the tensors that its step reads and writes.
  Expr workspace_bytes = 0;       ///< Of the values that its step leaves in the workspace.
};

class LoweredKernel {
 public:
  LoweredKernel(const Signature& signature, const std::string& source)
      : kernel{.signature = signature, .source = source} {}

  /// Adds a launch, with the note of `current`. Functions with the same code are emitted once.
  void add(ThreadFunction function, Launch launch);

  ThreadKernel kernel;
  std::vector<LaunchNote> notes;  ///< One for each launch.
  LaunchNote current;

 private:
  std::map<std::string, uint32_t> by_code_;
};

}  // namespace kgen
