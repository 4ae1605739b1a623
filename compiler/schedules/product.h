// What the schedules of `linear` and `matmul` share.
//
// A token is a row of the result. In a plain product all of them meet one matrix. In a grouped one each has its own,
// which its place in a batch or its expert's id selects.
#pragma once

#include "compiler/kernel/frame.h"
#include "compiler/plan/routing.h"
#include "compiler/plan/selection.h"
#include "ir/op/passes/passes.h"

namespace kgen {

/// Weights that the SMs' rings hold at once arrive while the last launch runs. Fetching them faster only delays its
/// loads.
constexpr int64_t kSmallWeights = 14'000'000;
/// Above this a deeper ring gains more than overlapping with the next launch does.
constexpr int64_t kLargeWeights = 20'000'000;

struct Matrix {
  /// Where a `linear` takes some rows of each matrix of a stack, this is the whole stack.
  NodeId weight;
  DType type;
  Dim outputs;    ///< N
  Dim height;     ///< The rows that `weight` has for each of its matrices.
  Dim first_row;  ///< Among those.
  bool fast;
};

/// Which matrix of each stack some tokens meet.
struct Pick {
  Value matrix = Value::u32(0);
  Value valid = true;  ///< False for a bad expert's id. The matrix is then the first, and the sums count as zeros.
};

/// Products of one input.
struct Products {
  Products(const Case& c, Step groups);

  Step step;
  std::vector<Matrix> matrices;  ///< The anchors of all groups, in order.
  NodeId input;
  NodeId experts = kAbsent;
  Carried carried;
  bool linear;
  bool grouped;
  Type type;       ///< Of the sums.
  Dim tokens;      ///< All of them.
  Dim run;         ///< The most tokens that meet one matrix. Experts that a token names twice may get more.
  Dim depth;       ///< K
  Dim stack_size;  ///< How many matrices each weight holds.
  /// The epilogue's sum over the experts of each token, if it has one.
  std::optional<SumOfExperts> summed;

  /// How many consecutive tokens meet in one result.
  Dim picks(const Case& c) const { return summed ? c.kernel().operand(summed->sum, 0).shape.back() : Dim(1); }

  /// The tokens that a block of a GEMV takes, and the most that the case allows.
  Value token_count(Frame& k) const { return most_tokens(k.facts()) == 1 ? Value::u32(1) : k.dim(tokens); }
  int most_tokens(const Case& c) const {
    return grouped ? 1 : static_cast<int>(std::min<int64_t>(c.bound(tokens), kGemvTokens));
  }

  std::vector<DType> weight_types() const;
  /// A power of two, up to 16, on which every row of a `linear`'s matrix starts.
  int row_alignment(const Case& c, const Matrix& matrix) const;

  /// How many columns from the start of a step lie within K. It is the constant `width` where K is whole steps.
  Value columns_from(Frame& k, const Value& step, int width) const;

  /// Of all matrices that a call reads, at most.
  int64_t weight_bytes(const Case& c) const;

  Value input_row(Frame& k, const Value& token) const;
  Pick pick(Frame& k, const Value& token) const;
  /// From a row of one matrix to the row of its stack.
  Value weight_row(Frame& k, const Matrix& matrix, const Pick& pick, const Value& row) const;

  /// Whether the input's scale is left out of `read_input`, to be applied to the sums.
  bool scales() const { return carried.scale != kAbsent; }
  /// The prologue. With `scales`, these elements' terms of the scale's sum are added to `statistic`.
  Values read_input(Frame& k, const Index& at, int count, Var& statistic) const;
  /// What a token's sums are multiplied by, given that sum over its whole row.
  Value row_factor(Frame& k, const Value& input_row, const Value& statistic) const;
  /// The same for the sums of one token; `factor` counts only with `scales`.
  Value corrected(const Value& sum, const Value& factor, const Pick& pick) const;

  /// Whether the input needs statistics before any of it can be read. Only one-token products are given those.
  bool needs_statistics_first() const { return !scales() && !carried.statistics.empty(); }
  /// The block's first `team` threads take them, and then run `body`.
  void with_statistics(Frame& k, const Value& input_row, int team, const Builder::Body& body) const;
  int statistics_bytes() const;

  /// Calls `body` with each group and the index of its first matrix.
  void for_each_group(const std::function<void(const Group&, size_t)>& body) const;
};

std::vector<Task> product_tasks(const Case& c, const Step& step);

/// Why the weights cannot be read as one run of bytes, if they cannot.
std::optional<Offer> decline_gaps(const Case& c, const Products& p);
/// Why these are not products of such block weights with an input that may be rounded to 8 bits, if they are not.
std::optional<Offer> decline_rounded_input(const Case& c, const Products& p);

/// For a portable schedule: `build` gets each group by itself, for each class of alignment.
Offer offer_each_group(const Step& step, void (*build)(const Case&, const Products&));

}  // namespace kgen
