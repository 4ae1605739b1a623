#include "formats/bundle.h"

#include "test/fuzz/fuzz.h"

// The checksum would stop nearly every mutation, so inputs that are not whole bundles are taken as their contents.
void kgen::exercise(std::string_view input) {
  const BundleData bundle =
      looks_like_bundle(input) ? read_bundle(input, "fuzz.kgb") : read_contents(input, "fuzz.kgb");
  for (const BundledKernel& kernel : bundle.kernels) {
    const std::vector<int64_t> slots(Slots::names(kernel.signature).size(), 256);
    kernel.signature.text();
    for (const Image& image : kernel.images)
      for (const Launch& launch : image.plan.launches) launch.grid[0].evaluate(slots), launch.when.evaluate(slots);
    kernel.signature.check_dims(std::span(slots).first(kernel.signature.symbols.size()));
  }
}
