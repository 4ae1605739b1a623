// Finds the weights that are read after a step, so that its launch can ask L2 for them while memory would be idle.
#pragma once

#include "compiler/plan/lowering.h"

namespace kgen {

/// Those of the next product after `step`, if they are const. After the last product they are what the caller names.
NextWeights weights_after(Lowering& lowering, const Step& step);

}  // namespace kgen
