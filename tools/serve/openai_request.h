// The body of a request to /v1/chat/completions or /v1/completions. No field is dropped without a word.
#pragma once

#include "executor/request_line.h"

namespace kgen {

/// Of one request: its prompts times its `n`.
constexpr int64_t kMostChoices = 128;

enum class Endpoint : uint8_t { kChat, kCompletion };

struct OpenAiRequest {
  Endpoint endpoint = Endpoint::kChat;
  /// A chat has one, which is a conversation.
  std::vector<decltype(RequestLine::prompt)> prompts;
  Json template_variables = Json::object();
  RequestSettings settings;
  int64_t choices_per_prompt = 1;
  std::optional<bool> ignores_eos;
  bool streams = false;
  bool streams_usage = false;
  bool allows_parallel_calls = true;

  /// The field that holds the prompts.
  std::string prompt_field() const { return endpoint == Endpoint::kChat ? "messages" : "prompt"; }
};

/// A refusal is a FieldError wherever one field is to blame.
OpenAiRequest read_openai_request(Endpoint endpoint, std::string_view body, const RequestSettings& defaults);

}  // namespace kgen
