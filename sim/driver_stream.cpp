// The exported functions for streams, events and graphs, with the driver's rules of capture.
#include "sim/driver.h"

using namespace kgen;
using namespace kgen::sim;

namespace {

/// Spoils each capture for which `conflicts` holds, and fails if there is one.
void spoil_if(cu::Result result, const char* why, const std::function<bool(const Stream&)>& conflicts) {
  bool any = false;
  for (const auto& entry : driver().streams.objects)
    if (const Stream& stream = *entry.second; stream.capture && conflicts(stream)) any = stream.capture->spoiled = true;
  if (any) throw Failure(result, why);
}

/// The default streams have the handles 0, 1 and 2.
bool is_default(cu::Stream handle) { return reinterpret_cast<uintptr_t>(handle) <= 2; }

/// Null for a default stream, which cannot be used while a blocking stream is being captured.
std::shared_ptr<Stream> use_stream(cu::Stream handle) {
  const Card& card = current_card();
  if (is_default(handle)) {
    spoil_if(cu::kCaptureImplicit, "the default stream would depend on a capture",
             [&](const Stream& s) { return s.card == &card && s.blocking; });
    return nullptr;
  }
  const std::shared_ptr<Stream>& stream = driver().streams.at(handle);
  if (stream->card != &card) throw Failure(cu::kInvalidHandle, "the stream belongs to another context");
  if (stream->capture && stream->capture->spoiled)
    throw Failure(cu::kCaptureInvalidated, "an earlier error spoiled this capture");
  return stream;
}

/// Work has always finished, but waiting for it is still subject to the rules.
void wait_for(const Event& event) {
  if (event.card->fault) throw Failure(*event.card->fault);
  if (const std::shared_ptr<Capture> capture = event.capture.lock()) {
    capture->spoiled = true;
    throw Failure(cu::kCapturedEvent, "the event was recorded in a capture");
  }
  check_capture_allows();
  event.card->drain();
}

}  // namespace

namespace kgen::sim {

void check_capture_allows() {
  const int mode = this_thread().capture_mode;
  spoil_if(cu::kCaptureUnsupported, "this call is not permitted while a stream is being captured",
           [&](const Stream& s) {
             const bool own = s.capture->thread == std::this_thread::get_id();
             return mode != cu::kCaptureRelaxed &&
                    (own ? s.capture->mode != cu::kCaptureRelaxed
                         : mode == cu::kCaptureGlobal && s.capture->mode == cu::kCaptureGlobal);
           });
}

void enqueue(cu::Stream stream, const Work& work) {
  const std::shared_ptr<Stream> s = use_stream(stream);
  if (!s || !s->capture) {
    work();
    return;
  }
  s->capture->graph.nodes.push_back(work);
  s->captured_nodes++;
}

}  // namespace kgen::sim

cu::Result cuCtxSynchronize() {
  return call(__func__, [] {
    Card& card = current_card();
    spoil_if(cu::kCaptureUnsupported, "a context cannot be synchronised while one of its streams is being captured",
             [&](const Stream& s) { return s.card == &card; });
    card.drain();
  });
}

cu::Result cuStreamCreate(cu::Stream* stream, unsigned flags) {
  return call(__func__, [&] {
    driver().streams.add(stream,
                         std::make_shared<Stream>(Stream{&current_card(), (flags & cu::kStreamNonBlocking) == 0}));
  });
}

cu::Result cuStreamDestroy_v2(cu::Stream stream) {
  return release_call(__func__, [&] {
    const Stream& s = *driver().streams.at(stream);
    if (s.capture && s.joined_nodes < s.captured_nodes) s.capture->spoiled = true;
    driver().streams.remove(stream);
  });
}

cu::Result cuStreamSynchronize(cu::Stream stream) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> s = use_stream(stream);
    spoil_if(cu::kCaptureUnsupported, "a stream cannot be synchronised while it is being captured",
             [&](const Stream& other) { return &other == s.get(); });
    check_capture_allows();
    current_card().drain();
  });
}

cu::Result cuStreamWaitEvent(cu::Stream stream, cu::Event event, unsigned /*flags*/) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> s = use_stream(stream);
    const Event& e = *driver().events.at(event);
    const std::shared_ptr<Capture> capture = e.capture.lock();
    if (capture && s && !s->capture) s->capture = capture, s->captured_nodes = s->joined_nodes = 0;
    if ((s ? s->capture : nullptr) != capture) {
      (capture ? capture : s->capture)->spoiled = true;
      throw Failure(cu::kCaptureIsolation, "this wait would cross the edge of a capture");
    }
    if (const std::shared_ptr<Stream> source = e.source.lock(); capture && source && source != s)
      source->joined_nodes = e.source_nodes;
    enqueue(stream, [&card = current_card()] { card.drain(); });
  });
}

cu::Result cuStreamGetCtx(cu::Stream stream, cu::Context* context) {
  return call(__func__, [&] {
    *context = reinterpret_cast<cu::Context>(is_default(stream) ? &current_card() : driver().streams.at(stream)->card);
  });
}

