// From a conversation to the tokens of its prompt, through the model's chat template.
#pragma once

#include "executor/text/tokenizer.h"
#include "executor/text/utf8.h"

namespace kgen {

struct Message {
  std::string role, content;
};

class ChatFormat {
 public:
  /// An empty `source` is the file's own template. Refuses a model that has none.
  ChatFormat(const GgufFiles& files, const Tokenizer& tokenizer, std::string source = "");
  static bool exists(const GgufFiles& files) { return files.has("tokenizer.chat_template"); }

  /// Ends where the assistant's next turn begins. Control tokens within a message stay text.
  std::vector<Token> prompt(const std::vector<Message>& messages) const;

 private:
  const Tokenizer& tokenizer_;
  std::string source_;
};

/// Turns generated tokens into text, in whole characters.
class Detokenizer {
 public:
  /// With `fresh` the tokens start a text of their own, such as a reply.
  Detokenizer(const Tokenizer& tokenizer, bool fresh)
      : tokenizer_(tokenizer), strips_(fresh && tokenizer.adds_space()) {}

  std::string add(Token token);
  std::string finish() { return stream_.finish(); }

 private:
  const Tokenizer& tokenizer_;
  bool strips_;
  Utf8Stream stream_;
};

}  // namespace kgen
