// The kgen runtime for C++17: the objects of kgen.h, released when they go out of scope. Failures throw
// kgen::Exception.
#pragma once

#include <kgen.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kgen {

class Exception : public std::runtime_error {
 public:
  Exception(kgen_status status, const char* message) : std::runtime_error(message), status_(status) {}
  kgen_status status() const { return status_; }

 private:
  kgen_status status_;
};

inline void check(kgen_status status) {
  if (status != KGEN_OK) throw Exception(status, kgen_last_error());
}

/// Owns a handle, and converts to it for the C API.
template <class Handle>
class Owner {
 public:
  Owner() = default;
  Owner(Owner&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Owner& operator=(Owner&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owner() { kgen_release(handle_); }

  operator Handle() const { return handle_; }  // NOLINT(google-explicit-constructor)

 protected:
  Handle handle_ = nullptr;
};

class Device : public Owner<kgen_device> {
 public:
  explicit Device(const char* name = nullptr) { check(kgen_device_open(name, &handle_)); }

  kgen_device_info info() const {
    kgen_device_info result;
    check(kgen_device_describe(handle_, &result));
    return result;
  }
  uint64_t free_bytes() const {
    uint64_t bytes = 0;
    check(kgen_device_memory(handle_, &bytes, nullptr));
    return bytes;
  }
  void synchronize() const { check(kgen_device_synchronize(handle_)); }
};

class Event : public Owner<kgen_event> {
 public:
  explicit Event(kgen_device device) { check(kgen_event_create(device, &handle_)); }

  void record(kgen_stream stream) const { check(kgen_event_record(handle_, stream)); }
  bool done() const {
    int result = 0;
    check(kgen_event_query(handle_, &result));
    return result != 0;
  }
  void synchronize() const { check(kgen_event_synchronize(handle_)); }
  int64_t nanoseconds_since(const Event& start) const {
    int64_t result = 0;
    check(kgen_event_elapsed(start, handle_, &result));
    return result;
  }
};

class Stream : public Owner<kgen_stream> {
 public:
  explicit Stream(kgen_device device) { check(kgen_stream_create(device, &handle_)); }

  void synchronize() const { check(kgen_stream_synchronize(nullptr, handle_)); }
  void wait(const Event& event) const { check(kgen_stream_wait(handle_, event)); }
  Stream fork() const {
    Stream child;
    check(kgen_stream_fork(nullptr, handle_, &child.handle_));
    return child;
  }
  void join(const Stream& child) const { check(kgen_stream_join(nullptr, handle_, child)); }

 private:
  Stream() = default;
};

class Graph : public Owner<kgen_graph> {
 public:
  /// Captures what `enqueue` puts on the stream. The capture ends whatever happens.
  template <class Enqueue>
  Graph(const Stream& stream, Enqueue&& enqueue) {
    check(kgen_capture_begin(stream));
    try {
      enqueue();
    } catch (...) {
      kgen_capture_end(stream, &handle_);
      throw;
    }
    check(kgen_capture_end(stream, &handle_));
  }

  void launch(kgen_stream stream) const { check(kgen_graph_launch(handle_, stream)); }
};

class Buffer : public Owner<kgen_buffer> {
 public:
  Buffer() = default;
  Buffer(kgen_device device, uint64_t bytes) { check(kgen_buffer_allocate(device, bytes, &handle_)); }
  /// Takes over a handle.
  explicit Buffer(kgen_buffer handle) { handle_ = handle; }

  template <class T = void>
  T* pointer() const {
    void* result = nullptr;
    check(kgen_buffer_describe(handle_, &result, nullptr));
    return static_cast<T*>(result);
  }
  uint64_t size() const {
    uint64_t bytes = 0;
    check(kgen_buffer_describe(handle_, nullptr, &bytes));
    return bytes;
  }
  void write(const void* from, uint64_t bytes, kgen_stream stream = nullptr, uint64_t offset = 0) const {
    check(kgen_buffer_write(handle_, offset, from, bytes, stream));
  }
  void read(void* to, uint64_t bytes, kgen_stream stream = nullptr, uint64_t offset = 0) const {
    check(kgen_buffer_read(handle_, offset, to, bytes, stream));
  }
  void fill(uint8_t value, kgen_stream stream = nullptr) const {
    check(kgen_buffer_fill(handle_, 0, value, size(), stream));
  }
  void copy_from(const Buffer& other, kgen_stream stream = nullptr) const {
    check(kgen_buffer_copy(handle_, 0, other, 0, other.size(), stream));
  }
};

/// A dense tensor in a buffer.
template <class Shape = std::initializer_list<int64_t>>
kgen_argument tensor(kgen_buffer buffer, kgen_type type, const Shape& shape, uint64_t offset = 0) {
  kgen_argument argument{};
  argument.type = type;
  argument.rank = static_cast<int>(shape.size());
  std::copy_n(shape.begin(), std::min(argument.rank, KGEN_MAX_RANK), argument.shape);
  argument.buffer = buffer;
  argument.value.u64 = offset;
  return argument;
}

inline kgen_argument scalar(kgen_type type, kgen_value value) { return {type, KGEN_SCALAR, {}, {}, nullptr, value}; }
#define KGEN_DEFINE_SCALAR(Type, name, member) \
  inline kgen_argument scalar(Type number) {   \
    kgen_value value{};                        \
    value.member = number;                     \
    return scalar(name, value);                \
  }
KGEN_DEFINE_SCALAR(int32_t, KGEN_I32, i32)
KGEN_DEFINE_SCALAR(uint32_t, KGEN_U32, u32)
KGEN_DEFINE_SCALAR(int64_t, KGEN_I64, i64)
KGEN_DEFINE_SCALAR(uint64_t, KGEN_U64, u64)
KGEN_DEFINE_SCALAR(float, KGEN_F32, f32)
KGEN_DEFINE_SCALAR(double, KGEN_F64, f64)
#undef KGEN_DEFINE_SCALAR

class Bundle : public Owner<kgen_bundle> {
 public:
  explicit Bundle(const std::string& path) { check(kgen_bundle_open(path.c_str(), &handle_)); }
  Bundle(const void* bytes, size_t size) { check(kgen_bundle_from_memory(bytes, size, &handle_)); }
};

class Kernel : public Owner<kgen_kernel> {
 public:
  Kernel(const Bundle& bundle, kgen_device device, const std::string& name) {
    check(kgen_kernel_load(bundle, device, name.c_str(), &handle_));
  }

  std::string image() const {
    const char* description = nullptr;
    check(kgen_kernel_image(handle_, &description));
    return description;
  }
  uint64_t workspace_bytes(const std::vector<int64_t>& dims) const {
    uint64_t bytes = 0;
    check(kgen_kernel_workspace_bytes(handle_, dims.data(), &bytes));
    return bytes;
  }
  Buffer prepare(int parameter, const kgen_argument& source, kgen_stream stream = nullptr) const {
    kgen_buffer prepared = nullptr;
    check(kgen_prepare(handle_, parameter, &source, stream, &prepared));
    return Buffer(prepared);
  }
  template <class Arguments = std::initializer_list<kgen_argument>>
  void launch(kgen_stream stream, const Arguments& arguments, const kgen_launch_options& options = {},
              const kgen_launch_hints& hints = {}) const {
    check(kgen_launch_with_hints(handle_, stream, std::data(arguments), static_cast<int>(arguments.size()), &options,
                                 &hints));
  }
};

/// Foreign PTX or a foreign cubin.
class Module : public Owner<kgen_module> {
 public:
  struct Size {
    uint32_t x = 1, y = 1, z = 1;
  };

  Module(kgen_device device, std::string_view image) {
    check(kgen_module_load(device, image.data(), image.size(), &handle_));
  }

  void launch(const char* function, kgen_stream stream, Size grid, Size block,
              std::initializer_list<kgen_argument> arguments, uint32_t shared_bytes = 0) const {
    const uint32_t sizes[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z};  // NOLINT(*-avoid-c-arrays)
    check(kgen_module_launch(handle_, function, stream, sizes, sizes + 3, shared_bytes, arguments.begin(),
                             static_cast<int>(arguments.size())));
  }
};

}  // namespace kgen
