// A card and all that the runtime keeps for it. Every handle to one card shares one Device.
#pragma once

#include <set>
#include <thread>

#include "runtime/handles.h"
#include "runtime/pools.h"

namespace kgen::rt {

class Module;

class Device : public Object, public Context {
 public:
  static constexpr const char* kKind = "device";

  /// "cuda", "cuda:N" or "sim[:options]"; empty for the default.
  static std::shared_ptr<Device> open(std::string name);
  /// Null is the default device.
  static std::shared_ptr<Device> of(kgen_device handle);

  Device(const Driver& driver, int ordinal) : Context(driver, ordinal), pool(*this), staging(*this) {}
  ~Device() override;

  /// Fails unless `other`, the device of `what`, is this one.
  void expect_same(const Device& other, std::string_view what) const;
  void synchronize();
  /// Returns a block to the pool, to be reused after the work that is now on the streams that we know.
  void recycle(const MemoryPool::Block& block) noexcept;
  /// Unloads a module now, or once none of the runtime's streams is being captured. The driver does not promise that a
  /// capture survives an unloading, and under compute-sanitizer it does not.
  void unload(cu::Module module) noexcept;
  /// For the end of a capture.
  void unload_waiting_modules() noexcept;
  /// The stream's own workspace. One that a graph may refer to is kept until the device is closed.
  cu::Pointer workspace(cu::Stream stream, uint64_t bytes);
  bool is_capturing(cu::Stream stream) const;
  /// For a stream that is about to be destroyed.
  void forget_stream(cu::Stream stream);

  MemoryPool pool;
  Staging staging;

  /// Guards the members below, and is held while a capture begins.
  std::mutex mutex;
  std::set<cu::Stream> streams;  ///< Those that the runtime made.
  std::atomic<bool> default_stream_used = false;

  /// The module cache, by the digest of an image.
  std::mutex module_mutex;
  std::map<std::string, std::weak_ptr<Module>> modules;
  std::map<std::string, std::pair<cu::Result, std::string>> failed_images;

 private:
  std::vector<cu::Stream> idle_streams();
  bool has_capture() const;

  /// CUDA's per-thread stream has one handle in all threads, so its key includes the thread.
  using StreamKey = std::pair<cu::Stream, std::thread::id>;
  struct Workspace {
    MemoryPool::Block block;
    bool captured = false;
  };
  void retire(const Workspace& workspace, cu::Stream stream);

  std::map<StreamKey, Workspace> workspaces_;
  std::vector<MemoryPool::Block> kept_;
  std::vector<cu::Module> waiting_modules_;
};

}  // namespace kgen::rt
