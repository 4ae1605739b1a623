// Failures, in the form that OpenAI's clients read.
#pragma once

#include "executor/json_fields.h"
#include "tools/serve/http.h"

namespace kgen {

/// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Json& value);

struct ApiError {
  int status = 400;
  std::string message;
  std::string param;  ///< The field that is to blame, if there is one.
  std::string code;   ///< For the few that clients act on, such as "context_length_exceeded".

  /// For the exception that is being handled: a user's mistake is a 400, and anything else a 500.
  static ApiError current();

  HttpResponse response() const;
  /// For a stream that has begun.
  std::string event() const;
};

}  // namespace kgen
