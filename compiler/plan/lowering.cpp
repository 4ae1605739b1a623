#include "compiler/plan/lowering.h"

namespace kgen {

Lowering::Lowering(const Setting& setting, OpKernel decomposed)
    : Setting(setting), kernel(std::move(decomposed)), features(usable_features(target, options.ptx)) {
  for (size_t i = 0; i < kernel.bindings.size(); i++) {
    const Parameter& parameter = kernel.signature.parameters[i];
    storage[kernel.bindings[i]] = {.address = Expr::named(parameter.name), .parameter = &parameter};
  }
}

}  // namespace kgen
