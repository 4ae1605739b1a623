#include "tools/serve/server.h"

namespace kgen {
namespace {

/// After a failure /health tells of it for this long, so that a load balancer can see why the server goes.
constexpr std::chrono::seconds kFailureNotice(2);

}  // namespace

Server::Server(HttpServer& http, ServedModel& model, ApiKeys keys, int64_t capacity)
    : http_(http),
      model_(model),
      routes_({.http = http, .workers = workers_, .engine = loop_, .model = model, .metrics = metrics_},
              std::move(keys), capacity) {}

void Server::run(const std::function<std::unique_ptr<Engine>()>& load) {
  std::jthread connections([this] { serve_connections(); });
  try {
    engine_ = load();
    model_.attach(*engine_, generator_.emplace(*engine_, model_.usable_tokenizer()));
  } catch (...) {
    http_.post([this] { http_.stop(std::chrono::seconds(0)); });
    throw;
  }
  serve_model();
  connections.join();
  if (http_failure_) std::rethrow_exception(http_failure_);
}

void Server::serve_connections() {
  try {
    http_.run(routes_);
  } catch (...) {
    http_failure_ = std::current_exception();
  }
  loop_.stop();
}

void Server::serve_model() {
  const auto ready = [this] { http_.post([this] { open(); }); };
  const auto deliver = [this](PassOutputs pass) {
    http_.post([this, pass = std::move(pass)]() mutable { routes_.deliver(std::move(pass)); });
  };
  try {
    loop_.run(*generator_, ready, deliver);
  } catch (const std::exception& error) {
    http_.post([this, cause = std::string(error.what())] {
      routes_.fail(cause);
      http_.stop(kFailureNotice);
    });
    throw;
  }
}

void Server::open() {
  routes_.open();
  http_.stop_on_signal([] { note("Stopping when the open requests are done. A second signal stops at once."); });
  note(strf("Listening on {}", http_.url()));
}

}  // namespace kgen
