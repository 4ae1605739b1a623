// The graphs of the passes that recur. A thread of its own captures them, so a pass never waits for its graph: until
// that is ready, its kernels are launched one by one.
#pragma once

#include <mutex>
#include <thread>

#include "executor/model/network.h"
#include "executor/recurring_shapes.h"

namespace kgen {

class Graphs {
 public:
  /// One for each card.
  using Replay = std::vector<Graph>;

  Graphs(const Network& network, const ModelOptions& options);
  Graphs(const Graphs&) = delete;
  Graphs& operator=(const Graphs&) = delete;
  ~Graphs();

  /// Null until it is captured, which starts once the shape has shown that it recurs. Unless the shape is replayed
  /// whole, its graph has only the stages before the logits.
  std::shared_ptr<const Replay> use(const PassShape& shape);
  /// Starts the capture of a shape that is expected, whose graph is then never dropped.
  void expect(const PassShape& shape);
  /// Waits for the captures that have been started.
  void finish();
  int64_t count() const;

 private:
  /// Needs the lock.
  void start_capture(const PassShape& shape);
  void report_failure();
  void work();
  Replay capture(const PassShape& shape) const;

  const Network& network_;
  const ModelOptions& options_;
  std::deque<Stream> streams_;  ///< For the captures; one for each card.

  mutable std::mutex mutex_;
  RecurringShapes chosen_;
  std::map<PassShape, std::shared_ptr<const Replay>> replays_;
  std::deque<PassShape> queue_;  ///< The first is being captured.
  bool stopped_;
  std::string failure_;  ///< Until it is reported.
  std::thread worker_;
};

}  // namespace kgen
