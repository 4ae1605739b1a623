// The kernels of a bundle that serve a model, each tied to its weights.
#pragma once

#include <kgen.hpp>
#include <memory>

#include "formats/model.h"

namespace kgen {

/// One kernel call of a forward pass.
struct Stage {
  struct Parameter {
    std::string name;
    const GgufTensor* weight;  ///< Null for what the engine supplies.
  };

  std::string role;
  int layer;  ///< -1 outside the layers.
  std::shared_ptr<const Kernel> kernel;
  std::vector<Parameter> parameters;
  std::vector<std::string> dims;
};

struct Stages {
  /// Refuses a bundle that does not fit, and names the tensor. `name` is for messages.
  Stages(const Model& model, const Bundle& bundle, const std::string& name, kgen_device device, DType cache);

  struct Layer {
    Stage project, place, project_one, attend, attend_packed, output, gate_up, down;
  };
  std::vector<Layer> layers;
  Stage embed, head, pick, advance, read;
};

}  // namespace kgen
