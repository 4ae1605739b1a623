// Spells thread IR as LLVM's text, by filling in the forms of the opcode table.
#pragma once

#include "ir/thread/thread.h"

namespace kgen {

/// One module with every function of the kernels. `ptx` is the version that the module will declare.
std::string llvm_text(std::span<const ThreadKernel> kernels, Version ptx, bool line_info);

}  // namespace kgen
