// The server's parts and its threads. The thread that loads the model runs the engine's loop, a second serves the
// connections and writes the replies, and workers turn bodies into tokens.
#pragma once

#include "tools/serve/routes.h"

namespace kgen {

class Server {
 public:
  /// `capacity` counts the sequences that run and those that wait.
  Server(HttpServer& http, ServedModel& model, ApiKeys keys, int64_t capacity);

  /// Answers /health while `load` runs, and then serves until a signal. Throws if the load or the device fails.
  void run(const std::function<std::unique_ptr<Engine>()>& load);
  /// After `run`.
  Engine& engine() { return *engine_; }

 private:
  static constexpr size_t kWorkers = 4;

  void serve_connections();
  void serve_model();
  void open();

  HttpServer& http_;
  ServedModel& model_;
  std::unique_ptr<Engine> engine_;
  std::optional<Generator> generator_;
  EngineLoop loop_;
  Metrics metrics_;
  Routes routes_;
  std::exception_ptr http_failure_;
  Workers workers_{kWorkers};  ///< It is last, so that its threads end before anything that they use.
};

}  // namespace kgen
