// Model bundles of formats 1 and 2 hold no plan. They are given one here, by the names of their kernels and parameters.
#pragma once

#include <kgen.hpp>

#include "formats/model_plan.h"

namespace kgen {

/// Where the bundle has no kernel for the model's tensors, the plan takes another, and so does not fit. `name` is for
/// messages.
ModelPlan plan_by_names(const Model& model, const Bundle& bundle, const std::string& name);

}  // namespace kgen
