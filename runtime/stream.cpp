#include "runtime/stream.h"

namespace kgen::rt {

Graph::~Graph() {
  if (native) device->clean_up([&] { device->driver.graph_exec_destroy(native); });
}

Stream::Stream(std::shared_ptr<Device> owner) : device(std::move(owner)) {
  device->check(device->driver.stream_create(&native, cu::kStreamNonBlocking), "creating a stream");
  const std::scoped_lock lock(device->mutex);
  device->streams.insert(native);
}

Stream::~Stream() {
  device->clean_up([&] {
    const Driver& driver = device->driver;
    cu::Graph abandoned = nullptr;
    if (origin_ && capture() && driver.capture_end(native, &abandoned) == cu::kSuccess) driver.graph_destroy(abandoned);
    try {
      // Buffers that are released later no longer wait for this stream.
      if (!device->is_capturing(native)) driver.stream_synchronize(native);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device has no work left.
    }
    try {
      device->forget_stream(native);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): its workspace is then freed with the device.
    }
    driver.stream_destroy(native);
  });
}

std::shared_ptr<Capture> Stream::capture() const {
  const std::scoped_lock lock(mutex_);
  return capture_ && !capture_->ended ? capture_ : nullptr;
}

void Stream::share_capture(std::shared_ptr<Capture> capture) {
  const std::scoped_lock lock(mutex_);
  capture_ = std::move(capture);
}

void Stream::begin_capture() {
  if (capture()) refuse("this stream is already being captured. End that capture first");
  const std::scoped_lock lock(device->mutex);
  device->check(device->driver.capture_begin(native, cu::kCaptureThreadLocal), "beginning a capture");
  share_capture(std::make_shared<Capture>());
  origin_ = true;
}

std::shared_ptr<Graph> Stream::end_capture() {
  const std::shared_ptr<Capture> ending = capture();
  if (!ending || !origin_) refuse("no capture was begun on this stream. Call kgen_capture_begin on it first");
  if (ending->thread != std::this_thread::get_id()) refuse("another thread began this capture. End it on that thread");
  ending->ended = true;
  origin_ = false;
  share_capture(nullptr);

  const Driver& driver = device->driver;
  auto graph = std::make_shared<Graph>(device);
  cu::Result result = cu::kSuccess;
  // Not in a Scope, which would refuse a lost device and leave the capture open.
  device->clean_up([&] {
    cu::Graph recorded = nullptr;
    result = driver.capture_end(native, &recorded);
    if (result == cu::kSuccess && !ending->first_error)
      result = driver.graph_instantiate(&graph->native, recorded, nullptr, nullptr, 0);
    // Otherwise the graph's first launch would wait for this.
    if (graph->native && driver.graph_upload) result = driver.graph_upload(graph->native, native);
    if (recorded) driver.graph_destroy(recorded);
  });
  device->unload_waiting_modules();
  if (const std::optional<Error>& first = ending->first_error)
    fail(first->fault(), "the capture was ended without a graph, because a call in it failed: {}", first->what());
  device->check(result, result == cu::kCaptureUnjoined ? "ending a capture whose forked streams were not all joined"
                                                       : "ending a capture");
  graph->needs = std::move(ending->needs);
  return graph;
}

cu::Stream StreamRef::on(Device& device) const {
  if (own) device.expect_same(*own->device, "the stream");
  if (!native) device.default_stream_used.store(true, std::memory_order_relaxed);
  return native;
}

void StreamRef::expect_no_capture(const Device& device, std::string_view what) const {
  if (device.is_capturing(native))
    refuse("{} cannot be part of a captured graph. Do it before or after the capture, or on another stream", what);
}

void StreamRef::note_use(const std::shared_ptr<Object>& module) const {
  if (const std::shared_ptr<Capture> capture = own ? own->capture() : nullptr) {
    const std::scoped_lock lock(capture->mutex);
    capture->needs.insert(module);
  }
}

void StreamRef::note_error(const Error& error) const {
  if (const std::shared_ptr<Capture> capture = own ? own->capture() : nullptr) {
    const std::scoped_lock lock(capture->mutex);
    if (!capture->first_error) capture->first_error = error;
  }
}

void order_streams(Device& device, const StreamRef& source, cu::Stream waiter) {
  const NativeEvent point(device, false);
  point.record(source.on(device));
  device.check(device.driver.stream_wait(waiter, point.get(), 0), "ordering two streams");
}

}  // namespace kgen::rt
