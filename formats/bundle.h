// Bundles (.kgb): kernels' signatures, with plans and code for many targets. docs/formats.md has the layout.
#pragma once

#include <memory>

#include "formats/plan.h"
#include "targets/versions.h"

namespace kgen {

constexpr uint32_t kBundleFormat = 3;
/// Of the file, and of its contents once unpacked.
constexpr size_t kMaxBundleBytes = size_t{1} << 30;

/// What the assembler reports of one entry point.
struct Resources {
  int registers = 0;
  int spill_bytes = 0;
  int stack_bytes = 0;
};

/// One module. The kernels of a CUDA source share theirs.
struct Code {
  std::string ptx;
  std::string cubin;  ///< Empty where no assembler could make one.
};

/// One kernel, compiled for one target.
struct Image {
  std::string target;  ///< By name, so that a reader can pass over a target that it does not know.
  Version ptx_version;
  Plan plan;
  std::shared_ptr<const Code> code;
  Version toolkit;                   ///< The CUDA release that made the cubin.
  std::vector<Resources> resources;  ///< For each entry point, where there is a cubin.
};

struct BundledKernel {
  Signature signature;
  std::vector<Image> images;
};

struct BundleData {
  std::vector<BundledKernel> kernels;
  /// The source files and -D flags as `kgen compile` takes them, for the advice when no image fits a card.
  std::string recipe;
  /// A model's plan, as model_plan.h writes it. Empty in any other bundle, and before format 3.
  std::string model_plan;
};

bool looks_like_bundle(std::string_view bytes);

/// `effort` is the compression level.
std::string write_bundle(const BundleData& bundle, int effort = 12);

/// Checks everything once, so that users of the result need not. Plans come back bound. `name` is for messages.
BundleData read_bundle(std::string_view bytes, const std::string& name);

/// The contents without their header, checksum and compression.
std::string write_contents(const BundleData& bundle);
BundleData read_contents(std::string_view bytes, const std::string& name, uint32_t format = kBundleFormat);

}  // namespace kgen
