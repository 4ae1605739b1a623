// The calls that one launch serves: a guard for the plan, and what the guard proves to the schedule.
#pragma once

#include "compiler/plan/lowering.h"

namespace kgen {

class Case {
 public:
  /// All calls of the variant.
  explicit Case(Lowering& lowering);

  Lowering& lowering() const { return *lowering_; }
  const OpKernel& kernel() const { return lowering_->kernel; }
  const Target& target() const { return lowering_->target; }
  bool has(Feature feature) const { return lowering_->features.has(feature); }
  int choose(std::string_view knob, int fallback) const;

  const Expr& when() const { return when_; }
  bool possible() const { return when_.number() != 0; }
  int64_t bound(const Dim& dim) const;
  /// The largest power of two, up to `limit`, that is known to divide `dim`.
  int vector(const Dim& dim, int limit) const;
  int stride_vector(int limit) const { return strides_aligned_ ? std::min(limit, kAlignedElements) : 1; }

  /// Where a value lies, if it has no gaps: it is stored, or is a contiguous view of such a value that starts on 16
  /// bytes.
  std::optional<Storage> dense_storage(NodeId id) const;
  /// The shared memory that a block may count on. Plain PTX in a bundle also meets later cards, which may have less.
  int shared_limit() const;
  /// What each of two blocks on one SM can have. The driver keeps 1 KiB for each.
  int half_memory_kib() const { return target().shared_kib_per_sm / 2 - 1; }
  bool has_whole_memory() const { return has_whole_memory_; }
  /// The same calls, with all of the target's shared memory as the limit. Its launches need `has_room_for` as a guard.
  Case with_whole_memory() const;
  Expr has_room_for(int bytes) const;
  /// Builds for the target's whole shared memory, of which a block takes what `needed` says. If a later card may have
  /// less than that, it builds again for such cards.
  void for_each_memory(const std::function<int(const Case&)>& needed,
                       const std::function<void(const Case&)>& build) const;

  Case where(const Expr& condition) const;
  /// With the same facts and no guard, so that the guard of a narrower case is only what that adds.
  Case unguarded() const;
  /// The calls in which `dim` is from `lowest` to `highest`. `lowest` is at least 1.
  Case between(const Dim& dim, int64_t lowest, int64_t highest) const;
  /// The calls in which each of `dims` is from 1 to `highest`, and the others.
  std::pair<Case, Case> by_size(const std::vector<Dim>& dims, int64_t highest) const;
  /// One case, or two if only the launch can tell whether `dims` and the strides allow wide accesses.
  std::vector<Case> by_alignment(const std::vector<Dim>& dims) const;

 private:
  static constexpr int kAlignedElements = 8;

  bool is_positive(const Dim& dim) const;

  Lowering* lowering_;
  std::vector<Symbol> symbols_;
  /// What the guard proves of whole dimensions, which is more than follows from the bounds of their names.
  std::vector<std::pair<Dim, int64_t>> bounds_;
  std::vector<Dim> aligned_;
  Expr when_;
  bool has_whole_memory_;
  bool strides_aligned_ = false;
};

}  // namespace kgen
