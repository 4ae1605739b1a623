// The lowering of each op that is computed where it is read, by its name.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

/// One element from those of the operands. All but a condition are in the node's `operand_type`. The result is then
/// converted to the node's type.
using PointwiseLowering = Value (*)(Builder& k, const Values& operands);
const std::map<std::string_view, PointwiseLowering>& pointwise_lowerings();

struct ViewLowering {
  /// How many neighbouring elements, up to `most`, are also an aligned vector of the operand.
  int (*width)(const Case& c, const Node& view, int most);
  /// From a place in the view to that in its operand.
  Index (*map)(Frame& k, const Node& view, const Index& at);
};
const std::map<std::string_view, ViewLowering>& view_lowerings();

using GatherLowering = Values (*)(Frame& k, const Node& op, const Index& at, int count);
const std::map<std::string_view, GatherLowering>& gather_lowerings();

Values compute_rope(Frame& k, const Node& rope, const Index& at, int count);

}  // namespace kgen
