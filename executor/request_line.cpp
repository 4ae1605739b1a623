#include "executor/request_line.h"

#include <cmath>

namespace kgen {
namespace {

constexpr int kDeepest = 32;
/// An object finds a key by looking at all the others, so its size costs its square.
constexpr int kMostKeys = 1024;

/// A first pass keeps nothing, and refuses what would be slow to keep.
Json parse_json(std::string_view text) {
  if (text.size() > kMostRequestBytes)
    refuse("the JSON has {} bytes, past the limit of {} MiB. Shorten it", text.size(), kMostRequestBytes >> 20);
  std::array<int, kDeepest + 2> keys{};
  const auto within_limits = [&](int depth, Json::parse_event_t event, Json&) {
    if (depth > kDeepest) refuse("the JSON is nested more than {} deep. Flatten it", kDeepest);
    if (event == Json::parse_event_t::object_start) keys[depth + 1] = 0;
    if (event == Json::parse_event_t::key && ++keys[depth] > kMostKeys)
      refuse("an object of the JSON has more than {} keys. Use fewer", kMostKeys);
    return false;
  };
  try {
    std::ignore = Json::parse(text, within_limits);
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message starts with the name of its exception, in brackets.
    const std::string_view why = error.what();
    refuse("this is not JSON: {}", printable(why.substr(why.find("] ") + 2), 300));
  }
}

[[noreturn]] void wrong(const std::string& key, const Json& value, std::string_view wanted) {
  refuse("'{}' is {}. Give {}", key, printable(value.dump(), 40), wanted);
}

int64_t whole_number(const std::string& key, const Json& value, int64_t lowest, int64_t highest) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (!(number >= static_cast<double>(lowest) && number <= static_cast<double>(highest)) ||
      number != std::trunc(number))
    wrong(key, value, strf("a whole number from {} to {}", lowest, highest));
  return static_cast<int64_t>(number);
}

double real_number(const std::string& key, const Json& value, double lowest, double highest) {
  if (!value.is_number() || value < lowest || value > highest)
    wrong(key, value, strf("a number from {} to {}", lowest, highest));
  return value;
}

std::optional<uint64_t> read_seed(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  const int64_t seed = whole_number("seed", value, -1, int64_t{1} << 53);
  return seed < 0 ? std::nullopt : std::optional<uint64_t>(seed);
}

std::vector<Token> read_ids(const Json& value) {
  if (!value.is_array() || value.empty()) wrong("prompt_ids", value, "a list of token ids, such as [1, 2, 3]");
  std::vector<Token> ids;
  for (const Json& id : value) {
    if (!id.is_number_unsigned() || id > INT32_MAX)
      refuse(
          "{}, at position {} of 'prompt_ids' (counting from 0), is not a token id. Give one flat list of whole "
          "numbers",
          printable(id.dump(), 40), ids.size());
    ids.push_back(id);
  }
  return ids;
}

void expect_objects(const std::string& key, const Json& value) {
  if (!value.is_array() || !std::ranges::all_of(value, &Json::is_object)) wrong(key, value, "a list of objects");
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

Conversation read_conversation(const Json& request) {
  Conversation conversation{.tools = request.value("tools", Json())};
  if (!conversation.tools.is_null()) expect_objects("tools", conversation.tools);
  expect_objects("messages", request["messages"]);
  for (const Json& message : request["messages"])
    conversation.messages.push_back(read_message(strf("messages[{}]", conversation.messages.size()), message));
  return conversation;
}

Json checked_variables(const std::string& key, const Json& value) {
  if (!value.is_object() || value.contains("messages"))
    wrong(key, value, R"(an object of the template's other variables, such as {"enable_thinking": false})");
  return value;
}

void read_key(RequestLine& line, const std::string& key, const Json& value) {
  Sampling& sampling = line.settings.sampling;
  if (key == "id") line.id = value;
  if (key == "n") line.settings.limit = whole_number(key, value, -1, int64_t{1} << 62);
  if (key == "seed") line.settings.seed = read_seed(value);
  if (key == "temp") sampling.temperature = real_number(key, value, 0, 100);
  if (key == "top_k") sampling.top_k = whole_number(key, value, 0, INT32_MAX);
  if (key == "top_p") sampling.top_p = real_number(key, value, 0, 1);
  if (key == "min_p") sampling.min_p = real_number(key, value, 0, 1);
  if (key == "repeat_penalty") sampling.repeat_penalty = real_number(key, value, 0.01, 100);
  if (key == "chat_template_kwargs") line.template_variables = checked_variables(key, value);
  if (key == "prompt_ids") line.prompt = read_ids(value);
  if (key != "prompt") return;
  if (!value.is_string()) wrong(key, value, "a string; token ids go in prompt_ids");
  line.prompt = value.get<std::string>();
}

}  // namespace

RequestLine read_request_line(std::string_view line, const RequestSettings& defaults) {
  static const std::vector<std::string> kKeys = {
      "prompt", "prompt_ids", "messages", "tools", "chat_template_kwargs", "id", "n", "seed",
      "temp",   "top_k",      "top_p",    "min_p", "repeat_penalty"};
  const Json request = parse_json(line);
  if (request.is_string()) return {.prompt = request.get<std::string>(), .settings = defaults};
  if (request.count("prompt") + request.count("prompt_ids") + request.count("messages") != 1)
    refuse("a request needs one of prompt, prompt_ids and messages");
  if (request.contains("tools") && !request.contains("messages"))
    refuse("'tools' needs messages. Give the prompt as those");
  RequestLine result{.settings = defaults};
  for (const auto& [key, value] : request.items()) {
    if (std::ranges::count(kKeys, key) == 0)
      refuse("unknown key '{}'; {}", printable(key), suggest(key, kKeys, "the keys are"));
    read_key(result, key, value);
  }
  if (request.contains("messages")) result.prompt = read_conversation(request);
  return result;
}

Json read_template_variables(std::string_view text) {
  Json value;
  try {
    value = parse_json(text);
  } catch (const Error& error) {
    refuse("--chat-template-kwargs: {}", error.what());
  }
  return checked_variables("--chat-template-kwargs", value);
}

}  // namespace kgen
