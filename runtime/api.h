// What the C API's functions share: no exception leaves them.
#pragma once

#include "runtime/stream.h"

namespace kgen::rt {

/// Turns the exception in flight into a status, and keeps its text for kgen_last_error.
kgen_status report_failure() noexcept;

template <class Body>
kgen_status guarded(Body body) noexcept {
  try {
    body();
    return KGEN_OK;
  } catch (...) {
    return report_failure();
  }
}

/// For a call that needs the driver.
template <class Body>
kgen_status with_driver(Body body) noexcept {
  return guarded([&] {
    refuse_forked_child();
    body();
  });
}

/// For a call that enqueues. Under capture, a failure is kept for kgen_capture_end too.
template <class Body>
kgen_status on_stream(kgen_stream stream, Body body) noexcept {
  return with_driver([&] {
    const StreamRef ref(stream);
    try {
      body(ref);
    } catch (const Error& error) {
      ref.note_error(error);
      throw;
    }
  });
}

/// A pointer that the caller must give.
template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) refuse("the argument '{}' is null. Pass a valid pointer", name);
  return pointer;
}

template <class Handle>
void hand_out(Handle* handle, std::shared_ptr<Object> object) {
  *required(handle, "handle") = nullptr;
  *handle = static_cast<Handle>(new_handle(std::move(object)));
}

template <class T>
std::span<T> list_of(T* items, int count) {
  if (count < 0) refuse("the count of arguments is {}. Pass their number", count);
  return count == 0 ? std::span<T>() : std::span(required(items, "arguments"), count);
}

}  // namespace kgen::rt
