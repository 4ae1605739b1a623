// The requests for text that are under way. A worker prepares each, the engine's loop runs it, and its reply goes out
// from the server's thread, which alone calls this class.
#pragma once

#include "tools/serve/api_error.h"
#include "tools/serve/engine_loop.h"
#include "tools/serve/metrics.h"
#include "tools/serve/reply.h"
#include "tools/serve/workers.h"

namespace kgen {

/// What the parts of the server use of each other.
struct ServerParts {
  HttpServer& http;
  Workers& workers;
  EngineLoop& engine;
  const ServedModel& model;
  Metrics& metrics;
};

class Completions {
 public:
  /// `capacity` counts the choices that run and those that wait.
  Completions(const ServerParts& parts, int64_t capacity) : parts_(parts), capacity_(capacity) {}

  void start(ExchangeId exchange, Endpoint endpoint, std::string body);
  /// A worker makes the body of the response. It holds a place in the queue until then.
  void respond_later(ExchangeId exchange, std::function<std::string()> make_body);
  void deliver(PassOutputs pass);
  /// Cancels what is left of it, if anything is.
  void drop(ExchangeId exchange);
  /// Ends all with this error, and those that are still being prepared too.
  void fail_all(const ApiError& error);

 private:
  struct Open {
    std::shared_ptr<Reply> reply;
    Reply::Time arrival;
    bool has_output = false;
  };
  /// What a worker leaves for the server's thread to do.
  using Sequel = std::function<void()>;

  /// Answers with a 429 if there is none.
  bool expect_room(ExchangeId exchange, int64_t choices);
  /// If `work` throws, that is the response.
  void on_worker(ExchangeId exchange, std::function<Sequel()> work);
  void submit(ExchangeId exchange, Open open, std::vector<Request> requests);
  void take(ChoiceId choice, Output output, Reply::Time time);
  void finish(ExchangeId exchange);
  void fail(ExchangeId exchange, const ApiError& error);

  ServerParts parts_;
  int64_t capacity_;
  int64_t places_taken_ = 0;  ///< One for each open choice, and for each request that a worker has.
  std::map<ExchangeId, Open> open_;
  std::optional<ApiError> failure_;
};

}  // namespace kgen
