// What the exported driver functions share. Work runs as it is enqueued, under one lock, unless it is being captured.
#pragma once

#include <chrono>
#include <mutex>
#include <thread>

#include "sim/card.h"

#pragma GCC visibility push(default)
extern "C" {
#define KGEN_DECLARE(name, symbol, since, parameters) kgen::cu::Result symbol parameters;
KGEN_DRIVER_FUNCTIONS(KGEN_DECLARE)
KGEN_SIMULATOR_FUNCTIONS(KGEN_DECLARE)
#undef KGEN_DECLARE
/// For tests. The call that comes after `calls` more fails with `result`; returns how many the last setting had left.
int64_t kgenSimFailCall(int64_t calls, kgen::cu::Result result);
/// For tests: contexts, allocations, modules, streams, events and graphs that have not been released.
int64_t kgenSimLiveObjects();
}
#pragma GCC visibility pop

namespace kgen::sim {

using Work = std::function<void()>;

struct Graph {
  Card* card;
  std::vector<Work> nodes;
};

struct Stream;

struct Capture {
  Stream* origin;
  int mode;
  std::thread::id thread;
  Graph graph;
  bool spoiled = false;
};

struct Stream {
  Card* card;
  bool blocking = true;
  std::shared_ptr<Capture> capture;
  uint64_t captured_nodes = 0;
  uint64_t joined_nodes = 0;  ///< Of those, how many another stream has waited for.
};

struct Event {
  Card* card;
  bool timed;
  std::optional<std::chrono::steady_clock::time_point> time;
  std::weak_ptr<Capture> capture;
  std::weak_ptr<Stream> source;
  uint64_t source_nodes = 0;
};

/// Live objects by their handles, which are their addresses.
template <class T>
class Registry {
 public:
  template <class Handle>
  void add(Handle* handle, std::shared_ptr<T> object) {
    *handle = reinterpret_cast<Handle>(object.get());
    objects.emplace(object.get(), object);
  }
  const std::shared_ptr<T>& at(const void* handle) const {
    const auto found = objects.find(handle);
    if (found == objects.end())
      throw Failure(cu::kInvalidHandle, "the handle is not that of a live object of this kind");
    return found->second;
  }
  void remove(const void* handle) { objects.erase(at(handle).get()); }

  std::map<const void*, std::shared_ptr<T>> objects;
};

struct Driver {
  std::mutex mutex;
  std::vector<std::unique_ptr<Card>> cards;
  Registry<Module> modules;
  Registry<Stream> streams;
  Registry<Event> events;
  Registry<Graph> graphs;
  Registry<Graph> executables;
  std::map<void*, std::vector<char>> pinned;
  int64_t calls_before_failure = -1;
  cu::Result injected = cu::kSuccess;
};

struct ThreadState {
  std::vector<Card*> contexts;
  int capture_mode = cu::kCaptureGlobal;
  std::string cubin_source;
  std::optional<Failure> last_failure;
};

Driver& driver();
ThreadState& this_thread();

/// Runs the body of the function `name` under the lock, and turns a Failure into its result.
cu::Result call(std::string_view name, const std::function<void()>& body);
/// The same for a function that releases something. That happens even when a failure is injected.
cu::Result release_call(std::string_view name, const std::function<void()>& body);

/// The card of the thread's current context. Reports an earlier kernel's fault.
Card& current_card();

/// For a call that may wait: if this thread's capture mode forbids it now, it fails and spoils the captures.
void check_capture_allows();
/// Runs the work, or records it if the stream is being captured.
void enqueue(cu::Stream stream, const Work& work);

}  // namespace kgen::sim
