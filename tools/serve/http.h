// An HTTP/1.1 server on one thread, which never waits for a client. Only http.cpp sees Boost, which is slow to compile.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kgen {

/// One request and its response. No id is used twice.
using ExchangeId = int64_t;

/// What is counted for a client that has left. As with nginx, it is never sent.
constexpr int kClientLeft = 499;

struct HttpRequest {
  std::string method;  ///< HEAD arrives as GET.
  std::string path;    ///< Without its query.
  std::string authorization;
  std::string body;
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

struct HttpLimits {
  size_t body_bytes = 0;
  int64_t connections = 1024;
  /// How long a connection may be idle, a request may take to arrive, and a client may read nothing.
  int64_t timeout_seconds = 60;
};

/// The server calls these on its own thread, so none may take long.
class HttpHandler {
 public:
  HttpHandler() = default;
  HttpHandler(const HttpHandler&) = delete;
  HttpHandler& operator=(const HttpHandler&) = delete;
  virtual ~HttpHandler() = default;

  /// May answer a request before its body is read.
  virtual std::optional<HttpResponse> screen(const HttpRequest& head) = 0;
  /// Answers it, now or later.
  virtual void handle(ExchangeId exchange, HttpRequest request) = 0;
  /// The response to a request that the server itself refuses.
  virtual HttpResponse refusal(int status, const std::string& message) = 0;
  /// Comes once for each exchange, and never from within a call of the handler's to the server.
  virtual void ended(ExchangeId exchange, int status) = 0;
};

class HttpServer {
 public:
  /// Takes the port at once, or refuses. With port 0 the system picks one.
  HttpServer(const std::string& host, int port, const HttpLimits& limits);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  /// Such as "http://127.0.0.1:8080".
  const std::string& url() const;
  bool is_loopback() const;

  /// Returns when the server has stopped and its last connection has closed.
  void run(HttpHandler& handler);
  /// Has `run` call it. This is the only way in for other threads.
  void post(std::function<void()> work);

  /// After the delay it takes no more connections, and closes each once it has no request under way.
  void stop(std::chrono::seconds delay);
  /// The first SIGTERM or SIGINT calls `notice` and stops the server. A second ends the process.
  void stop_on_signal(std::function<void()> notice);
  size_t connections() const;

  // These do nothing for an exchange that has ended.
  bool is_open(ExchangeId exchange) const;
  void respond(ExchangeId exchange, const HttpResponse& response);
  /// Adds to a stream of server-sent events. The first call sends the status, which is 200.
  void stream(ExchangeId exchange, std::string_view events);
  /// Only the handler's `ended` gets this status.
  void end_stream(ExchangeId exchange, int status);

 private:
  class Connection;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kgen
