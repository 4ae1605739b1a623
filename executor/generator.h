// Serves requests that join and leave. One thread uses a generator at a time.
#pragma once

#include "executor/scheduler.h"
#include "executor/stop_strings.h"
#include "executor/text/chat.h"

namespace kgen {

class Generator {
 public:
  /// With no tokenizer, outputs have no text, and stop strings are refused.
  Generator(Engine& engine, const Tokenizer* tokenizer) : engine_(engine), tokenizer_(tokenizer), scheduler_(engine) {}

  /// Refuses a request that could not run. It reads only what never changes, so any thread may call it at any time.
  void check(const Request& request) const;
  /// Checks the request, and queues it. The ids rise.
  RequestId submit(Request request);
  /// Frees its pages, and gives no more outputs for it. Refuses one that has ended.
  void cancel(RequestId id);
  bool idle() const { return scheduler_.jobs().empty(); }
  bool speculates() const { return engine_.options().drafts > 0; }
  size_t pending() const { return scheduler_.jobs().size(); }

  /// Waits for one pass. It gives no output for a request whose prompt is still being read, and more than one only with
  /// speculation. A fault of one request is its last output. A fault of the device is thrown, and drops all requests.
  std::vector<Output> step();
  /// Drops all requests, and empties the cache.
  void clear();

  struct Counts {
    // As they are now.
    int64_t running = 0;
    int64_t waiting = 0;
    int64_t used_pages = 0;    ///< By requests.
    int64_t cached_pages = 0;  ///< By no request, and kept for a prompt that starts the same way.
    int64_t free_pages = 0;
    int64_t graphs = 0;
    // Since the start.
    int64_t passes = 0;
    int64_t cold_passes = 0;    ///< That had no graph.
    int64_t read_tokens = 0;    ///< Of prompts.
    int64_t cached_tokens = 0;  ///< Of prompts, which did not have to be read.
    int64_t generated_tokens = 0;
    int64_t preemptions = 0;  ///< How often a request gave way in a full cache.
    DraftCounts drafts;
  };
  Counts counts() const;

 private:
  struct Text {
    Detokenizer words;
    StopStrings stops;
  };

  Output output_of(Scheduler::Result result);

  Engine& engine_;
  const Tokenizer* tokenizer_;
  Scheduler scheduler_;
  std::map<RequestId, Text> texts_;
  RequestId next_id_ = 1;
  int64_t generated_tokens_ = 0;
};

}  // namespace kgen
