// The graphs of the passes that recur. A thread of its own captures them, so a pass never waits for its graph: until
// that is ready, its kernels are launched one by one.
#pragma once

#include <mutex>
#include <thread>

#include "executor/model/network.h"

namespace kgen {

class Graphs {
 public:
  /// One for each card.
  using Replay = std::vector<Graph>;

  Graphs(const Network& network, const ModelOptions& options);
  Graphs(const Graphs&) = delete;
  Graphs& operator=(const Graphs&) = delete;
  ~Graphs();

  /// Null until it is captured, which starts once the shape has shown that it recurs. A decode pass's graph has all its
  /// stages, and any other's has those before the logits.
  std::shared_ptr<const Replay> use(const PassShape& shape);
  /// Starts the capture of a shape that is expected.
  void expect(const PassShape& shape);
  /// Waits for the captures that have been started.
  void finish();

 private:
  struct Entry {
    std::shared_ptr<const Replay> replay;
    bool wanted = false;
    int uses = 0;
    uint64_t last_use = 0;
  };

  // These need the lock.
  Entry& entry_of(const PassShape& shape);
  void want(const PassShape& shape);

  void report_failure();
  void work();
  Replay capture(const PassShape& shape) const;

  const Network& network_;
  const ModelOptions& options_;
  std::deque<Stream> streams_;  ///< For the captures; one for each card.

  std::mutex mutex_;
  std::map<PassShape, Entry> entries_;
  std::deque<PassShape> queue_;  ///< The first is being captured.
  uint64_t clock_ = 0;
  bool stopped_;
  std::string failure_;  ///< Until it is reported.
  std::thread worker_;
};

}  // namespace kgen
