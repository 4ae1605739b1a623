#include "executor/request_line.h"

namespace kgen {
namespace {

std::vector<std::string> all_keys() {
  std::vector<std::string> keys = {"prompt", "prompt_ids", "messages", "tools",   "chat_template_kwargs",
                                   "id",     "n",          "temp",     "logprobs"};
  keys.insert(keys.end(), setting_keys().begin(), setting_keys().end());
  return keys;
}

void read_key(RequestLine& line, const std::string& key, const Json& value) {
  read_setting(line.settings, key, value);
  if (key == "id") line.id = value;
  if (key == "n") line.settings.limit = whole_number(key, value, -1, int64_t{1} << 62);
  if (key == "temp") line.settings.sampling.temperature = real_number(key, value, 0, 100);
  if (key == "logprobs") line.settings.alternatives = whole_number(key, value, 0, kMostAlternatives);
  if (key == "chat_template_kwargs") line.template_variables = read_variables(key, value);
  if (key == "prompt_ids") line.prompt = read_ids(key, value);
  if (key != "prompt") return;
  if (!value.is_string()) wrong(key, value, "a string; token ids go in prompt_ids");
  line.prompt = value.get<std::string>();
}

}  // namespace

RequestLine read_request_line(std::string_view line, const RequestSettings& defaults) {
  static const std::vector<std::string> kKeys = all_keys();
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
  return read_variables("--chat-template-kwargs", value);
}

}  // namespace kgen
