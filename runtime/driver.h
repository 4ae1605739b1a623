// The driver's library, or the simulator's, opened with dlopen and never closed.
#pragma once

#include <string>

#include "support/error.h"
#include "targets/driver_abi.h"

namespace kgen::rt {

struct Driver {
#define KGEN_DECLARE(name, symbol, since, parameters) cu::Result(*name) parameters = nullptr;
  KGEN_DRIVER_FUNCTIONS(KGEN_DECLARE)
  KGEN_SIMULATOR_FUNCTIONS(KGEN_DECLARE)
#undef KGEN_DECLARE

  /// Such as "CUDA_ERROR_INVALID_PTX (218): a PTX JIT compilation failed".
  std::string describe(cu::Result result) const;

  /// Both start the driver at first use, and fail with kRuntimeUnavailable if they cannot.
  static const Driver& cuda();
  static const Driver& simulator();
  static bool installed();
};

/// True in the child of a process that had started a driver, which cannot be used there.
bool in_forked_child();
void refuse_forked_child();

}  // namespace kgen::rt
