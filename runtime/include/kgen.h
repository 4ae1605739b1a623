/* The kgen runtime: loads bundles and launches their kernels, with nothing but the CUDA driver.
 *
 * Every function may be called from any thread, and leaves the thread's current CUDA context as it was. A handle is a
 * checked number, not a pointer: a stale one, or one of another kind or device, gives KGEN_INVALID_ARGUMENT. An object
 * lives until its handle is released and nothing else needs it, so handles may be released in any order.
 */
#ifndef KGEN_H
#define KGEN_H

/* NOLINTBEGIN(modernize-*, performance-enum-size, readability-identifier-naming): this is C. */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KGEN_API __attribute__((visibility("default")))

/* ---- Errors ---- */

typedef enum kgen_status {
  KGEN_OK = 0,
  KGEN_RUNTIME_UNAVAILABLE = 1, /* No driver, no card, or a forked child. */
  KGEN_INVALID_ARTIFACT = 2,    /* A damaged bundle or module. */
  KGEN_UNSUPPORTED_TARGET = 3,  /* No image that this card and driver take. */
  KGEN_INVALID_ARGUMENT = 4,
  KGEN_OUT_OF_MEMORY = 5, /* Recoverable. */
  KGEN_LAUNCH_FAILED = 6, /* The driver refused the work; the device is still usable. */
  KGEN_DEVICE_LOST = 7,   /* A kernel faulted. Every later call on the device gives this, with the first cause. */
  KGEN_INTERNAL_ERROR = 8
} kgen_status;

/* The cause and the fix of this thread's last failure. Valid until its next one. */
KGEN_API const char* kgen_last_error(void);
KGEN_API const char* kgen_status_name(kgen_status status);
KGEN_API const char* kgen_version(void);

/* ---- Handles ---- */

typedef struct kgen_device_handle* kgen_device; /* NULL is the default device. */
typedef struct kgen_buffer_handle* kgen_buffer;
typedef struct kgen_event_handle* kgen_event;
typedef struct kgen_graph_handle* kgen_graph;
typedef struct kgen_bundle_handle* kgen_bundle;
typedef struct kgen_kernel_handle* kgen_kernel;
typedef struct kgen_module_handle* kgen_module;
/* One from kgen_stream_create, or your own CUstream or cudaStream_t. NULL is CUDA's default stream. */
typedef void* kgen_stream;

/* Releases a handle of any kind. NULL is allowed. Works on a lost device too. */
KGEN_API kgen_status kgen_release(void* handle);

/* ---- Devices ---- */

typedef enum kgen_type {
  KGEN_F32,
  KGEN_F16,
  KGEN_BF16,
  KGEN_F64,
  KGEN_F8E4M3,
  KGEN_I1,
  KGEN_I8,
  KGEN_I16,
  KGEN_I32,
  KGEN_I64,
  KGEN_U8,
  KGEN_U16,
  KGEN_U32,
  KGEN_U64,
  KGEN_Q4_0,
  KGEN_Q4_1,
  KGEN_Q5_0,
  KGEN_Q5_1,
  KGEN_Q8_0,
  KGEN_Q2_K,
  KGEN_Q3_K,
  KGEN_Q4_K,
  KGEN_Q5_K,
  KGEN_Q6_K,
  KGEN_IQ4_NL,
  KGEN_IQ4_XS,
  KGEN_MXFP4,
  KGEN_NVFP4,
  KGEN_IQ3_S,
  KGEN_IQ3_XXS,
  KGEN_IQ2_S,
  KGEN_IQ2_XS,
  KGEN_IQ2_XXS,
  KGEN_IQ1_S,
  KGEN_IQ1_M,
  KGEN_TYPE_COUNT
} kgen_type;

/* Its name, its elements a block (1 for a scalar type) and its bytes a block. Any pointer may be NULL. */
KGEN_API kgen_status kgen_type_describe(kgen_type type, const char** name, int* block, int* bytes);

