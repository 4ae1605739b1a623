// What a file says about each token: its spelling, its kind, and whether it starts a text or ends a reply.
#pragma once

#include <unordered_map>

#include "executor/token.h"
#include "formats/model.h"
#include "support/error.h"

namespace kgen {

class Vocabulary {
 public:
  /// As 'tokenizer.ggml.token_type' numbers them.
  enum Kind : uint8_t { kUndefined, kNormal, kUnknown, kControl, kUserDefined, kUnused, kByte };

  /// Keeps views into `files`.
  explicit Vocabulary(const GgufFiles& files);

  Token size() const { return static_cast<Token>(spellings_.size()); }
  std::string_view spelling(Token token) const { return spellings_[token]; }
  Kind kind(Token token) const { return kinds_[token]; }
  /// -1 if no token has that spelling.
  Token find(std::string_view spelling) const;

  // Each is -1 where the model has none.
  Token bos() const { return bos_; }
  Token eos() const { return eos_; }
  Token unknown() const { return unknown_; }

  const std::vector<Token>& stop_tokens() const { return stop_tokens_; }
  const std::vector<Token>& suppressed_tokens() const { return suppressed_tokens_; }

  /// Harmony is gpt-oss's format, in which one reply is several messages, each on a named channel.
  bool is_harmony() const { return is_harmony_; }
  /// Whether it is one of the control tokens that part those messages. A reply cannot be read without them.
  bool marks_channel(Token token) const;

 private:
  void read_kinds(const GgufFiles& files);
  void find_stop_tokens(const GgufFiles& files);

  std::vector<std::string_view> spellings_;
  std::vector<Kind> kinds_;
  std::unordered_map<std::string_view, Token> ids_;
  Token bos_, eos_, unknown_;
  bool is_harmony_;
  std::vector<Token> stop_tokens_, suppressed_tokens_;
};

}  // namespace kgen
