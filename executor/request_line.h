// One request as JSON. Every key and value is checked, so that none is dropped or bent without a word.
#pragma once

#include <variant>

#include "executor/request_fields.h"

namespace kgen {

struct RequestLine {
  std::variant<std::string, std::vector<Token>, Conversation> prompt;
  Json template_variables = Json::object();
  RequestSettings settings;
  Json id;
};

RequestLine read_request_line(std::string_view line, const RequestSettings& defaults);

/// The JSON object of `--chat-template-kwargs`.
Json read_template_variables(std::string_view text);

}  // namespace kgen
