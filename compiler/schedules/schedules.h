// The schedules. Each adds the launches for one step of a kernel, within one case.
#pragma once

#include "compiler/frame.h"

namespace kgen {

/// Any root that needs no anchor, a cast to a block format included.
void schedule_elementwise(const Case& c, NodeId root);
void schedule_store(const Case& c, NodeId store);
/// rmsnorm, softmax, argmax, sum and max.
void schedule_rows(const Case& c, const Group& group);
void schedule_attention(const Case& c, const Group& group);
/// Chooses among the schedules in product.h.
void schedule_products(const Case& c, const Step& step);
/// Copies `count` elements of `size` bytes.
void schedule_copy(const Case& c, const Expr& to, const Expr& from, const Expr& count, int size);

/// The widest vector, up to 8 elements, that moves 16 bytes of the narrowest tensor of a group at once.
int natural_vector(const Case& c, const Group& group);

}  // namespace kgen
