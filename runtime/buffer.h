// A range of device memory.
#pragma once

#include "runtime/device.h"

namespace kgen::rt {

class Buffer : public Object {
 public:
  static constexpr const char* kKind = "buffer";

  /// From the pool.
  Buffer(std::shared_ptr<Device> owner, uint64_t size)
      : device(std::move(owner)), bytes(size), block_(device->pool.take(size)) {}
  /// The caller's own.
  Buffer(std::shared_ptr<Device> owner, uint64_t size, cu::Pointer address)
      : device(std::move(owner)), bytes(size), block_{address, 0} {}
  ~Buffer() override {
    if (block_.bytes != 0) device->recycle(block_);
  }

  /// The address of a range, which must lie within the buffer. `what` names the range in a message.
  cu::Pointer range(uint64_t offset, uint64_t count, std::string_view what) const {
    if (offset > bytes || count > bytes - offset)
      refuse("{} needs {} bytes from offset {}, but its buffer has {}. Use a larger buffer or a smaller range", what,
             count, offset, bytes);
    return block_.address + offset;
  }
  cu::Pointer writable_range(uint64_t offset, uint64_t count, std::string_view what) const {
    if (prepared_as)
      refuse("{} would write a prepared buffer, which is read-only. Prepare the new contents instead", what);
    return range(offset, count, what);
  }

  const std::shared_ptr<Device> device;
  const uint64_t bytes;
  std::optional<kgen_argument> prepared_as;

 private:
  MemoryPool::Block block_;
};

}  // namespace kgen::rt
