// A model's kernels, as source in the op language. docs/inference.md lists them: the executor finds each by the start
// of its name and fills its parameters by theirs, so those names are a stored format.
#pragma once

#include "compiler/driver/jobs.h"
#include "formats/model.h"

namespace kgen {

/// Layers with the same types share their kernels.
std::string model_source(const Model& model);
Program model_program(const Model& model);

}  // namespace kgen
