// The C API's handles: checked numbers that stand for shared objects.
#pragma once

#include <memory>

#include "runtime/driver.h"

namespace kgen::rt {

/// What a handle can stand for. Each kind has a `kKind` that names it in messages.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
};

void* new_handle(std::shared_ptr<Object> object);
void release_handle(const void* handle);
/// Whether it has the form of a handle, which no address has. It may still be stale.
bool is_handle(const void* value);
/// Null for a stale handle or any other value.
std::shared_ptr<Object> find_object(const void* handle);

template <class T>
std::shared_ptr<T> resolve(const void* handle) {
  std::shared_ptr<Object> object = find_object(handle);
  if (!object)
    refuse("the {} handle is {}. Pass a live one", T::kKind,
           !handle             ? "null"
           : is_handle(handle) ? "stale: it was released"
                               : "not one of kgen's");
  std::shared_ptr<T> typed = std::dynamic_pointer_cast<T>(std::move(object));
  if (!typed) refuse("this handle is not a {}. Check the order of the arguments", T::kKind);
  return typed;
}

}  // namespace kgen::rt
