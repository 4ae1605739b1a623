// Holds the compiler's PTX against NVIDIA's assembler, which refuses an instruction that `.version` does not cover.
#pragma once

#include "compiler/driver/jobs.h"
#include "emit_ptx/assembler.h"

namespace kgen::test {

/// One target for each set of instructions and each floor of the PTX version that the most cards have.
std::vector<const Target*> target_families();

/// The machine's ptxas, else CUDA 12's from test/requirements.txt, which still knows sm_60 to sm_72. Null if neither
/// takes the pair.
const Assembler* assembler_for(const Pair& pair);

/// Expects that the kernels assemble under the header that the compiler gives them, into a cubin that calls nothing
/// outside itself. With no assembler for them it marks the test as skipped, and the result is empty.
Assembled expect_assembles(const Lowered& lowered);

}  // namespace kgen::test
