// Sampling on the host, for bundles that have no kernels for it. It follows models/passes.kg step by step.
#pragma once

#include "executor/draw.h"

namespace kgen {

/// `newest` is the row's own token, and `position` its place in the sequence. The logits must be finite.
RowPick draw_on_host(const std::vector<float>& logits, const Draw& draw, Token newest, int64_t position);

}  // namespace kgen
