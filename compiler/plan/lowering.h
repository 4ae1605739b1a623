// One kernel on its way from op IR to thread IR, for one target.
#pragma once

#include <map>
#include <set>

#include "compiler/plan/choices.h"
#include "compiler/plan/fusion.h"
#include "ir/thread/thread.h"
#include "targets/pairing.h"

namespace kgen {

struct CompileOptions {
  PtxPolicy ptx;
  Choices choices;
  /// The image may meet a later card with less shared memory than its target has, as a bundle's does.
  bool for_any_card = false;
  /// If it is set, it collects the knobs that the schedules ask for.
  std::set<std::string, std::less<>>* asked_knobs = nullptr;
};

/// Slots of the workspace. Those of equal size are reused once released.
class Workspace {
 public:
  struct Slot {
    Expr bytes;
    Expr address;
  };

  Slot take(const Expr& bytes);
  void release(const Slot& slot) { free_.push_back(slot); }
  Expr bytes() const;

 private:
  std::vector<std::pair<Expr, int64_t>> counts_;  ///< By size, so that an offset stays a short expression.
  std::vector<Slot> free_;
};

/// Where a stored value lives.
struct Storage {
  Expr address;
  const Parameter* parameter = nullptr;  ///< Null in the workspace.

  bool is_const() const { return parameter && parameter->role == Parameter::kConst; }
};

class Lowering {
 public:
  Lowering(const OpKernel& kernel, const Target& target, const CompileOptions& options);

  /// Adds a launch. Functions with the same code are emitted once.
  void add(ThreadFunction function, Launch launch);
  ThreadKernel finish();

  const OpKernel& kernel;
  const Target& target;
  const CompileOptions& options;
  const Features features;
  const Fusion fusion;
  std::map<NodeId, Storage> storage;
  Workspace workspace;

 private:
  ThreadKernel result_;
  std::map<std::string, uint32_t> by_code_;
};

/// The calls that one variant serves: a guard for the plan, and what the guard proves to the schedule.
class Case {
 public:
  explicit Case(Lowering& lowering);

  Lowering& lowering() const { return *lowering_; }
  const OpKernel& kernel() const { return lowering_->kernel; }
  const Target& target() const { return lowering_->target; }
  bool has(Feature feature) const { return lowering_->features.has(feature); }
  int choose(std::string_view knob, int fallback) const;

  const Expr& when() const { return when_; }
  bool possible() const { return when_.number() != 0; }
  int64_t bound(const Dim& dim) const { return upper_bound(dim, symbols_); }
  /// The largest power of two, up to `limit`, that is known to divide `dim`.
  int vector(const Dim& dim, int limit) const { return power_of_two_in(known_multiple(dim, symbols_), limit); }
  int stride_vector(int limit) const { return strides_aligned_ ? std::min(limit, kAlignedElements) : 1; }

  /// Where a value lies, if it is stored, or a reshape of one that is, with no gaps.
  const Storage* dense_storage(NodeId id) const;
  /// The shared memory that a block may count on. Plain PTX in a bundle also meets later cards, which may have less.
  int shared_limit() const;

  Case where(const Expr& condition) const;
  /// The calls in which `dim` is from `lowest` to `highest`. `lowest` is at least 1.
  Case between(const Dim& dim, int64_t lowest, int64_t highest) const;
  /// The calls in which each of `dims` is from 1 to `highest`, and the others.
  std::pair<Case, Case> by_size(const std::vector<Dim>& dims, int64_t highest) const;
  /// One case, or two if only the launch can tell whether `dims` and the strides allow wide accesses.
  std::vector<Case> by_alignment(const std::vector<Dim>& dims) const;

 private:
  static constexpr int kAlignedElements = 8;

  Lowering* lowering_;
  std::vector<Symbol> symbols_;
  std::set<std::string> positive_;
  Expr when_ = 1;
  bool strides_aligned_ = false;
};

/// The bytes of a dense tensor.
Expr bytes_of(DType type, const Shape& shape);

}  // namespace kgen
