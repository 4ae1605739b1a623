// Streams, events and graphs.
#pragma once

#include <optional>

#include "runtime/device.h"

namespace kgen::rt {

class Event : public Object {
 public:
  static constexpr const char* kKind = "event";
  explicit Event(std::shared_ptr<Device> owner) : device(std::move(owner)), native(*device, true) {}

  const std::shared_ptr<Device> device;
  const NativeEvent native;
};

class Graph : public Object {
 public:
  static constexpr const char* kKind = "graph";
  explicit Graph(std::shared_ptr<Device> owner) : device(std::move(owner)) {}
  ~Graph() override;

  const std::shared_ptr<Device> device;
  cu::GraphExec native = nullptr;
  std::set<std::shared_ptr<Object>> needs;  ///< The modules of its launches.
};

/// What a capture has gathered. Streams forked under it share it.
struct Capture {
  std::thread::id thread = std::this_thread::get_id();
  std::atomic<bool> ended = false;
  std::mutex mutex;
  std::optional<Error> first_error;
  std::set<std::shared_ptr<Object>> needs;
};

class Stream : public Object {
 public:
  static constexpr const char* kKind = "stream";
  explicit Stream(std::shared_ptr<Device> owner);
  ~Stream() override;

  void begin_capture();
  std::shared_ptr<Graph> end_capture();
  /// Null outside a capture.
  std::shared_ptr<Capture> capture() const;
  void share_capture(std::shared_ptr<Capture> capture);

  const std::shared_ptr<Device> device;
  cu::Stream native = nullptr;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Capture> capture_;
  bool origin_ = false;
};

/// A stream as the API takes it: one of ours, or the caller's own.
class StreamRef {
 public:
  explicit StreamRef(kgen_stream stream)
      : own(is_handle(stream) ? resolve<Stream>(stream) : nullptr),
        native(own ? own->native : static_cast<cu::Stream>(stream)) {}

  /// The device of one of our streams, else the one given.
  std::shared_ptr<Device> device_or(kgen_device device) const {
    return own && !device ? own->device : Device::of(device);
  }
  /// Checks that it can be used on the device.
  cu::Stream on(Device& device) const;
  /// Refuses `what` under capture.
  void expect_no_capture(const Device& device, std::string_view what) const;
  /// Keeps a module for the graph that is being captured, if any.
  void note_use(const std::shared_ptr<Object>& module) const;
  void note_error(const Error& error) const;

  const std::shared_ptr<Stream> own;
  const cu::Stream native;  // NOLINT(misc-misplaced-const)
};

/// Later work on `waiter` follows what `source` holds now.
void order_streams(Device& device, const StreamRef& source, cu::Stream waiter);

}  // namespace kgen::rt