typedef struct kgen_device_info {
  char name[256];
  int simulated;
  int ordinal;
  int capability_major, capability_minor;
  int cuda_major, cuda_minor; /* Of the driver. */
  int sm_count;
  int warp_size;
  int max_block_threads;
  int max_block[3];
  int max_grid[3];
  int shared_bytes_per_block; /* With opting in, which the runtime does for you. */
  int shared_bytes_per_sm;
  int l2_bytes;
  /* Sets of 1 << kgen_type. Every type works; those that are not native are converted in software. */
  uint64_t types, native_types, tensor_core_types, atomic_types;
  int shuffle, ballot, vote;
  int scan; /* Warp-wide prefix sums, by shuffle.up. */
  int tensor_cores;
  int dependent_launch;
  int reserved[16];
} kgen_device_info;

/* Whether a CUDA driver's library is on this machine, working or not. Does not start it. */
KGEN_API int kgen_driver_installed(void);
/* Whether the default device opens. If not, kgen_last_error says why. */
KGEN_API int kgen_is_available(void);
KGEN_API kgen_status kgen_device_count(int* count);
/* `name` is "cuda", "cuda:N" or "sim[:options]". NULL is $KGEN_DEVICE, else "cuda". Plain "cuda" is the card of the
 * thread's current context, else the first. The runtime uses the primary context, as cudart and PyTorch do. */
KGEN_API kgen_status kgen_device_open(const char* name, kgen_device* device);
KGEN_API kgen_status kgen_device_describe(kgen_device device, kgen_device_info* info);
KGEN_API kgen_status kgen_device_memory(kgen_device device, uint64_t* free_bytes, uint64_t* total_bytes);
KGEN_API kgen_status kgen_device_synchronize(kgen_device device);
/* Gives the driver back what is kept for reuse: the pool's unused blocks, and the pinned staging of copies. */
KGEN_API kgen_status kgen_device_trim(kgen_device device);

typedef struct kgen_probe_attempt {
  char target[16];
  int ptx_major, ptx_minor;
  int driver_code; /* 0 if the kernel loaded, ran and gave the right result. */
  char answer[1024];
} kgen_probe_attempt;

/* Loads and runs a small kernel for each target from the card's own down, until one works. `report` may be NULL; it is
 * called after each attempt. */
KGEN_API kgen_status kgen_probe(kgen_device device, void (*report)(const kgen_probe_attempt*, void*), void* user,
                                kgen_probe_attempt* chosen);
/* One attempt with any header. The driver's refusal is a result, not an error. */
KGEN_API kgen_status kgen_probe_pair(kgen_device device, const char* target, int ptx_major, int ptx_minor,
                                     kgen_probe_attempt* attempt);

/* ---- Streams, events and graphs ---- */

/* It does not wait for the default stream. */
KGEN_API kgen_status kgen_stream_create(kgen_device device, kgen_stream* stream);
/* Its CUstream. */
KGEN_API kgen_status kgen_stream_native(kgen_stream stream, void** native);
KGEN_API kgen_status kgen_stream_synchronize(kgen_device device, kgen_stream stream);
/* A new stream whose work follows what `parent` holds now. Under capture it must be joined. */
KGEN_API kgen_status kgen_stream_fork(kgen_device device, kgen_stream parent, kgen_stream* child);
/* Later work on `parent` follows what `child` holds now. */
KGEN_API kgen_status kgen_stream_join(kgen_device device, kgen_stream parent, kgen_stream child);
KGEN_API kgen_status kgen_stream_wait(kgen_stream stream, kgen_event event);

KGEN_API kgen_status kgen_event_create(kgen_device device, kgen_event* event);
KGEN_API kgen_status kgen_event_record(kgen_event event, kgen_stream stream);
KGEN_API kgen_status kgen_event_query(kgen_event event, int* done);
KGEN_API kgen_status kgen_event_synchronize(kgen_event event);
/* Waits for both. */
KGEN_API kgen_status kgen_event_elapsed(kgen_event start, kgen_event end, int64_t* nanoseconds);

/* Captures a stream from kgen_stream_create. The same thread must end it. Other threads are not disturbed. */
KGEN_API kgen_status kgen_capture_begin(kgen_stream stream);
/* Always ends the capture. If a call on the stream failed meanwhile, it gives that first error and no graph. */
KGEN_API kgen_status kgen_capture_end(kgen_stream stream, kgen_graph* graph);
KGEN_API kgen_status kgen_graph_launch(kgen_graph graph, kgen_stream stream);

/* ---- Buffers ---- */

