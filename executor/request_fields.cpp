#include "executor/request_fields.h"

#include <cmath>

namespace kgen {
namespace {

std::optional<uint64_t> read_seed(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  const int64_t seed = whole_number("seed", value, -1, int64_t{1} << 53);
  return seed < 0 ? std::nullopt : std::optional<uint64_t>(seed);
}

std::vector<std::string> read_stop_strings(const std::string& key, const Json& value) {
  const Json list = value.is_array() ? value : Json::array({value});
  const auto is_usable = [](const Json& text) {
    if (!text.is_string()) return false;
    const size_t bytes = text.get_ref<const std::string&>().size();
    return bytes > 0 && bytes <= kLongestStopString;
  };
  if (list.size() > kMostStopStrings || !std::ranges::all_of(list, is_usable))
    wrong(key, value, strf("a string of 1 to {} bytes, or a list of up to {}", kLongestStopString, kMostStopStrings));
  return list.get<std::vector<std::string>>();
}

void read_bias(const std::string& key, const Json& token, const Json& bias, std::map<Token, float>& biases) {
  if (!token.is_number_integer() || token < 0 || token > INT32_MAX)
    throw FieldError(key, strf("{} in '{}' is not a token id. Give a whole number", printable(token.dump(), 40), key));
  const bool bans = bias.is_boolean() && !bias.get<bool>();
  if (!bans && (!bias.is_number() || std::abs(bias.get<double>()) > kLargestBias))
    throw FieldError(key, strf("'{}' has {} for token {}. Give a number within {} of 0, or false to ban it", key,
                               printable(bias.dump(), 40), token.dump(), kLargestBias));
  add_bias(biases, token, bans ? -INFINITY : bias.get<double>());
}

/// OpenAI has an object, whose keys are the ids as text, and llama.cpp a list of pairs.
std::map<Token, float> read_biases(const std::string& key, const Json& value) {
  std::map<Token, float> biases;
  if (value.is_object()) {
    for (const auto& [name, bias] : value.items()) {
      const std::optional<int64_t> id = parse_integer(name);
      read_bias(key, id ? Json(*id) : Json(name), bias, biases);
    }
    return biases;
  }
  const auto is_pair = [](const Json& item) { return item.is_array() && item.size() == 2; };
  if (!value.is_array() || !std::ranges::all_of(value, is_pair))
    wrong(key, value, R"(token ids with their biases, such as {"15": 2.5} or [[15, 2.5], [16, false]])");
  for (const Json& pair : value) read_bias(key, pair[0], pair[1], biases);
  return biases;
}

/// Most templates take only a string, so a list of text parts becomes one, as in llama.cpp.
std::string joined_parts(const std::string& key, const Json& parts) {
  expect_objects(key, parts);
  return join(parts, "\n", [&](const Json& part) {
    if (part.value("type", Json()) != "text" || !part.value("text", Json()).is_string())
      wrong(key, part, R"(only parts like {"type": "text", "text": "..."})");
    return part["text"].get<std::string>();
  });
}

/// Its other keys are the template's business, and reach it as they are.
Json read_message(const std::string& key, Json message) {
  if (const Json role = message.value("role", Json()); !role.is_string())
    wrong(key + ".role", role, R"(a string, such as "user")");
  const Json calls = message.value("tool_calls", Json());
  if (!calls.is_null()) expect_objects(key + ".tool_calls", calls);
  const Json content = message.value("content", Json());
  if (content.is_array()) {
    message["content"] = joined_parts(key + ".content", content);
  } else if (!content.is_string() && (!content.is_null() || calls.empty())) {
    wrong(key + ".content", content, "a string. Only a message with tool_calls may have none");
  }
  return message;
}

}  // namespace

void add_bias(std::map<Token, float>& biases, Token token, double bias) {
  const double sum = biases[token] + bias;
  biases[token] = static_cast<float>(std::isinf(sum) ? sum : std::clamp(sum, -kLargestBias, kLargestBias));
}

const std::vector<std::string>& setting_keys() {
  static const std::vector<std::string> kKeys = {
      "seed",          "top_k",      "top_p", "min_p",       "repeat_penalty", "presence_penalty", "frequency_penalty",
      "repeat_last_n", "logit_bias", "stop",  "cache_prompt"};
  return kKeys;
}

void read_setting(RequestSettings& settings, const std::string& key, const Json& value) {
  Sampling& sampling = settings.sampling;
  if (key == "seed") settings.seed = read_seed(value);
  if (key == "top_k") sampling.top_k = whole_number(key, value, 0, INT32_MAX);
  if (key == "top_p") sampling.top_p = real_number(key, value, 0, 1);
  if (key == "min_p") sampling.min_p = real_number(key, value, 0, 1);
  if (key == "repeat_penalty") sampling.repeat_penalty = real_number(key, value, 0.01, 100);
  if (key == "presence_penalty") sampling.presence_penalty = real_number(key, value, -100, 100);
  if (key == "frequency_penalty") sampling.frequency_penalty = real_number(key, value, -100, 100);
  if (key == "repeat_last_n") sampling.penalised_tokens = whole_number(key, value, -1, INT32_MAX);
  if (key == "logit_bias") sampling.biases = read_biases(key, value);
  if (key == "stop") settings.stop_strings = read_stop_strings(key, value);
  if (key == "cache_prompt") settings.shares_prefix = truth_value(key, value);
}

std::vector<Token> read_ids(const std::string& key, const Json& value) {
  if (!value.is_array() || value.empty()) wrong(key, value, "a list of token ids, such as [1, 2, 3]");
  std::vector<Token> ids;
  for (const Json& id : value) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX)
      throw FieldError(key, strf("{}, at position {} of '{}' (counting from 0), is not a token id. Give one flat list "
                                 "of whole numbers",
                                 printable(id.dump(), 40), ids.size(), key));
    ids.push_back(id);
  }
  return ids;
}

Conversation read_conversation(const Json& request) {
  Conversation conversation{.tools = request.value("tools", Json())};
  if (!conversation.tools.is_null()) expect_objects("tools", conversation.tools);
  expect_objects("messages", request["messages"]);
  for (const Json& message : request["messages"])
    conversation.messages.push_back(read_message(strf("messages[{}]", conversation.messages.size()), message));
  return conversation;
}

Json read_variables(const std::string& key, const Json& value) {
  if (!value.is_object() || value.contains("messages"))
    wrong(key, value, R"(an object of the template's other variables, such as {"enable_thinking": false})");
  return value;
}

}  // namespace kgen
