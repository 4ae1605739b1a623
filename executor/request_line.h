// One request as JSON. Every key and value is checked, so that none is dropped or bent without a word.
#pragma once

#include <variant>

#include "executor/request.h"
#include "executor/text/chat.h"

namespace kgen {

constexpr size_t kMostRequestBytes = size_t{16} << 20;

/// What flags set for all requests, and a request may set for itself.
struct RequestSettings {
  Sampling sampling;
  int64_t limit = -1;            ///< Of new tokens; -1 is none.
  std::optional<uint64_t> seed;  ///< Without one, a fresh one is drawn.
  std::vector<std::string> stop_strings;
  std::optional<int> alternatives;  ///< As in Request, and so is the next.
  bool shares_prefix = true;
};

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
