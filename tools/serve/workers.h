// A few threads for work that would hold up the server's own, such as parsing, rendering and tokenizing.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kgen {

class Workers {
 public:
  explicit Workers(size_t count);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  /// Waits for the work that has begun, and drops the rest.
  ~Workers();

  /// The work must not throw.
  void post(std::function<void()> work);

 private:
  /// Empty when it is time to stop.
  std::function<void()> next();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace kgen
