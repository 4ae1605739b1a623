#include "ir/op/passes/passes.h"

namespace kgen {

Dim specialise(Dim dim, std::span<const FixedDim> fixed) {
  for (const auto& [name, value] : fixed) dim = substitute(dim, name, value);
  return dim;
}

OpKernel specialise(OpKernel kernel, std::span<const FixedDim> fixed) {
  const auto fix = [&](Dim& dim) { dim = specialise(dim, fixed); };
  for (Node& node : kernel.nodes) {
    std::ranges::for_each(node.shape, fix);
    for (Attribute& attribute : node.attributes) {
      if (auto* dim = std::get_if<Dim>(&attribute)) fix(*dim);
      if (auto* list = std::get_if<Shape>(&attribute)) std::ranges::for_each(*list, fix);
    }
  }
  return kernel;
}

}  // namespace kgen
