// What the server knows of its model. None of it changes after `attach`, so all threads may use it at once.
#pragma once

#include "executor/text/reply_parser.h"
#include "tools/infer/commands.h"
#include "tools/serve/openai_request.h"

namespace kgen {

/// One reply of the several that a request may ask for.
struct PreparedChoice {
  Request request;
  std::optional<ReplyParser> parser;  ///< In a chat.
};

class ServedModel {
 public:
  /// An empty `alias` is the name of the file.
  ServedModel(const Model& model, const std::string& alias, const ChatFlags& chat, const SamplingFlags& sampling);
  /// Once the weights are loaded.
  void attach(const Engine& engine, const Generator& generator);

  const std::string& name() const { return name_; }
  const RequestSettings& defaults() const { return defaults_; }
  /// Null for a model that takes only token ids.
  const Tokenizer* usable_tokenizer() const { return prompter_.usable_tokenizer(); }
  /// Empty if it can chat, and otherwise why not.
  const std::string& chat_lack() const { return chat_lack_; }

  /// The choices of each prompt follow each other. The generator has accepted them all.
  std::vector<PreparedChoice> prepare(const OpenAiRequest& request) const;
  /// The bytes of a token, or the spelling of a control token. With no tokenizer, its id.
  std::string label(Token token) const;

  // The bodies of the responses of /v1/models/NAME, /tokenize and /detokenize.
  Json description() const;
  Json tokenize(std::string_view body) const;
  Json detokenize(std::string_view body) const;

 private:
  const Tokenizer& tokenizer_for(const std::string& field) const;
  std::vector<PreparedChoice> prepare_chat(const OpenAiRequest& request) const;
  std::vector<PreparedChoice> prepare_completion(const OpenAiRequest& request) const;
  /// `tokens` is empty for a prompt that the tokenizer gave up on.
  Request checked_request(const OpenAiRequest& request, std::optional<std::vector<Token>> tokens) const;

  const Model& model_;
  std::string name_;
  SamplingFlags sampling_;
  RequestSettings defaults_;
  Prompter prompter_;
  const ChatFormat* format_ = nullptr;
  std::string chat_lack_;
  int64_t spelled_tokens_ = 0;  ///< A model may have more rows than its vocabulary has tokens.
  int64_t start_time_;

  const Generator* generator_ = nullptr;
  int64_t context_ = 0;
  int64_t vocabulary_ = 0;
};

}  // namespace kgen