/* From the device's pool. Once released, its memory is reused only after the work then on kgen's streams and the
 * default stream; wait for your own streams, and release graphs that use it, first. */
KGEN_API kgen_status kgen_buffer_allocate(kgen_device device, uint64_t bytes, kgen_buffer* buffer);
/* Your own memory, which stays yours. */
KGEN_API kgen_status kgen_buffer_wrap(kgen_device device, void* pointer, uint64_t bytes, kgen_buffer* buffer);
/* Either result may be NULL. */
KGEN_API kgen_status kgen_buffer_describe(kgen_buffer buffer, void** pointer, uint64_t* bytes);
/* Goes through pinned staging: `from` may be reused on return. Not under capture. */
KGEN_API kgen_status kgen_buffer_write(kgen_buffer buffer, uint64_t offset, const void* from, uint64_t bytes,
                                       kgen_stream stream);
/* Returns with the data. Not under capture. */
KGEN_API kgen_status kgen_buffer_read(kgen_buffer buffer, uint64_t offset, void* to, uint64_t bytes,
                                      kgen_stream stream);
KGEN_API kgen_status kgen_buffer_fill(kgen_buffer buffer, uint64_t offset, uint8_t value, uint64_t bytes,
                                      kgen_stream stream);
KGEN_API kgen_status kgen_buffer_copy(kgen_buffer to, uint64_t to_offset, kgen_buffer from, uint64_t from_offset,
                                      uint64_t bytes, kgen_stream stream);

/* ---- Bundles ---- */

typedef enum kgen_role { KGEN_INPUT, KGEN_CONST, KGEN_INOUT, KGEN_OUTPUT } kgen_role;

#define KGEN_MAX_RANK 8
#define KGEN_SCALAR (-1)   /* As a rank: passed by value. */
#define KGEN_UNSHAPED (-2) /* As a parameter's rank: a CUDA kernel's pointer. */

/* Strings live as long as the bundle. */
typedef struct kgen_kernel_info {
  const char* name;
  const char* signature;
  int parameter_count;
  int dim_count;
} kgen_kernel_info;

typedef struct kgen_parameter_info {
  const char* name;
  kgen_type type;
  kgen_role role;
  int rank;
  int strided;
} kgen_parameter_info;

/* None of these starts the driver. The bytes are copied. */
KGEN_API kgen_status kgen_bundle_open(const char* path, kgen_bundle* bundle);
KGEN_API kgen_status kgen_bundle_from_memory(const void* bytes, size_t size, kgen_bundle* bundle);
KGEN_API kgen_status kgen_bundle_kernel_count(kgen_bundle bundle, int* count);
KGEN_API kgen_status kgen_bundle_kernel(kgen_bundle bundle, int kernel, kgen_kernel_info* info);
KGEN_API kgen_status kgen_bundle_parameter(kgen_bundle bundle, int kernel, int parameter, kgen_parameter_info* info);
KGEN_API kgen_status kgen_bundle_dim(kgen_bundle bundle, int kernel, int dim, const char** name);
/* The plan that `kgen model` stores with a model's kernels, as JSON. Empty if the bundle has none. */
KGEN_API kgen_status kgen_bundle_model_plan(kgen_bundle bundle, const char** json);

/* ---- Launching ---- */

typedef union kgen_value {
  uint64_t u64; /* Types of fewer than 32 bits go here, as their bits. */
  int64_t i64;
  uint32_t u32;
  int32_t i32;
  float f32;
  double f64;
  const void* pointer;
} kgen_value;

typedef struct kgen_argument {
  kgen_type type;
  int rank;                       /* Or KGEN_SCALAR. */
  int64_t shape[KGEN_MAX_RANK];   /* In elements, for block types too. */
  int64_t strides[KGEN_MAX_RANK]; /* In elements. All zero means dense. */
  kgen_buffer buffer;             /* If set, the tensor is checked to lie within it. */
  kgen_value value;               /* A scalar; a byte offset into `buffer` as u64; else a device pointer. */
} kgen_argument;

