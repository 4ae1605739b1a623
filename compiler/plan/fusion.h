// Decides which values reach memory, and groups the rest around them.
//
// A value that is not stored is computed wherever it is read: that is how pointwise ops, views and gathers become the
// prologue of their consumer. An anchor (a product, a reduction, a scan, attention) needs a schedule of its own, and
// takes the pointwise ops after it as its epilogue. Reductions of one row that lead to one value share a group. In
//
//   h = x * rsqrt(mean(x * x, keep = true) + eps) * gamma;  y = silu(linear(h, wg)) * linear(h, wu)
//
// only y is stored. Its group has both products as anchors, and they carry the sum that their input needs.
#pragma once

#include <map>

#include "ir/op/op.h"

namespace kgen {

/// What an epilogue needs of its schedule, and what a schedule can give. Each includes those before it.
enum class Reach : uint8_t {
  kElement,  ///< One sum for each result, which goes to the same place of a dense tensor.
  kSlot,     ///< The result goes to a row of a cache, which must be the only row.
  kPair,     ///< The two sums that a rope turns together.
};

struct Group {
  NodeId root;  ///< The value that the group writes, or an effect.
  /// None, one, products of one input, or reductions of one row in their order, which a delta rule may lead.
  std::vector<NodeId> anchors;
  Reach needs = Reach::kElement;
  NodeId rope = kAbsent;  ///< That pairs its sums.
};

/// Groups that can share a launch: one, several with no anchor or with short rows, or products that share their input.
using Step = std::vector<Group>;

/// The reductions that products take over each row of their input, so that it needs no launch of its own.
struct Carried {
  std::vector<NodeId> statistics;
  /// If it is set, the input is linear in this value of each row, and one sum is its only statistic. That sum can be
  /// taken while the product runs, and the scale applied to the results. Other statistics must be known first.
  NodeId scale = kAbsent;
  bool divides = false;  ///< The input is divided by the scale.
};

struct Fusion {
  std::vector<bool> stored;           ///< For each node: a parameter, or the root of a group.
  std::map<NodeId, Carried> carried;  ///< By the products' input.
  std::vector<Step> steps;            ///< In launch order.
};

/// The stages of fusion, in order. `gives` says what the schedule of a step of products can give.
Fusion fuse(const OpKernel& kernel);
void widen_epilogues(const OpKernel& kernel, Fusion& fusion, const std::function<Reach(const Step&)>& gives);
void join_norms_of_heads(const OpKernel& kernel, Fusion& fusion);
void join_small_steps(const OpKernel& kernel, Fusion& fusion);

/// How products can carry the reductions of `rows`, whose root is their input; empty if they cannot.
std::optional<Carried> carry_statistics(const OpKernel& kernel, const Fusion& fusion, const Group& rows,
                                        const std::vector<NodeId>& users);

/// Whether element i of `node` comes from element i of `operand`.
bool is_pointwise(const Node& node, const Node& operand);
/// Whether `node` stays within the rows that `reduction` is over, given that `operand` does.
bool keeps_rows(const OpKernel& kernel, NodeId reduction, const Node& node, const Node& operand);

struct Read {
  NodeId node;
  bool in_place;  ///< Only by the thread, or the team of a row, that writes the root's element with the same index.

  auto operator<=>(const Read&) const = default;
};

/// The stored values that a group reads. One may be listed twice.
std::vector<Read> reads_of(const OpKernel& kernel, const Fusion& fusion, const Group& group);
/// The nodes that a group computes, in program order.
std::vector<NodeId> members_of(const OpKernel& kernel, const Fusion& fusion, const Group& group);
/// The stored value that a group writes.
NodeId written_by(const OpKernel& kernel, const Group& group);
/// The state that its recurrence writes beside that, or kAbsent.
NodeId state_of(const OpKernel& kernel, const Group& group);
/// Whether the two must run in their order: one writes what the other reads or writes.
bool conflict(const OpKernel& kernel, const Fusion& fusion, const Group& a, const Group& b);

/// The steps, as comments that go with the printed kernel.
std::string print(const OpKernel& kernel, const Fusion& fusion);

}  // namespace kgen
