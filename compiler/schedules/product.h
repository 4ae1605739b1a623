// What the schedules of `linear` and `matmul` share. A token is a row of the first operand.
#pragma once

#include "compiler/schedules/schedules.h"

namespace kgen {

/// The most tokens that count as a GEMV.
constexpr int kGemvTokens = 8;
/// Tiles are chosen for this many SMs, so that a fixed shape needs one variant.
constexpr int kTypicalSms = 132;
/// Weights that the SMs' rings hold at once arrive while the last launch runs. Fetching them faster only delays its
/// loads.
constexpr int64_t kSmallWeights = 14'000'000;
/// Above this a deeper ring gains more than overlapping with the next launch does.
constexpr int64_t kLargeWeights = 20'000'000;

struct Matrix {
  NodeId weight;
  DType type;
  Dim outputs;  ///< N
  bool fast;
};

/// Products of one input.
struct Products {
  Products(const Case& c, const Step& groups);

  Step step;
  Step tail;
  std::vector<Matrix> matrices;  ///< The anchors of all groups, in order.
  NodeId input;                  ///< Under the norm, if there is one.
  const Node* norm = nullptr;    ///< A folded rmsnorm.
  bool linear;
  Type type;  ///< Of the sums.
  Dim tokens;
  Dim depth;  ///< K

  /// The number of tokens on the device, and the most that the case allows, up to kGemvTokens.
  Value token_count(Frame& k) const { return most_tokens(k.facts()) == 1 ? Value::u32(1) : k.dim(tokens); }
  int most_tokens(const Case& c) const { return static_cast<int>(std::min<int64_t>(c.bound(tokens), kGemvTokens)); }

  /// Of all matrices, at most.
  int64_t weight_bytes(const Case& c) const;

  /// The prologue. A folded norm's weights are applied and the raw elements' squares are added to `squares`.
  Values read_input(Frame& k, const Index& at, int count, Var& squares) const;
  /// What a token's sums are multiplied by, given the squares of its whole row.
  Value norm_factor(Frame& k, const Value& squares) const;
  /// The epilogue of one group, unless `at` is past an edge: `count` sums of each matrix from `first`, times a folded
  /// norm's `factor`.
  void finish_run(Frame& k, const Index& at, const std::vector<Vars>& sums, int first, int count,
                  const Value& factor) const;

  /// Calls `body` with each group and the index of its first matrix.
  void for_each_group(const std::function<void(const Group&, size_t)>& body) const;
};

// Portable. Each takes one group.
void gemm_tiled(const Case& c, const Products& p);
void gemm_small_tiles(const Case& c, const Products& p);  ///< The same in one variant, for calls that are rare.
bool can_use_dp4a(const Case& c, const Products& p);
void gemm_dp4a(const Case& c, const Products& p);
void gemv_rows(const Case& c, const Products& p);
void gemv_columns(const Case& c, const Products& p);

/// The tuned GEMVs, for `linear` with a fixed K. Each returns false, having added nothing, if it does not
/// apply. With `ring`, weights arrive by bulk copies; without, by plain loads.
bool gemv_stream(const Case& c, const Products& p, bool ring);
bool gemv_mma(const Case& c, const Products& p, bool ring);

}  // namespace kgen
