#include "runtime/handles.h"

#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace kgen::rt {
namespace {

static_assert(sizeof(void*) == 8, "CUDA is 64-bit only");

/// Addresses in user space have these bits clear, apart from a tag in the top byte on Arm.
constexpr uintptr_t kMark = uintptr_t{0x6be7} << 48;
constexpr uintptr_t kMarkMask = uintptr_t{0xffff} << 48;

/// Numbers are never reused, so a stale handle stays stale.
struct Table {
  std::shared_mutex mutex;
  std::unordered_map<const void*, std::shared_ptr<Object>> objects;
  uintptr_t last = kMark;
};

/// Never destroyed: at exit the driver may be gone before us.
Table& table() {
  static auto* const kTable = new Table;
  return *kTable;
}

}  // namespace

void* new_handle(std::shared_ptr<Object> object) {
  const std::unique_lock lock(table().mutex);
  void* handle = reinterpret_cast<void*>(++table().last);  // NOLINT(performance-no-int-to-ptr)
  table().objects.emplace(handle, std::move(object));
  return handle;
}

void release_handle(const void* handle) {
  std::shared_ptr<Object> last;  // Outlives the lock, since destroying it may wait for the device.
  const std::unique_lock lock(table().mutex);
  auto entry = table().objects.extract(handle);
  if (!entry)
    refuse("this handle {}. Release each handle once",
           is_handle(handle) ? "is stale: it was already released" : "is not one of kgen's");
  last = std::move(entry.mapped());
}

bool is_handle(const void* value) { return (reinterpret_cast<uintptr_t>(value) & kMarkMask) == kMark; }

std::shared_ptr<Object> find_object(const void* handle) {
  const std::shared_lock lock(table().mutex);
  const auto entry = table().objects.find(handle);
  return entry == table().objects.end() ? nullptr : entry->second;
}

}  // namespace kgen::rt
