// Groups with no anchor, in one launch: elementwise values, casts to a block format, stores and assignments.
#pragma once

#include "compiler/kernel/frame.h"
#include "compiler/plan/selection.h"

namespace kgen {

Offer elementwise(const Case& c, const Step& step);

/// Where element `position` of a store's row goes in its cache, for a slot that is in range.
Index cache_index(Frame& k, const Node& store, const Value& slot, const Value& position);
Value is_in_cache(Frame& k, const Node& store, const Value& slot);

/// The widest vector, up to 8 elements, that moves 16 bytes of the narrowest tensor of a group at once.
int natural_vector(const Case& c, const Group& group);

}  // namespace kgen