/* All zero is the default. */
typedef struct kgen_launch_options {
  void* workspace; /* NULL is the runtime's own for this stream, which is allocated when first needed. */
  uint64_t workspace_bytes;
  const int64_t* dims; /* One for each named dimension, -1 to take it from the shapes. NULL takes all from them. */
  kgen_event wait;     /* The launch follows this event. */
  kgen_event signal;   /* Recorded after the launch. */
} kgen_launch_options;

#define KGEN_STAMP_BYTES 16392

/* None of this changes a result. All zero is the default. */
typedef struct kgen_launch_hints {
  /* The weights that the stream's next call reads first, in device memory. This call may fetch some into L2. */
  const void* next;
  uint64_t next_bytes;
  /* If those are a stack of so many experts, of which the next call reads the ones that this call chooses. Else 0. */
  uint32_t next_experts;
  /* For a kernel that was compiled with --phases: it is called before each launch, with the function's name, and gives
   * KGEN_STAMP_BYTES of device memory for that launch's timestamps, aligned to 8, or NULL. */
  void* (*stamps)(void* user, const char* function);
  void* user;
} kgen_launch_hints;

/* Picks the best image that the card and the driver take, and loads it. The bundle remembers the result. */
KGEN_API kgen_status kgen_kernel_load(kgen_bundle bundle, kgen_device device, const char* name, kgen_kernel* kernel);
/* Such as "sm_90a cubin". Lives as long as the kernel. */
KGEN_API kgen_status kgen_kernel_image(kgen_kernel kernel, const char** description);
KGEN_API kgen_status kgen_kernel_workspace_bytes(kgen_kernel kernel, const int64_t* dims, uint64_t* bytes);
/* Sets the -1s of `dims` from the first `count` arguments, then gives the rest their types and shapes. */
KGEN_API kgen_status kgen_kernel_infer(kgen_kernel kernel, kgen_argument* arguments, int count, int64_t* dims);

/* Checks the arguments' count, types, shapes, bounds, alignment and overlaps, then only enqueues. `options` may be
 * NULL. */
KGEN_API kgen_status kgen_launch(kgen_kernel kernel, kgen_stream stream, const kgen_argument* arguments, int count,
                                 const kgen_launch_options* options);
/* The same with hints, which may be NULL too. */
KGEN_API kgen_status kgen_launch_with_hints(kgen_kernel kernel, kgen_stream stream, const kgen_argument* arguments,
                                            int count, const kgen_launch_options* options,
                                            const kgen_launch_hints* hints);
/* kgen_launch, loading the kernel at its first use. */
KGEN_API kgen_status kgen_launch_by_name(kgen_bundle bundle, kgen_device device, const char* name, kgen_stream stream,
                                         const kgen_argument* arguments, int count, const kgen_launch_options* options);

/* Puts a const parameter's tensor on the device, in the layout that the kernel reads fastest. `tensor` describes dense
 * bytes: in its buffer if it has one, else in host memory at its pointer. The result is a read-only buffer that
 * launches check against that type and shape. */
KGEN_API kgen_status kgen_prepare(kgen_kernel kernel, int parameter, const kgen_argument* tensor, kgen_stream stream,
                                  kgen_buffer* prepared);

/* ---- Foreign PTX and cubins ---- */

KGEN_API kgen_status kgen_module_load(kgen_device device, const void* image, size_t size, kgen_module* module);
/* A tensor argument passes its address. Counts and sizes are checked for PTX, and from CUDA 12.4 for cubins. */
KGEN_API kgen_status kgen_module_launch(kgen_module module, const char* function, kgen_stream stream,
                                        const uint32_t grid[3], const uint32_t block[3], uint32_t shared_bytes,
                                        const kgen_argument* arguments, int count);

/* ---- For generated libraries, which know their bundle by its address ---- */

KGEN_API kgen_status kgen_library_load(const void* bundle, size_t size, kgen_device device);
KGEN_API kgen_status kgen_library_unload(const void* bundle);
/* The largest over the loaded devices; 0 if none is loaded or a dimension is out of range. */
KGEN_API size_t kgen_library_workspace_bytes(const void* bundle, int kernel, const kgen_value* dims);
/* `values` are the dimensions, then each parameter followed by its strides. */
KGEN_API kgen_status kgen_library_call(const void* bundle, int kernel, kgen_stream stream, void* workspace,
                                       const kgen_value* values);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*, performance-enum-size, readability-identifier-naming) */

#endif
