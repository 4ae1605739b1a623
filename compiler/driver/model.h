// A model's kernels and its plan, as a program to compile.
#pragma once

#include "compiler/driver/jobs.h"
#include "compiler/model/binder.h"

namespace kgen {

/// `arch` is as `bind_model` takes it.
Program model_program(const Model& model, const std::string& arch);

}  // namespace kgen
