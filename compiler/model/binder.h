// Binds an architecture's program to a GGUF's header.
#pragma once

#include "formats/model_plan.h"
#include "ir/source.h"

namespace kgen {

struct BoundModel {
  /// The kernels in the op language, and then the plan as a comment. Stages that come out equal share a kernel.
  std::string source;
  ModelPlan plan;
};

struct BindOptions {
  /// The path of a `.kg` file. If it is empty, the one that is built in for the file's architecture is used.
  std::string program;
  bool fp8_prefill = false;  ///< Adds the kernels of Fp8Prefill.
};

BoundModel bind_model(const Model& model, const BindOptions& options);

/// The plan that the source of a bound model holds, as JSON. For any other source it is empty.
std::string plan_in(const Source& source);

}  // namespace kgen
