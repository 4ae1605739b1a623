// The C API: streams, events and graphs.
#include <cmath>

#include "runtime/api.h"

using namespace kgen;
using namespace kgen::rt;

kgen_status kgen_stream_create(kgen_device device, kgen_stream* stream) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    hand_out(stream, std::make_shared<Stream>(d));
  });
}

kgen_status kgen_stream_native(kgen_stream stream, void** native) {
  return guarded([&] { *required(native, "native") = StreamRef(stream).native; });
}

kgen_status kgen_stream_synchronize(kgen_device device, kgen_stream stream) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<Device> d = s.device_or(device);
    const Scope scope(*d);
    s.expect_no_capture(*d, "waiting for a stream");
    const Relaxed relaxed(d->driver);
    d->check(d->driver.stream_synchronize(s.on(*d)), "waiting for a stream");
  });
}

kgen_status kgen_stream_fork(kgen_device device, kgen_stream parent, kgen_stream* child) {
  return on_stream(parent, [&](const StreamRef& s) {
    const std::shared_ptr<Device> d = s.device_or(device);
    const Scope scope(*d);
    const auto stream = std::make_shared<Stream>(d);
    {
      const std::scoped_lock lock(d->mutex);  // The child may be entering a capture.
      order_streams(*d, s, stream->native);
    }
    if (s.own) stream->share_capture(s.own->capture());
    hand_out(child, stream);
  });
}

kgen_status kgen_stream_join(kgen_device device, kgen_stream parent, kgen_stream child) {
  return on_stream(parent, [&](const StreamRef& s) {
    const std::shared_ptr<Device> d = s.device_or(device);
    const Scope scope(*d);
    order_streams(*d, StreamRef(child), s.on(*d));
  });
}

kgen_status kgen_stream_wait(kgen_stream stream, kgen_event event) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<Event> e = resolve<Event>(event);
    Device& d = s.own ? *s.own->device : *e->device;  // Waiting across devices is allowed.
    if (&d.driver != &e->device->driver) d.expect_same(*e->device, "the event");
    const Scope scope(d);
    d.check(d.driver.stream_wait(s.on(d), e->native.get(), 0), "making a stream wait");
  });
}

kgen_status kgen_event_create(kgen_device device, kgen_event* event) {
  return with_driver([&] {
    const std::shared_ptr<Device> d = Device::of(device);
    const Scope scope(*d);
    hand_out(event, std::make_shared<Event>(d));
  });
}

kgen_status kgen_event_record(kgen_event event, kgen_stream stream) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<Event> e = resolve<Event>(event);
    const Scope scope(*e->device);
    e->native.record(s.on(*e->device));
  });
}

kgen_status kgen_event_query(kgen_event event, int* done) {
  return with_driver([&] {
    const std::shared_ptr<Event> e = resolve<Event>(event);
    const Scope scope(*e->device);
    *required(done, "done") = e->native.done() ? 1 : 0;
  });
}

kgen_status kgen_event_synchronize(kgen_event event) {
  return with_driver([&] {
    const std::shared_ptr<Event> e = resolve<Event>(event);
    const Scope scope(*e->device);
    e->native.wait();
  });
}

kgen_status kgen_event_elapsed(kgen_event start, kgen_event end, int64_t* nanoseconds) {
  return with_driver([&] {
    const std::shared_ptr<Event> first = resolve<Event>(start);
    const std::shared_ptr<Event> last = resolve<Event>(end);
    const Device& d = *first->device;
    d.expect_same(*last->device, "the second event");
    const Scope scope(d);
    first->native.wait();
    last->native.wait();
    float milliseconds = 0;
    d.check(d.driver.event_elapsed(&milliseconds, first->native.get(), last->native.get()),
            "timing two events, which must both have been recorded", Fault::kInvalidArgument);
    *required(nanoseconds, "nanoseconds") = std::llround(double{milliseconds} * 1e6);
  });
}

kgen_status kgen_capture_begin(kgen_stream stream) {
  return with_driver([&] {
    const std::shared_ptr<Stream> s = resolve<Stream>(stream);
    const Scope scope(*s->device);
    s->begin_capture();
  });
}

kgen_status kgen_capture_end(kgen_stream stream, kgen_graph* graph) {
  return with_driver([&] { hand_out(graph, resolve<Stream>(stream)->end_capture()); });
}

kgen_status kgen_graph_launch(kgen_graph graph, kgen_stream stream) {
  return on_stream(stream, [&](const StreamRef& s) {
    const std::shared_ptr<Graph> g = resolve<Graph>(graph);
    Device& d = *g->device;
    const Scope scope(d);
    d.check(d.driver.graph_launch(g->native, s.on(d)), "launching a graph");
  });
}
