// Decides which values reach memory, and groups the rest around them.
//
// A value that is not stored is computed wherever it is read: that is how elementwise ops, views, `embed` and `rope`
// become the prologue of their consumer. An anchor (a product, a row op, attention) needs a schedule of its own, and
// takes the elementwise ops after it as its epilogue. In
//
//   h = rmsnorm(x, gamma);  y = silu(linear(h, wg)) * linear(h, wu)
//
// only y is stored. Its group has both products as anchors, and the norm is folded into their shared input.
#pragma once

#include "ir/op/op.h"

namespace kgen {

struct Group {
  NodeId root;                  ///< The value that the group writes, or a `store`.
  std::vector<NodeId> anchors;  ///< None for an elementwise group; several only for products of one input.
};

/// Groups that can share a launch: one; several with no anchor, which are independent; or products that share their
/// input, and then their tail: groups with no anchor, whose elements each need one element or one rope pair of a
/// product.
using Step = std::vector<Group>;

struct Fusion {
  std::vector<bool> stored;  ///< For each node: a parameter, or the root of a group.
  std::vector<Step> steps;   ///< In launch order.
};

Fusion fuse(const OpKernel& kernel);

/// How a tail takes its elements from the root of a product.
struct Feed {
  NodeId root = kAbsent;
  NodeId rope = kAbsent;  ///< That lies between them.
};
/// Empty unless `group` can be in the tail of `step`.
std::optional<Feed> feed_of(const OpKernel& kernel, const Fusion& fusion, const Step& step, const Group& group);

struct Read {
  NodeId node;
  bool in_place;  ///< Only by the thread that writes the root's element with the same index.
};

/// The stored values that a group reads. One may be listed twice.
std::vector<Read> reads_of(const OpKernel& kernel, const Fusion& fusion, const Group& group);

}  // namespace kgen
