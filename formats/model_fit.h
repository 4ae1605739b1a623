// Whether a plan computes the model that a file describes, so that no variant of an architecture runs wrongly.
#pragma once

#include "formats/model_plan.h"

namespace kgen {

/// The value of a key as an assumption holds it, or of one `item` of its list. Empty if the file lacks the key.
std::optional<std::string> key_text(const GgufFiles& files, const std::string& key, int item);

/// The first difference between the file and what the plan's kernels ("they") were made for. It refuses a file that no
/// plan could run, and one with a key that changes the result and that the plan does not heed.
std::optional<std::string> misfit(const ModelPlan& plan, const Model& model);

/// The value of a binding of the kind kSetting.
double setting_of(const Model& model, const Binding& setting);

}  // namespace kgen
