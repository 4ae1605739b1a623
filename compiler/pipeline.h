// The stages from a parsed kernel to its code for one target.
#pragma once

#include "compiler/plan/options.h"
#include "compiler/plan/output.h"
#include "formats/bundle.h"
#include "ir/text/parser.h"

namespace kgen {

/// Where `lower_ops` stops.
enum class StopAt : uint8_t {
  kFused,     ///< It gives `fused`.
  kSelected,  ///< It gives a note for each schedule that would be built.
  kBuilt,     ///< It gives the thread IR, and a note for each launch.
};

struct StageResults {
  std::string fused;
  std::vector<LaunchNote> notes;
  ThreadKernel kernel;
};

StageResults lower_ops(const OpKernel& kernel, const Target& target, const CompileOptions& options, StopAt last);

/// A kernel that is already thread IR is only checked against the target's limits.
ThreadKernel lower(const ParsedKernel& kernel, const Target& target, const CompileOptions& options);

/// With `cubins`, the image has one if some assembler makes it.
Image compile_image(const ParsedKernel& kernel, const Target& target, const CompileOptions& options, bool cubins);

}  // namespace kgen
