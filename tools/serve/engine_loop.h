// The loop of the one thread that uses the generator. Other threads leave orders, which it takes between passes.
#pragma once

#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>

#include "executor/generator.h"
#include "tools/serve/http.h"

namespace kgen {

/// One of the choices that a request asks for. To the generator each is a request of its own.
struct ChoiceId {
  ExchangeId exchange = 0;
  size_t index = 0;

  auto operator<=>(const ChoiceId&) const = default;
};

/// All that one pass has given.
struct PassOutputs {
  std::chrono::steady_clock::time_point time;
  std::vector<std::pair<ChoiceId, Output>> outputs;
};

class EngineLoop {
 public:
  /// Calls `ready`, and then `deliver` after each pass, until `stop`. Throws a fault of the device.
  void run(Generator& generator, const std::function<void()>& ready, const std::function<void(PassOutputs)>& deliver);

  // Any thread may call these.
  void submit(ExchangeId exchange, std::vector<Request> choices);
  /// Does nothing for a choice that has ended. Outputs that are on their way may still arrive.
  void cancel(ChoiceId choice);
  void stop();
  /// As of the last pass or order.
  Generator::Counts counts() const;

 private:
  struct Orders {
    std::vector<std::pair<ChoiceId, Request>> submitted;
    std::vector<ChoiceId> cancelled;
    bool stops = false;
  };

  Orders take_orders(bool waits);
  void obey(Generator& generator, Orders orders);
  void step(Generator& generator, PassOutputs& pass);
  void publish(const Generator::Counts& counts);

  mutable std::mutex mutex_;  ///< For the orders and the counts.
  std::condition_variable ordered_;
  Orders orders_;
  Generator::Counts counts_;

  std::map<RequestId, ChoiceId> choices_;
  std::map<ChoiceId, RequestId> requests_;
};

}  // namespace kgen
