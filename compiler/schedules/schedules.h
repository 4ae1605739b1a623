// The schedules. Each adds the launches for one step of a kernel, within one case.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

/// Groups with no anchor, in one launch: elementwise values, casts to a block format and stores.
void schedule_elementwise(const Case& c, const Step& step);
/// Where element `position` of a store's row goes in its cache, for a slot that is in range.
Index cache_index(Frame& k, const Node& store, const Value& slot, const Value& position);
Value is_in_cache(Frame& k, const Node& store, const Value& slot);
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
