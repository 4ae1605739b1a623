#include "tools/serve/api_error.h"

namespace kgen {
namespace {

const char* type_of(int status) {
  if (status == 401) return "authentication_error";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "unavailable_error";
  return status >= 500 ? "server_error" : "invalid_request_error";
}

std::string body_of(const ApiError& error) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Json fields = {{"message", error.message},
                       {"type", type_of(error.status)},
                       {"param", or_null(error.param)},
                       {"code", or_null(error.code)}};
  return json_text({{"error", fields}});
}

}  // namespace

std::string json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

ApiError ApiError::current() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const FieldError& error) {
    return {.message = error.what(), .param = error.field()};
  } catch (const Error& error) {
    return {.status = error.fault() == Fault::kInvalidArgument ? 400 : 500, .message = error.what()};
  } catch (const std::bad_alloc&) {
    return {.status = 503, .message = "the host is out of memory. Try again later"};
  } catch (const std::exception& error) {
    return {.status = 500, .message = error.what()};
  }
}

HttpResponse ApiError::response() const {
  HttpResponse result{.status = status, .body = body_of(*this)};
  if (status == 401) result.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (status == 429 || status == 503) result.headers.emplace_back("Retry-After", "1");
  return result;
}

std::string ApiError::event() const { return strf("data: {}\n\n", body_of(*this)); }

}  // namespace kgen
