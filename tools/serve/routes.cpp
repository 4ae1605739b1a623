#include "tools/serve/routes.h"

#include <charconv>

namespace kgen {
namespace {

enum class Page : uint8_t { kChat, kCompletion, kTokenize, kDetokenize, kModels, kModel, kHealth, kMetrics };

struct Route {
  std::string_view method;
  std::string_view path;  ///< One that ends in a slash goes on with a name.
  Page page;
};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/chat/completions", Page::kChat},
    {"POST", "/completions", Page::kCompletion},
    {"POST", "/tokenize", Page::kTokenize},
    {"POST", "/detokenize", Page::kDetokenize},
    {"GET", "/models", Page::kModels},
    {"GET", "/models/", Page::kModel},
    {"GET", "/health", Page::kHealth},
    {"GET", "/metrics", Page::kMetrics},
});

/// Every path works with "/v1" before it and without, so that a client's base URL may be either.
std::string_view without_version(std::string_view path) { return path.starts_with("/v1/") ? path.substr(3) : path; }

/// Null if there is none.
const Route* route_of(std::string_view whole_path) {
  const std::string_view path = without_version(whole_path);
  for (const Route& route : kRoutes)
    if (route.path.ends_with('/') ? path.starts_with(route.path) : path == route.path) return &route;
  return nullptr;
}

std::string percent_decoded(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool is_escape =
        text.size() >= 3 && text[0] == '%' && std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr == &text[2] + 1;
    result += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return result;
}

ApiError unknown_path(const std::string& path) {
  return {.status = 404,
          .message = strf("there is no path '{}'. Use /v1/chat/completions, /v1/completions, /v1/models, /tokenize, "
                          "/detokenize, /health or /metrics",
                          printable(path))};
}

HttpResponse wrong_method(const HttpRequest& request, const Route& route) {
  const ApiError error{.status = 405,
                       .message = strf("'{}' does not take {}. Use {}", printable(request.path),
                                       printable(request.method), route.method)};
  HttpResponse response = error.response();
  response.headers.emplace_back("Allow", route.method);
  return response;
}

}  // namespace

Routes::Routes(const ServerParts& parts, ApiKeys keys, int64_t capacity)
    : parts_(parts),
      keys_(std::move(keys)),
      completions_(parts, capacity),
      unavailable_({.status = 503, .message = "the model is loading. Try again when /health gives 200"}) {}

void Routes::fail(const std::string& cause) {
  unavailable_ = {.status = 503, .message = strf("the server has failed, and must be started again: {}", cause)};
  completions_.fail_all(*unavailable_);
}

std::optional<HttpResponse> Routes::screen(const HttpRequest& head) {
  const Route* route = route_of(head.path);
  const bool is_public = route && route->page == Page::kHealth;
  if (!is_public && !keys_.admits(head.authorization))
    return ApiError{.status = 401,
                    .message = "the API key is missing or wrong. Send it as 'Authorization: Bearer KEY'",
                    .code = "invalid_api_key"}
        .response();
  if (!route) return unknown_path(head.path).response();
  if (route->method != head.method) return wrong_method(head, *route);
  // These have no use for a body, so none is read.
  if (head.method == "GET") return get(head.path);
  return std::nullopt;
}

HttpResponse Routes::get(const std::string& path) const {
  const Route& route = *route_of(path);
  if (route.page == Page::kMetrics)
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
            .body = parts_.metrics.text(parts_.engine.counts(), parts_.http.connections())};
  if (unavailable_) return unavailable_->response();
  if (route.page == Page::kHealth) return {.body = R"({"status":"ok"})"};
  const Json model = parts_.model.description();
  if (route.page == Page::kModels) return {.body = json_text({{"object", "list"}, {"data", Json::array({model})}})};
  const std::string name = percent_decoded(without_version(path).substr(route.path.size()));
  if (name == parts_.model.name()) return {.body = json_text(model)};
  return ApiError{.status = 404,
                  .message = strf("there is no model '{}'. /v1/models lists the one that there is", printable(name)),
                  .param = "model",
                  .code = "model_not_found"}
      .response();
}

void Routes::handle(ExchangeId exchange, HttpRequest request) {
  if (unavailable_) return parts_.http.respond(exchange, unavailable_->response());
  const Page page = route_of(request.path)->page;
  if (page == Page::kChat) return completions_.start(exchange, Endpoint::kChat, std::move(request.body));
  if (page == Page::kCompletion) return completions_.start(exchange, Endpoint::kCompletion, std::move(request.body));
  completions_.respond_later(exchange, [&model = parts_.model, page, body = std::move(request.body)] {
    return json_text(page == Page::kTokenize ? model.tokenize(body) : model.detokenize(body));
  });
}

HttpResponse Routes::refusal(int status, const std::string& message) {
  return ApiError{.status = status, .message = message}.response();
}

void Routes::ended(ExchangeId exchange, int status) {
  parts_.metrics.requests[status]++;
  completions_.drop(exchange);
}

}  // namespace kgen
