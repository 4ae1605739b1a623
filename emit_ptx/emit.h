// Thread IR to LLVM IR to PTX.
#pragma once

#include "ir/thread/thread.h"
#include "targets/pairing.h"

namespace kgen {

/// One LLVM module with every function of the kernels, as text and after the optimiser.
std::string emit_llvm(std::span<const ThreadKernel> kernels, const Pair& pair, bool line_info = false);

/// `pair` must come from `pair_for`, which has refused all that LLVM would abort on. Safe to call from many threads.
/// With `line_info`, `.loc` directives give the source line of each instruction.
std::string emit_ptx(std::span<const ThreadKernel> kernels, const Pair& pair, bool line_info = false);

std::string llvm_version();

}  // namespace kgen
