// The way from source files to a bundle.
#pragma once

#include "compiler/driver/cache.h"
#include "compiler/driver/tuning.h"
#include "compiler/pipeline.h"
#include "emit_ptx/cuda_source.h"

namespace kgen {

/// The sources of one command, parsed.
struct Program {
  std::vector<ParsedKernel> kernels;
  std::vector<CudaSource> cuda;
  std::vector<std::string> files;  ///< All that were read, with headers and imports.
  bool imports = false;
  std::string recipe;
  std::string model_plan;  ///< That the bundle of a model's kernels holds.

  static Program read(const std::vector<std::string>& paths, const std::vector<std::string>& defines = {},
                      const std::vector<std::string>& include_folders = {});
  static Program parse(const Source& source, const std::vector<std::string>& defines = {});
};

struct Build {
  CompileOptions options;
  Tuning tuning;
  bool cubins = true;
  Warn warn = [](const std::string&) {};
  std::function<void(size_t done, size_t total)> progress = [](size_t, size_t) {};

  /// With the tuning file's choices under those that are pinned.
  CompileOptions options_for(const Signature& kernel, const Target& target) const;
};

/// The program's `.kg` kernels for one target, which share one module.
struct Lowered {
  std::vector<ThreadKernel> kernels;
  Pair pair;
};
Lowered lower(const Program& program, const Target& target, const Build& build);

/// Every kernel for every target, in parallel and through the cache. Where no assembler makes a cubin, it warns.
BundleData compile_bundle(const Program& program, std::span<const Target* const> targets, const Build& build);

}  // namespace kgen
