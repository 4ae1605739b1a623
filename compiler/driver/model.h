// A model's kernels and its plan, as a program to compile.
#pragma once

#include "compiler/driver/jobs.h"
#include "compiler/model/binder.h"

namespace kgen {

Program model_program(const Model& model, const BindOptions& options);

}  // namespace kgen
