// The C API: errors and devices.
#include "formats/types.h"
#include "runtime/api.h"

using namespace kgen;
using namespace kgen::rt;

namespace {

static_assert(KGEN_INTERNAL_ERROR == static_cast<int>(Fault::kInternal));

thread_local std::string last_error;

}  // namespace

kgen_status kgen::rt::report_failure() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      last_error = error.what();
      return static_cast<kgen_status>(error.fault());
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      last_error = error.what();
      return KGEN_INTERNAL_ERROR;
    }
  } catch (...) {
    last_error = "no host memory";  // Short enough to need none.
    return KGEN_OUT_OF_MEMORY;
  }
}

const char* kgen_last_error() { return last_error.c_str(); }

const char* kgen_status_name(kgen_status status) {
  constexpr std::array kNames = {"ok",
                                 "runtime unavailable",
                                 "invalid artifact",
                                 "unsupported target",
                                 "invalid argument",
                                 "out of memory",
                                 "launch failed",
                                 "device lost",
                                 "internal error"};
  return static_cast<size_t>(status) < kNames.size() ? kNames[status] : "unknown status";
}

const char* kgen_version() { return KGEN_VERSION_TEXT; }

kgen_status kgen_release(void* handle) {
  return guarded([&] {
    if (handle) release_handle(handle);
  });
}

kgen_status kgen_type_describe(kgen_type type, const char** name, int* block, int* bytes) {
  return guarded([&] {
    if (static_cast<size_t>(type) >= all_types().size()) refuse("{} is not a kgen_type", static_cast<int>(type));
    const TypeInfo& row = all_types()[type];
    if (name) *name = row.name.data();  // NOLINT(bugprone-suspicious-stringview-data-usage): a literal.
    if (block) *block = row.block;
    if (bytes) *bytes = row.bytes;
  });
}

int kgen_driver_installed() {
  bool installed = true;
  guarded([&] { installed = Driver::installed(); });
  return installed ? 1 : 0;
}

int kgen_is_available() {
  return with_driver([] { const Scope scope(*Device::of(nullptr)); }) == KGEN_OK ? 1 : 0;
}

kgen_status kgen_device_count(int* count) {
  return with_driver([&] {
    *required(count, "count") = 0;
    const std::shared_ptr<Device> device = Device::of(nullptr);
    device->check(device->driver.device_count(count), "counting the cards", Fault::kRuntimeUnavailable);
  });
}

kgen_status kgen_device_open(const char* name, kgen_device* device) {
  return with_driver([&] { hand_out(device, Device::open(name ? name : "")); });
}

kgen_status kgen_device_describe(kgen_device device, kgen_device_info* info) {
  return with_driver([&] { *required(info, "info") = Device::of(device)->info(); });
}

kgen_status kgen_device_memory(kgen_device device, uint64_t* free_bytes, uint64_t* total_bytes) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    const auto [free, total] = d->memory();
    if (free_bytes) *free_bytes = free;
    if (total_bytes) *total_bytes = total;
  });
}

kgen_status kgen_device_synchronize(kgen_device device) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    d->synchronize();
  });
}

kgen_status kgen_device_trim(kgen_device device) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    d->pool.trim();
    d->staging.trim();
  });
}
