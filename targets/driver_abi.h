// The part of the CUDA driver API that kgen uses: the runtime calls it and the simulator provides it. It is declared
// here so that building needs no toolkit; a test holds it against cuda.h. Each symbol is the version that CUDA 11.0
// has.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace kgen::cu {

using Result = int;
using Pointer = unsigned long long;  // NOLINT(google-runtime-int): CUdeviceptr.
using Context = struct ContextTag*;
using Module = struct ModuleTag*;
using Function = struct FunctionTag*;
using Stream = struct StreamTag*;
using Event = struct EventTag*;
using Graph = struct GraphTag*;
using GraphExec = struct GraphExecTag*;

// X(our name, value, cuda.h's name)
#define KGEN_DRIVER_RESULTS(X)                                        \
  X(kSuccess, 0, CUDA_SUCCESS)                                        \
  X(kInvalidValue, 1, CUDA_ERROR_INVALID_VALUE)                       \
  X(kOutOfMemory, 2, CUDA_ERROR_OUT_OF_MEMORY)                        \
  X(kNotInitialized, 3, CUDA_ERROR_NOT_INITIALIZED)                   \
  X(kNoDevice, 100, CUDA_ERROR_NO_DEVICE)                             \
  X(kInvalidDevice, 101, CUDA_ERROR_INVALID_DEVICE)                   \
  X(kInvalidImage, 200, CUDA_ERROR_INVALID_IMAGE)                     \
  X(kInvalidContext, 201, CUDA_ERROR_INVALID_CONTEXT)                 \
  X(kNoBinary, 209, CUDA_ERROR_NO_BINARY_FOR_GPU)                     \
  X(kEccFailure, 214, CUDA_ERROR_ECC_UNCORRECTABLE)                   \
  X(kInvalidPtx, 218, CUDA_ERROR_INVALID_PTX)                         \
  X(kJitMissing, 221, CUDA_ERROR_JIT_COMPILER_NOT_FOUND)              \
  X(kPtxTooNew, 222, CUDA_ERROR_UNSUPPORTED_PTX_VERSION)              \
  X(kJitDisabled, 223, CUDA_ERROR_JIT_COMPILATION_DISABLED)           \
  X(kContained, 226, CUDA_ERROR_CONTAINED)                            \
  X(kInvalidHandle, 400, CUDA_ERROR_INVALID_HANDLE)                   \
  X(kIllegalState, 401, CUDA_ERROR_ILLEGAL_STATE)                     \
  X(kNotFound, 500, CUDA_ERROR_NOT_FOUND)                             \
  X(kNotReady, 600, CUDA_ERROR_NOT_READY)                             \
  X(kIllegalAddress, 700, CUDA_ERROR_ILLEGAL_ADDRESS)                 \
  X(kOutOfResources, 701, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES)         \
  X(kTimeout, 702, CUDA_ERROR_LAUNCH_TIMEOUT)                         \
  X(kAssert, 710, CUDA_ERROR_ASSERT)                                  \
  X(kStackError, 714, CUDA_ERROR_HARDWARE_STACK_ERROR)                \
  X(kIllegalInstruction, 715, CUDA_ERROR_ILLEGAL_INSTRUCTION)         \
  X(kMisaligned, 716, CUDA_ERROR_MISALIGNED_ADDRESS)                  \
  X(kLaunchFailed, 719, CUDA_ERROR_LAUNCH_FAILED)                     \
  X(kTensorMemoryLeak, 721, CUDA_ERROR_TENSOR_MEMORY_LEAK)            \
  X(kNotSupported, 801, CUDA_ERROR_NOT_SUPPORTED)                     \
  X(kDriverMismatch, 803, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)          \
  X(kCompatMismatch, 804, CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)  \
  X(kClientTerminated, 810, CUDA_ERROR_MPS_CLIENT_TERMINATED)         \
  X(kCaptureUnsupported, 900, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)  \
  X(kCaptureInvalidated, 901, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)  \
  X(kCaptureUnmatched, 903, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED)      \
  X(kCaptureUnjoined, 904, CUDA_ERROR_STREAM_CAPTURE_UNJOINED)        \
  X(kCaptureIsolation, 905, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)      \
  X(kCaptureImplicit, 906, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)        \
  X(kCapturedEvent, 907, CUDA_ERROR_CAPTURED_EVENT)                   \
  X(kCaptureWrongThread, 908, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) \
  X(kExternalDevice, 911, CUDA_ERROR_EXTERNAL_DEVICE)                 \
  X(kUnknown, 999, CUDA_ERROR_UNKNOWN)

