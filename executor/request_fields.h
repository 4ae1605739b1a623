// The fields that a line of --jsonl and a request to the server have in common.
#pragma once

#include "executor/json_fields.h"
#include "executor/request.h"
#include "executor/text/chat.h"

namespace kgen {

/// What flags set for all requests, and a request may set for itself.
struct RequestSettings {
  Sampling sampling;
  int64_t limit = -1;            ///< Of new tokens; -1 is none.
  std::optional<uint64_t> seed;  ///< Without one, a fresh one is drawn.
  std::vector<std::string> stop_strings;
  std::optional<int> alternatives;  ///< As in Request, and so is the next.
  bool shares_prefix = true;
};

/// The keys that `read_setting` knows.
const std::vector<std::string>& setting_keys();
/// Does nothing for another key.
void read_setting(RequestSettings& settings, const std::string& key, const Json& value);

/// As in llama.cpp, the biases of a token that is named twice add up.
void add_bias(std::map<Token, float>& biases, Token token, double bias);

std::vector<Token> read_ids(const std::string& key, const Json& value);
/// From the keys `messages`, which the request must have, and `tools`.
Conversation read_conversation(const Json& request);
/// More variables of the template.
Json read_variables(const std::string& key, const Json& value);

}  // namespace kgen
