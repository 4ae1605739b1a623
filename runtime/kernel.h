// A bundle's kernels, loaded on a device.
#pragma once

#include "formats/bundle.h"
#include "runtime/module.h"
#include "runtime/stream.h"

namespace kgen::rt {

/// The image that a card and its driver took.
struct LoadedImage {
  const Image* image = nullptr;
  std::string description;
  std::shared_ptr<Module> module;
  std::vector<const Module::Function*> functions;  ///< For each entry point.
};

/// Tries a cubin that fits the card, PTX for its own target, then PTX for older ones. If none loads, the error lists
/// every image with the reason, and the command that builds one that works.
LoadedImage load_best_image(const std::shared_ptr<Device>& device, const BundleData& bundle,
                            const BundledKernel& kernel);

class Kernel : public Object {
 public:
  static constexpr const char* kKind = "kernel";
  Kernel(const std::shared_ptr<Device>& owner, std::shared_ptr<const BundleData> bundle, size_t index);

  /// An array for one call, laid out as `Slots` says, with the card's values filled in. It is this thread's own, and
  /// serves until the thread's next call.
  std::span<int64_t> call_slots() const;
  std::span<int64_t> dims_in(std::span<int64_t> slots) const {
    return slots.subspan(Slots::kFirstDim, signature.symbols.size());
  }
  /// The parameter's slot, which its strides follow.
  size_t slot_of(size_t parameter) const { return parameter_slots_[parameter]; }

  uint64_t workspace_bytes(std::span<int64_t> slots) const;
  /// The bytes from a tensor's first element to the end of its last.
  int64_t extent_of(size_t parameter, std::span<int64_t> slots) const;

  /// Checks the rules of a call. `workspace_size` is that of the workspace in the slots, where there is one.
  void check_call(std::span<int64_t> slots, uint64_t workspace_size) const;
  void enqueue(std::span<int64_t> slots, const StreamRef& stream, const kgen_launch_hints& hints = {}) const;

  const std::shared_ptr<Device> device;
  const std::shared_ptr<const BundleData> bundle;
  const Signature& signature;
  const LoadedImage loaded;

 private:
  void check_overlaps(std::span<int64_t> slots, std::span<const int64_t> extents) const;

  std::vector<size_t> parameter_slots_;
  size_t slot_count_;
};

class Bundle : public Object {
 public:
  static constexpr const char* kKind = "bundle";
  Bundle(std::string_view bytes, const std::string& name);

  const BundledKernel& at(int index) const;
  size_t index_of(std::string_view name) const;
  /// Loads it at its first use on the device.
  std::shared_ptr<Kernel> kernel(const std::shared_ptr<Device>& device, size_t index);

  const std::shared_ptr<const BundleData> data;
  std::vector<std::string> signature_texts;

 private:
  std::mutex mutex_;
  std::map<std::pair<const Device*, size_t>, std::shared_ptr<Kernel>> loaded_;
};

}  // namespace kgen::rt
