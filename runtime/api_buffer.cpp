// The C API: buffers.
#include "runtime/api.h"
#include "runtime/buffer.h"

using namespace kgen;
using namespace kgen::rt;

namespace {

template <class Body>
kgen_status on_buffer(kgen_buffer buffer, kgen_stream stream, Body body) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<Buffer> b = resolve<Buffer>(buffer);
    const Scope scope(*b->device);
    s.on(*b->device);
    body(*b, *b->device, s);
  });
}

}  // namespace

kgen_status kgen_buffer_allocate(kgen_device device, uint64_t bytes, kgen_buffer* buffer) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    hand_out(buffer, std::make_shared<Buffer>(d, bytes));
  });
}

kgen_status kgen_buffer_wrap(kgen_device device, void* pointer, uint64_t bytes, kgen_buffer* buffer) {
  return with_driver([&] {
    if (bytes > 0) required(pointer, "pointer");
    hand_out(buffer, std::make_shared<Buffer>(Device::of(device), bytes, reinterpret_cast<uintptr_t>(pointer)));
  });
}

kgen_status kgen_buffer_describe(kgen_buffer buffer, void** pointer, uint64_t* bytes) {
  return guarded([&] {
    const std::shared_ptr<Buffer> b = resolve<Buffer>(buffer);
    if (pointer) *pointer = reinterpret_cast<void*>(b->range(0, 0, ""));  // NOLINT(performance-no-int-to-ptr)
    if (bytes) *bytes = b->bytes;
  });
}

kgen_status kgen_buffer_write(kgen_buffer buffer, uint64_t offset, const void* from, uint64_t bytes,
                              kgen_stream stream) {
  return on_buffer(buffer, stream, [&](const Buffer& b, Device& d, const StreamRef& s) {
    const cu::Pointer to = b.writable_range(offset, bytes, "the write");
    s.expect_no_capture(d, "a write from host memory");
    if (bytes > 0) d.staging.write(to, static_cast<const char*>(required(from, "from")), bytes, s.native);
  });
}

kgen_status kgen_buffer_read(kgen_buffer buffer, uint64_t offset, void* to, uint64_t bytes, kgen_stream stream) {
  return on_buffer(buffer, stream, [&](const Buffer& b, Device& d, const StreamRef& s) {
    const cu::Pointer from = b.range(offset, bytes, "the read");
    s.expect_no_capture(d, "a read into host memory");
    if (bytes > 0) d.staging.read(static_cast<char*>(required(to, "to")), from, bytes, s.native);
  });
}

kgen_status kgen_buffer_fill(kgen_buffer buffer, uint64_t offset, uint8_t value, uint64_t bytes, kgen_stream stream) {
  return on_buffer(buffer, stream, [&](const Buffer& b, Device& d, const StreamRef& s) {
    const cu::Pointer to = b.writable_range(offset, bytes, "the fill");
    if (bytes > 0) d.check(d.driver.fill(to, value, bytes, s.native), "filling a buffer");
  });
}

kgen_status kgen_buffer_copy(kgen_buffer to, uint64_t to_offset, kgen_buffer from, uint64_t from_offset, uint64_t bytes,
                             kgen_stream stream) {
  return on_buffer(to, stream, [&](const Buffer& b, Device& d, const StreamRef& s) {
    const std::shared_ptr<Buffer> source = resolve<Buffer>(from);
    d.expect_same(*source->device, "the copy's source");
    const cu::Pointer destination = b.writable_range(to_offset, bytes, "the copy's destination");
    const cu::Pointer origin = source->range(from_offset, bytes, "the copy's source");
    if (destination - origin < bytes || origin - destination < bytes)
      refuse("the copy's two ranges overlap. Copy through a third buffer");
    if (bytes > 0) d.check(d.driver.copy(destination, origin, bytes, s.native), "copying between buffers");
  });
}
