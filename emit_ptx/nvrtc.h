// CUDA sources through NVRTC, which is found at run time.
#pragma once

#include "emit_ptx/cuda_source.h"
#include "formats/bundle.h"
#include "targets/pairing.h"

namespace kgen {

struct Nvrtc;

struct NvrtcChoice {
  const Nvrtc* library;      ///< Null if none makes anything that runs there.
  const Target* target;      ///< The one asked for, or an older one whose PTX runs there.
  std::string why_no_cubin;  ///< Set in that second case.
  std::string identity;
};

/// Tries the libraries in KGEN_NVRTC (separated by colons) if it is set, else every toolkit on the machine.
NvrtcChoice find_nvrtc(const Target& target, const PtxPolicy& policy);

/// One kernel for each `__global__` function, all with the same module. NVRTC's log is the error, or a warning.
BundleData compile_cuda(const CudaSource& source, const NvrtcChoice& choice, const PtxPolicy& policy, bool cubin,
                        const std::function<void(const std::string&)>& warn);

}  // namespace kgen