#define KGEN_DRIVER_CONSTANTS(X)                                                     \
  X(kMaxThreadsPerBlock, 1, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)               \
  X(kMaxBlockX, 2, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)                              \
  X(kMaxGridX, 5, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)                                \
  X(kSharedPerBlock, 8, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)             \
  X(kWarpLanes, 10, CU_DEVICE_ATTRIBUTE_WARP_SIZE)                                   \
  X(kSmCount, 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)                          \
  X(kIntegrated, 18, CU_DEVICE_ATTRIBUTE_INTEGRATED)                                 \
  X(kL2Bytes, 38, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)                                 \
  X(kCapabilityMajor, 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)              \
  X(kCapabilityMinor, 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)              \
  X(kSharedPerSm, 81, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)      \
  X(kSharedPerBlockOptIn, 97, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) \
  X(kFunctionMaxThreads, 0, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)                 \
  X(kFunctionStaticShared, 1, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)                   \
  X(kFunctionMaxDynamicShared, 8, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)   \
  X(kFunctionCarveout, 9, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)        \
  X(kJitErrorLog, 5, CU_JIT_ERROR_LOG_BUFFER)                                        \
  X(kJitErrorLogSize, 6, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)                         \
  X(kStreamNonBlocking, 1, CU_STREAM_NON_BLOCKING)                                   \
  X(kEventNoTiming, 2, CU_EVENT_DISABLE_TIMING)                                      \
  X(kCaptureGlobal, 0, CU_STREAM_CAPTURE_MODE_GLOBAL)                                \
  X(kCaptureThreadLocal, 1, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)                     \
  X(kCaptureRelaxed, 2, CU_STREAM_CAPTURE_MODE_RELAXED)                              \
  X(kMapU8, 0, CU_TENSOR_MAP_DATA_TYPE_UINT8)                                        \
  X(kMapU16, 1, CU_TENSOR_MAP_DATA_TYPE_UINT16)                                      \
  X(kMapU32, 2, CU_TENSOR_MAP_DATA_TYPE_UINT32)                                      \
  X(kMapTf32, 11, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32)                                  \
  X(kMapSwizzle128, 3, CU_TENSOR_MAP_SWIZZLE_128B)                                   \
  X(kMapPromote256, 3, CU_TENSOR_MAP_L2_PROMOTION_L2_256B)                           \
  X(kDependentLaunch, 6, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)

#define KGEN_DEFINE_CONSTANT(name, value, cuda_name) constexpr int name = value;
KGEN_DRIVER_RESULTS(KGEN_DEFINE_CONSTANT)
KGEN_DRIVER_CONSTANTS(KGEN_DEFINE_CONSTANT)
#undef KGEN_DEFINE_CONSTANT

