// Gives each stored value of a variant its place.
#pragma once

#include "compiler/plan/lowering.h"

namespace kgen {

/// An input that some calls first copy to the workspace.
struct InputCopy {
  Expr when;
  Expr to;
  Expr from;
  Expr count;
  int size;  ///< Of an element, in bytes.
};

class StoragePlan {
 public:
  explicit StoragePlan(Lowering& lowering);

  /// In x + f(x) the caller may pass one buffer as both x and the output. Such calls first copy x, and read the copy.
  std::vector<InputCopy> protect_aliased_inputs();

  /// Calls `body` for each step that writes something, with the values that it writes and reads in their places. Two
  /// steps that can share a launch come in one call, and their values lie apart.
  void for_each_step(const std::function<void(const std::vector<Step>&)>& body);

 private:
  bool overwrites_too_soon(NodeId output, NodeId input) const;

  Lowering& lowering_;
  std::vector<std::vector<std::pair<NodeId, Read>>> reads_;  ///< For each step, with the root of the group that reads.
};

}  // namespace kgen
