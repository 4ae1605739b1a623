// The schedules of products with up to kGemvTokens tokens for each matrix.
#pragma once

#include "compiler/plan/selection.h"

namespace kgen {

// For `linear` with a fixed K. With a ring the weights arrive by bulk copies, and without one by plain loads.
Offer gemv_ring(const Case& c, const Step& step);
Offer gemv_stream(const Case& c, const Step& step);
Offer gemv_mma_ring(const Case& c, const Step& step);
Offer gemv_mma(const Case& c, const Step& step);

// For block weights, and more tokens than that which spread over many experts.
Offer gemv_experts(const Case& c, const Step& step);

// For block weights, on targets with no tensor cores, and for an open K.
Offer gemv_dp4a(const Case& c, const Step& step);

// For any type and shape: the first takes `linear`, and the second `matmul`.
Offer gemv_rows(const Case& c, const Step& step);
Offer gemv_columns(const Case& c, const Step& step);

}  // namespace kgen
