// Groups with no anchor, in one launch: elementwise values, casts to a block format, stores and assignments.
#pragma once

#include "compiler/kernel/frame.h"
#include "compiler/plan/selection.h"

namespace kgen {

Offer elementwise(const Case& c, const Step& step);

/// The blocks of a launch that do one group.
struct Part {
  Expr blocks;
  int64_t bound;
  std::function<void(const Value& block)> body;  ///< It waits for the last launch itself.
};
/// Of a group with no anchor.
Part elementwise_part(Frame& k, NodeId root);
void launch_parts(Frame& k, const std::vector<Part>& parts);

/// The row of a cache that one token of a store goes to. A whole warp constructs it.
class CacheRow {
 public:
  CacheRow(Frame& k, const Node& store, const Value& token);

  /// False for a bad slot, and for one that a later token names too.
  const Value& is_written() const { return is_written_; }
  /// Computes and writes `count` elements from `position` on.
  void write(const Value& position, int count) const;
  /// For a cache of blocks: the warps of a team of `team` threads write those from `begin` to `end`.
  void write_blocks(const Value& begin, const Value& end, int team) const;

 private:
  Index source_of(const Value& position) const;

  Frame& k_;
  const Node& store_;
  Value token_, slot_, is_written_;
};

/// Where element `position` of a store's row goes in its cache, for a slot that is in range.
Index cache_index(Frame& k, const Node& store, const Value& slot, const Value& position);
Value is_in_cache(Frame& k, const Node& store, const Value& slot);

/// The widest vector, up to 8 elements, that moves 16 bytes of the narrowest tensor of a group at once.
int natural_vector(const Case& c, const Group& group);

}  // namespace kgen
