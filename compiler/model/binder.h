// Binds an architecture's program to a GGUF's header.
#pragma once

#include "formats/model_plan.h"

namespace kgen {

struct BoundModel {
  std::string source;  ///< The kernels, in the op language. Stages that come out equal share one.
  ModelPlan plan;
};

/// `program` is the path of a `.kg` file. If it is empty, the one that is built in for the file's architecture is used.
BoundModel bind_model(const Model& model, const std::string& program);

}  // namespace kgen
