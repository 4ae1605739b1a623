// Which paths there are, who may use them, and what answers each. Only the server's thread calls this class.
#pragma once

#include "tools/serve/api_keys.h"
#include "tools/serve/completions.h"

namespace kgen {

class Routes : public HttpHandler {
 public:
  Routes(const ServerParts& parts, ApiKeys keys, int64_t capacity);

  /// Until this, every path says that the model is loading.
  void open() { unavailable_.reset(); }
  /// Fails the open requests and all later ones.
  void fail(const std::string& cause);
  void deliver(PassOutputs pass) { completions_.deliver(std::move(pass)); }

  std::optional<HttpResponse> screen(const HttpRequest& head) override;
  void handle(ExchangeId exchange, HttpRequest request) override;
  HttpResponse refusal(int status, const std::string& message) override;
  void ended(ExchangeId exchange, int status) override;

 private:
  HttpResponse get(const std::string& path) const;

  ServerParts parts_;
  ApiKeys keys_;
  Completions completions_;
  std::optional<ApiError> unavailable_;
};

}  // namespace kgen
