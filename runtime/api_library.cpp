// The C API that generated libraries call. A library is known by the address of its embedded bundle.
#include <shared_mutex>

#include "runtime/api.h"
#include "runtime/kernel.h"

using namespace kgen;
using namespace kgen::rt;

namespace {

/// Every kernel of a bundle, for each device on which it is loaded.
using Library = std::vector<std::vector<std::shared_ptr<Kernel>>>;

struct Libraries {
  std::shared_mutex mutex;
  std::map<const void*, std::shared_ptr<const Library>> loaded;
};

Libraries& libraries() {
  static auto* const kLibraries = new Libraries;
  return *kLibraries;
}

std::shared_ptr<const Library> find_library(const void* bundle, int kernel) {
  const std::shared_lock lock(libraries().mutex);
  const auto found = libraries().loaded.find(bundle);
  if (found == libraries().loaded.end()) refuse("this kernel's library is not loaded. Call its _load function first");
  if (kernel < 0 || kernel >= std::ssize(found->second->front()))
    refuse("the library has no kernel {}. Build it and its header again", kernel);
  return found->second;
}

/// The device is that of the stream. CUDA's default stream belongs to the thread's current context, if there is one.
const Kernel& kernel_for(const Library& library, int index, const StreamRef& stream) {
  for (const std::vector<std::shared_ptr<Kernel>>& kernels : library) {
    const Device& device = *kernels[index]->device;
    if (stream.own && stream.own->device.get() != &device) continue;
    cu::Context context = nullptr;
    if (!stream.own && device.driver.stream_context(stream.native, &context) != cu::kSuccess) context = nullptr;
    if (context == device.native() || stream.own || (!context && library.size() == 1)) return *kernels[index];
  }
  refuse(
      "the library is not loaded on this stream's device, or the default stream leaves that open. Call its _load "
      "function "
      "for each device, and pass a stream of that device");
}

}  // namespace

kgen_status kgen_library_load(const void* bundle, size_t size, kgen_device device) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    Bundle opened({static_cast<const char*>(required(bundle, "bundle")), size}, "the embedded bundle");
    opened.at(0);
    std::vector<std::shared_ptr<Kernel>> kernels(opened.data->kernels.size());
    for (size_t i = 0; i < kernels.size(); i++) kernels[i] = opened.kernel(d, i);

    const std::unique_lock lock(libraries().mutex);
    std::shared_ptr<const Library>& current = libraries().loaded[bundle];
    Library extended = current ? *current : Library();
    if (std::ranges::none_of(extended, [&](const auto& others) { return others[0]->device == d; }))
      extended.push_back(kernels);
    current = std::make_shared<Library>(std::move(extended));
  });
}

kgen_status kgen_library_unload(const void* bundle) {
  return guarded([&] {
    const std::unique_lock lock(libraries().mutex);
    libraries().loaded.erase(bundle);
  });
}

size_t kgen_library_workspace_bytes(const void* bundle, int kernel, const kgen_value* dims) {
  size_t largest = 0;
  guarded([&] {
    const std::shared_ptr<const Library> library = find_library(bundle, kernel);
    for (const std::vector<std::shared_ptr<Kernel>>& kernels : *library) {
      const Kernel& k = *kernels[kernel];
      const std::span<int64_t> slots = k.call_slots();
      for (size_t i = 0; i < k.signature.symbols.size(); i++) k.dims_in(slots)[i] = dims[i].i64;
      k.signature.check_dims(k.dims_in(slots));
      largest = std::max<size_t>(largest, k.workspace_bytes(slots));
    }
  });
  return largest;
}

kgen_status kgen_library_call(const void* bundle, int kernel, kgen_stream stream, void* workspace,
                              const kgen_value* values) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<const Library> library = find_library(bundle, kernel);
    const Kernel& k = kernel_for(*library, kernel, s);
    const Scope scope(*k.device);
    const std::span<int64_t> slots = k.call_slots();
    slots[Slots::kWorkspace] = reinterpret_cast<intptr_t>(workspace);
    for (size_t i = Slots::kFirstDim; i < slots.size(); i++) slots[i] = values[i - Slots::kFirstDim].i64;
    k.check_call(slots, UINT64_MAX);
    k.enqueue(slots, s);
  });
}