cu::Result cuStreamIsCapturing(cu::Stream stream, int* status) {
  return call(__func__, [&] {
    const Card& card = current_card();
    const Capture* capture = is_default(stream) ? nullptr : driver().streams.at(stream)->capture.get();
    for (const auto& [handle, other] : driver().streams.objects)
      if (is_default(stream) && other->card == &card && other->blocking && other->capture)
        throw Failure(cu::kCaptureImplicit, "a blocking stream is being captured");
    *status = !capture ? 0 : capture->spoiled ? 2 : 1;
  });
}

cu::Result cuStreamBeginCapture_v2(cu::Stream stream, int mode) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> s = use_stream(stream);
    if (!s) throw Failure(cu::kCaptureUnsupported, "the default stream cannot be captured");
    if (s->capture) throw Failure(cu::kIllegalState, "the stream is already being captured");
    s->capture = std::make_shared<Capture>(Capture{s.get(), mode, std::this_thread::get_id(), {s->card, {}}});
  });
}

cu::Result cuStreamEndCapture(cu::Stream stream, cu::Graph* graph) {
  *graph = nullptr;
  std::shared_ptr<Capture> capture;
  const cu::Result ended = release_call(__func__, [&] {
    const Stream& s = *driver().streams.at(stream);
    capture = s.capture;
    if (!capture) throw Failure(cu::kIllegalState, "the stream is not being captured");
    if (capture->origin != &s) throw Failure(cu::kCaptureUnmatched, "the capture began on another stream");
    if (capture->mode != cu::kCaptureRelaxed && capture->thread != std::this_thread::get_id())
      throw Failure(cu::kCaptureWrongThread, "the capture began on another thread");
    bool unjoined = false;
    for (const auto& [handle, member] : driver().streams.objects) {
      if (member->capture != capture) continue;
      unjoined |= member.get() != &s && member->joined_nodes < member->captured_nodes;
      member->capture = nullptr;
    }
    if (capture->spoiled) throw Failure(cu::kCaptureInvalidated, "an earlier error spoiled this capture");
    if (unjoined) throw Failure(cu::kCaptureUnjoined, "a forked stream was not joined");
  });
  if (ended != cu::kSuccess) return ended;
  return call(__func__, [&] { driver().graphs.add(graph, std::make_shared<Graph>(std::move(capture->graph))); });
}

cu::Result cuThreadExchangeStreamCaptureMode(int* mode) {
  return call(__func__, [&] { std::swap(*mode, this_thread().capture_mode); });
}

cu::Result cuEventCreate(cu::Event* event, unsigned flags) {
  return call(__func__, [&] {
    driver().events.add(event, std::make_shared<Event>(Event{&current_card(), (flags & cu::kEventNoTiming) == 0}));
  });
}

cu::Result cuEventDestroy_v2(cu::Event event) {
  return release_call(__func__, [&] { driver().events.remove(event); });
}

cu::Result cuEventRecord(cu::Event event, cu::Stream stream) {
  return call(__func__, [&] {
    const std::shared_ptr<Stream> s = use_stream(stream);
    Event& e = *driver().events.at(event);
    if (e.card != &current_card()) throw Failure(cu::kInvalidHandle, "the event belongs to another context");
    e = s && s->capture ? Event{e.card, e.timed, {}, s->capture, s, s->captured_nodes}
                        : Event{e.card, e.timed, std::chrono::steady_clock::now()};
  });
}

cu::Result cuEventQuery(cu::Event event) {
  return call(__func__, [&] { wait_for(*driver().events.at(event)); });
}

cu::Result cuEventSynchronize(cu::Event event) {
  return call(__func__, [&] { wait_for(*driver().events.at(event)); });
}

cu::Result cuEventElapsedTime(float* milliseconds, cu::Event start, cu::Event end) {
  return call(__func__, [&] {
    const Event& first = *driver().events.at(start);
    const Event& last = *driver().events.at(end);
    if (!first.timed || !last.timed || !first.time || !last.time)
      throw Failure(cu::kInvalidHandle, "an event has no time");
    *milliseconds = std::chrono::duration<float, std::milli>(*last.time - *first.time).count();
  });
}

cu::Result cuGraphInstantiate_v2(cu::GraphExec* executable, cu::Graph graph, void** /*node*/, char* /*log*/,
                                 size_t /*size*/) {
  return call(__func__, [&] {
    current_card(), driver().executables.add(executable, std::make_shared<Graph>(*driver().graphs.at(graph)));
  });
}

cu::Result cuGraphUpload(cu::GraphExec executable, cu::Stream /*stream*/) {
  return call(__func__, [&] { driver().executables.at(executable); });
}

cu::Result cuGraphLaunch(cu::GraphExec executable, cu::Stream stream) {
  return call(__func__, [&] {
    enqueue(stream, [graph = driver().executables.at(executable)] {
      graph->card->drain();
      for (const Work& node : graph->nodes) node();
    });
  });
}

cu::Result cuGraphDestroy(cu::Graph graph) {
  return release_call(__func__, [&] { driver().graphs.remove(graph); });
}

cu::Result cuGraphExecDestroy(cu::GraphExec executable) {
  return release_call(__func__, [&] { driver().executables.remove(executable); });
}
