// Saves the small launches around the products of a mixture of experts. In
//
//   scores, ids = topk(logits, 8);  y = x + sum(linear(h, w, experts = ids) * softmax(scores), axis = 1)
//
// the softmax runs in the launch of topk. With few tokens, the sum and the residual run in that of the product.
#pragma once

#include "compiler/plan/fusion.h"

namespace kgen {

/// Whether a topk has short rows and takes few of their elements, so that a block has a thread for each of either.
bool is_short_topk(const OpKernel& kernel, const Node& node);

/// Moves reductions over what a short topk has chosen into its step, behind it.
void join_chosen(const OpKernel& kernel, Fusion& fusion);

/// Extends the epilogue of products with experts through a sum over each token's experts, where `takes` says that a
/// schedule can run the step so. Such a group needs several sums for one result, as one with a rope does.
void sum_in_products(const OpKernel& kernel, Fusion& fusion, const std::function<bool(const Step&)>& takes);

struct SumOfExperts {
  NodeId sum;
  NodeId terms;  ///< They have the shape of the products.
};
/// The one in a group's epilogue, if it has one.
std::optional<SumOfExperts> sum_of_experts(const OpKernel& kernel, const Fusion& fusion, const Group& group);

}  // namespace kgen