/// After one of these the context is gone, and every later call fails.
constexpr bool is_sticky(Result r) {
  switch (r) {
    case kEccFailure:
    case kContained:
    case kIllegalAddress:
    case kTimeout:
    case kAssert:
    case kTensorMemoryLeak:
    case kClientTerminated:
    case kExternalDevice: return true;
    default: return r >= kStackError && r <= kLaunchFailed;
  }
}

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// X(our name, symbol, first CUDA version × 10, parameters)
// clang-format off
#define KGEN_DRIVER_FUNCTIONS(X) \
  X(init, cuInit, 110, (unsigned)) \
  X(driver_version, cuDriverGetVersion, 110, (int*)) \
  X(error_name, cuGetErrorName, 110, (kgen::cu::Result, const char**)) \
  X(error_text, cuGetErrorString, 110, (kgen::cu::Result, const char**)) \
  X(device_count, cuDeviceGetCount, 110, (int*)) \
  X(device_get, cuDeviceGet, 110, (int*, int)) \
  X(device_name, cuDeviceGetName, 110, (char*, int, int)) \
  X(device_attribute, cuDeviceGetAttribute, 110, (int*, int, int)) \
  X(context_retain, cuDevicePrimaryCtxRetain, 110, (kgen::cu::Context*, int)) \
  X(context_release, cuDevicePrimaryCtxRelease_v2, 110, (int)) \
  X(context_current, cuCtxGetCurrent, 110, (kgen::cu::Context*)) \
  X(context_device, cuCtxGetDevice, 110, (int*)) \
  X(context_push, cuCtxPushCurrent_v2, 110, (kgen::cu::Context)) \
  X(context_pop, cuCtxPopCurrent_v2, 110, (kgen::cu::Context*)) \
  X(context_synchronize, cuCtxSynchronize, 110, ()) \
  X(memory_info, cuMemGetInfo_v2, 110, (size_t*, size_t*)) \
  X(allocate, cuMemAlloc_v2, 110, (kgen::cu::Pointer*, size_t)) \
  X(free, cuMemFree_v2, 110, (kgen::cu::Pointer)) \
  X(allocate_pinned, cuMemHostAlloc, 110, (void**, size_t, unsigned)) \
  X(free_pinned, cuMemFreeHost, 110, (void*)) \
  X(copy_in, cuMemcpyHtoDAsync_v2, 110, (kgen::cu::Pointer, const void*, size_t, kgen::cu::Stream)) \
  X(copy_out, cuMemcpyDtoHAsync_v2, 110, (void*, kgen::cu::Pointer, size_t, kgen::cu::Stream)) \
  X(copy, cuMemcpyDtoDAsync_v2, 110, (kgen::cu::Pointer, kgen::cu::Pointer, size_t, kgen::cu::Stream)) \
  X(fill, cuMemsetD8Async, 110, (kgen::cu::Pointer, unsigned char, size_t, kgen::cu::Stream)) \
  X(module_load, cuModuleLoadDataEx, 110, (kgen::cu::Module*, const void*, unsigned, int*, void**)) \
  X(module_unload, cuModuleUnload, 110, (kgen::cu::Module)) \
  X(module_function, cuModuleGetFunction, 110, (kgen::cu::Function*, kgen::cu::Module, const char*)) \
  X(function_get, cuFuncGetAttribute, 110, (int*, int, kgen::cu::Function)) \
  X(function_set, cuFuncSetAttribute, 110, (kgen::cu::Function, int, int)) \
  X(function_parameter, cuFuncGetParamInfo, 124, (kgen::cu::Function, size_t, size_t*, size_t*)) \
  X(launch, cuLaunchKernel, 110, (kgen::cu::Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                                  unsigned, kgen::cu::Stream, void**, void**)) \
  X(launch_with, cuLaunchKernelEx, 118, (const kgen::cu::LaunchConfig*, kgen::cu::Function, void**, void**)) \
  X(encode_map, cuTensorMapEncodeTiled, 120, (kgen::cu::TensorMap*, int, uint32_t, void*, const uint64_t*, \
                                              const uint64_t*, const uint32_t*, const uint32_t*, int, int, int, int)) \
  X(stream_create, cuStreamCreate, 110, (kgen::cu::Stream*, unsigned)) \
  X(stream_destroy, cuStreamDestroy_v2, 110, (kgen::cu::Stream)) \
  X(stream_synchronize, cuStreamSynchronize, 110, (kgen::cu::Stream)) \
  X(stream_wait, cuStreamWaitEvent, 110, (kgen::cu::Stream, kgen::cu::Event, unsigned)) \
  X(stream_context, cuStreamGetCtx, 110, (kgen::cu::Stream, kgen::cu::Context*)) \
  X(is_capturing, cuStreamIsCapturing, 110, (kgen::cu::Stream, int*)) \
  X(capture_begin, cuStreamBeginCapture_v2, 110, (kgen::cu::Stream, int)) \
  X(capture_end, cuStreamEndCapture, 110, (kgen::cu::Stream, kgen::cu::Graph*)) \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, 110, (int*)) \
  X(event_create, cuEventCreate, 110, (kgen::cu::Event*, unsigned)) \
  X(event_destroy, cuEventDestroy_v2, 110, (kgen::cu::Event)) \
  X(event_record, cuEventRecord, 110, (kgen::cu::Event, kgen::cu::Stream)) \
  X(event_query, cuEventQuery, 110, (kgen::cu::Event)) \
  X(event_synchronize, cuEventSynchronize, 110, (kgen::cu::Event)) \
  X(event_elapsed, cuEventElapsedTime, 110, (float*, kgen::cu::Event, kgen::cu::Event)) \
  X(graph_instantiate, cuGraphInstantiate_v2, 110, (kgen::cu::GraphExec*, kgen::cu::Graph, void**, char*, size_t)) \
  X(graph_upload, cuGraphUpload, 111, (kgen::cu::GraphExec, kgen::cu::Stream)) \
  X(graph_launch, cuGraphLaunch, 110, (kgen::cu::GraphExec, kgen::cu::Stream)) \
  X(graph_destroy, cuGraphDestroy, 110, (kgen::cu::Graph)) \
  X(graph_exec_destroy, cuGraphExecDestroy, 110, (kgen::cu::GraphExec))

// What only the simulator exports.
#define KGEN_SIMULATOR_FUNCTIONS(X) \
  /* The ordinal of the card that the options after "sim:" describe. */ \
  X(sim_device, kgenSimDevice, 0, (const char*, int*)) \
  /* The PTX from which this thread's next cubin was assembled. */ \
  X(sim_cubin_source, kgenSimCubinSource, 0, (const char*))
// clang-format on

}  // namespace kgen::cu
