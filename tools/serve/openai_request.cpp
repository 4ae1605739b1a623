#include "tools/serve/openai_request.h"

#include "tools/serve/body.h"
#include "tools/serve/openai_messages.h"

namespace kgen {
namespace {

using Names = std::vector<std::string>;

/// These change no reply. The later ones only tune a sampler that `lacking_fields` keeps off.
const Names& harmless_fields() {
  static const Names kNames = {"model",
                               "user",
                               "metadata",
                               "safety_identifier",
                               "prompt_cache_key",
                               "prompt_cache_retention",
                               "service_tier",
                               "mirostat_tau",
                               "mirostat_eta",
                               "dynatemp_exponent",
                               "xtc_threshold",
                               "dry_base",
                               "dry_allowed_length",
                               "dry_penalty_last_n",
                               "dry_sequence_breakers"};
  return kNames;
}

/// What kgen lacks, each with the value that asks for nothing. Null is where there is none.
const Json& lacking_fields() {
  static const Json kNeutral = Json::parse(R"({
    "response_format": {"type": "text"}, "grammar": "", "json_schema": null,
    "modalities": ["text"], "audio": null, "prediction": null, "web_search_options": null, "verbosity": "medium",
    "functions": [], "function_call": "none", "store": false,
    "echo": false, "suffix": "", "best_of": 1, "add_generation_prompt": true, "reasoning_format": "auto",
    "mirostat": 0, "typical_p": 1, "tfs_z": 1, "top_n_sigma": -1, "dynatemp_range": 0, "xtc_probability": 0,
    "dry_multiplier": 0, "min_keep": 0, "samplers": null, "n_probs": 0, "post_sampling_probs": false,
    "n_keep": 0, "id_slot": -1, "lora": [], "timings_per_token": false, "return_progress": false
  })");
  return kNeutral;
}

Names fields_of(Endpoint endpoint) {
  Names names = {"max_tokens", "max_completion_tokens", "n_predict", "temperature", "n",
                 "stream",     "stream_options",        "logprobs",  "ignore_eos"};
  const Names own =
      endpoint == Endpoint::kCompletion ? Names{"prompt"} : Names{"messages",        "tools",
                                                                  "tool_choice",     "parallel_tool_calls",
                                                                  "top_logprobs",    "chat_template_kwargs",
                                                                  "reasoning_effort"};
  names.insert(names.begin(), own.begin(), own.end());
  names.insert(names.end(), setting_keys().begin(), setting_keys().end());
  return names;
}

void expect_neutral(const std::string& key, const Json& value, const Json& neutral) {
  if (value == neutral) return;
  throw FieldError(key, strf("'{}' is {}, which kgen lacks. Leave it out{}", printable(key),
                             printable(value.dump(), 40), neutral.is_null() ? "" : ", or give " + neutral.dump()));
}

void check_names(Endpoint endpoint, const Json& body) {
  const Names known = fields_of(endpoint);
  for (const auto& [key, value] : body.items()) {
    if (lacking_fields().contains(key)) {
      expect_neutral(key, value, lacking_fields()[key]);
    } else if (std::ranges::count(known, key) == 0 && std::ranges::count(harmless_fields(), key) == 0) {
      unknown_field(key, known);
    }
  }
}

void read_stream_options(OpenAiRequest& request, Json options) {
  if (!options.is_object()) wrong("stream_options", options, R"(an object, such as {"include_usage": true})");
  drop_nulls(options);
  for (const auto& [name, value] : options.items()) {
    const std::string key = "stream_options." + name;
    if (name == "include_usage") {
      request.streams_usage = truth_value(key, value);
    } else if (name == "include_obfuscation" || name == "continuous_usage_stats") {
      expect_neutral(key, value, false);
    } else {
      unknown_field(key, {"stream_options.include_usage"});
    }
  }
}

void read_field(OpenAiRequest& request, const std::string& key, const Json& value) {
  // OpenAI's seeds may be negative. Of those, only llama.cpp's -1 asks for a fresh one.
  if (key == "seed" && value.is_number_integer() && !value.is_number_unsigned() && value != -1) {
    request.settings.seed = static_cast<uint64_t>(value.get<int64_t>());
    return;
  }
  read_setting(request.settings, key, value);
  if (key == "temperature") request.settings.sampling.temperature = real_number(key, value, 0, 100);
  if (key == "n") request.choices_per_prompt = whole_number(key, value, 1, kMostChoices);
  if (key == "ignore_eos") request.ignores_eos = truth_value(key, value);
  if (key == "stream") request.streams = truth_value(key, value);
  if (key == "stream_options") read_stream_options(request, value);
  if (key == "parallel_tool_calls") request.allows_parallel_calls = truth_value(key, value);
  if (key == "chat_template_kwargs") request.template_variables = read_variables(key, value);
}

void read_chat(OpenAiRequest& request, const Json& body) {
  request.prompts.emplace_back(read_openai_conversation(body));
  if (body.contains("reasoning_effort")) {
    const std::string& effort = string_value("reasoning_effort", body["reasoning_effort"]);
    request.template_variables["reasoning_effort"] = effort;
    if (effort == "none") request.template_variables["enable_thinking"] = false;
  }
  if (request.template_variables.contains("tools"))
    wrong("chat_template_kwargs.tools", request.template_variables["tools"], "them in the field 'tools'");
  const int64_t count = whole_number("top_logprobs", body.value("top_logprobs", Json(0)), 0, kMostAlternatives);
  if (truth_value("logprobs", body.value("logprobs", Json(false)))) {
    request.settings.alternatives = count;
  } else if (count > 0) {
    throw FieldError("top_logprobs", "'top_logprobs' needs 'logprobs'. Set that to true");
  }
}

void add_prompt(OpenAiRequest& request, const std::string& key, const Json& prompt) {
  if (!prompt.is_string() && !prompt.is_array()) wrong(key, prompt, "a string, or a list of token ids");
  if (prompt.is_string()) {
    request.prompts.emplace_back(prompt.get<std::string>());
  } else {
    request.prompts.emplace_back(read_ids(key, prompt));
  }
}

void read_completion(OpenAiRequest& request, const Json& body) {
  const Json& prompt = required_field(body, "prompt");
  if (prompt.is_array() && !prompt.empty() && !prompt[0].is_number()) {
    if (std::ssize(prompt) * request.choices_per_prompt > kMostChoices)
      throw FieldError("prompt",
                       strf("'prompt' has {} prompts and 'n' is {}, but a request has at most {} choices. Split it",
                            prompt.size(), request.choices_per_prompt, kMostChoices));
    for (size_t i = 0; i < prompt.size(); i++) add_prompt(request, strf("prompt[{}]", i), prompt[i]);
  } else {
    add_prompt(request, "prompt", prompt);
  }
  if (body.contains("logprobs"))
    request.settings.alternatives = whole_number("logprobs", body["logprobs"], 0, kMostAlternatives);
}

}  // namespace

OpenAiRequest read_openai_request(Endpoint endpoint, std::string_view body, const RequestSettings& defaults) {
  const Json fields = parse_body(body);
  check_names(endpoint, fields);
  OpenAiRequest request{.endpoint = endpoint, .settings = defaults};
  for (const auto& [key, value] : fields.items()) read_field(request, key, value);
  // Of these three names for one thing, the later wins.
  for (const char* key : {"n_predict", "max_tokens", "max_completion_tokens"})
    if (fields.contains(key)) request.settings.limit = whole_number(key, fields[key], -1, int64_t{1} << 53);
  if (endpoint == Endpoint::kChat) {
    read_chat(request, fields);
  } else {
    read_completion(request, fields);
  }
  return request;
}

}  // namespace kgen
