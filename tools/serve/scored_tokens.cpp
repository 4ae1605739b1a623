#include "tools/serve/scored_tokens.h"

namespace kgen {
namespace {

/// JSON has no infinity, and this is OpenAI's stand-in for it.
double finite(float log_probability) { return std::max<double>(log_probability, -9999); }

Json chat_entry(const ServedModel& model, Token token, float log_probability) {
  const std::string label = model.label(token);
  return {{"id", token},
          {"token", label},
          {"logprob", finite(log_probability)},
          {"bytes", std::vector<uint8_t>(label.begin(), label.end())}};
}

/// Here tokens are the keys of an object, so OpenAI spells out those that are only a part of a character.
std::string completion_label(const std::string& bytes) {
  if (as_utf8(bytes) == bytes) return bytes;
  return "bytes:" + join(bytes, "", [](char byte) { return strf("\\x{:02x}", static_cast<uint8_t>(byte)); });
}

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

}  // namespace

Json ScoredTokens::take(Endpoint endpoint, const ServedModel& model) {
  Json result = endpoint == Endpoint::kChat ? for_chat(model) : for_completion(model);
  tokens_.clear();
  return result;
}

Json ScoredTokens::for_chat(const ServedModel& model) const {
  Json content = Json::array();
  for (const auto& [token, scores] : tokens_) {
    Json likeliest = Json::array();
    for (const auto& [other, value] : scores.likeliest) likeliest.push_back(chat_entry(model, other, value));
    content.push_back(chat_entry(model, token, scores.chosen));
    content.back()["top_logprobs"] = std::move(likeliest);
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json ScoredTokens::for_completion(const ServedModel& model) {
  Json result = {{"tokens", Json::array()},
                 {"token_logprobs", Json::array()},
                 {"top_logprobs", Json::array()},
                 {"text_offset", Json::array()}};
  for (const auto& [token, scores] : tokens_) {
    const std::string bytes = model.label(token);
    // Where two tokens have one text, the likelier keeps it. The chosen token is always there, as with OpenAI.
    Json likeliest = Json::object();
    for (const auto& [other, value] : scores.likeliest)
      likeliest.emplace(completion_label(model.label(other)), finite(value));
    likeliest.emplace(completion_label(bytes), finite(scores.chosen));
    result["tokens"].push_back(completion_label(bytes));
    result["token_logprobs"].push_back(finite(scores.chosen));
    result["top_logprobs"].push_back(std::move(likeliest));
    result["text_offset"].push_back(characters_);
    if (const Tokenizer* tokenizer = model.usable_tokenizer())
      characters_ += std::ranges::count_if(tokenizer->piece(token), starts_character);
  }
  return result;
}

}  // namespace kgen
