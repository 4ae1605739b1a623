// From a conversation to the tokens of its prompt, through the model's chat template.
#pragma once

#include "executor/text/history.h"
#include "executor/text/jinja/template.h"
#include "executor/text/tokenizer.h"
#include "executor/text/utf8.h"

namespace kgen {

/// In the shapes of OpenAI's API, which are what templates expect.
struct Conversation {
  Json messages = Json::array();
  Json tools;                       ///< Null for none.
  Json variables = Json::object();  ///< More of the template's, such as enable_thinking.

  static Json message(std::string_view role, std::string_view content) {
    return {{"role", role}, {"content", content}};
  }
};

/// Any number of threads may use one at once.
class ChatFormat {
 public:
  /// An empty `source` is the file's own template. Refuses a model that has none.
  ChatFormat(const GgufFiles& files, const Tokenizer& tokenizer, std::string source = "");
  static bool exists(const GgufFiles& files) { return files.has("tokenizer.chat_template"); }

  /// Ends where the assistant's next turn begins.
  jinja::Rendered render(const Conversation& conversation) const;
  /// Its tokens, unless there are more than `most`. Control tokens that the conversation spells out stay text.
  std::optional<std::vector<Token>> prompt(const Conversation& conversation, size_t most = SIZE_MAX) const;
  /// The same from what `render` gave, for a caller that needs the text too.
  std::optional<std::vector<Token>> tokens_of(jinja::Rendered rendered, size_t most = SIZE_MAX) const;

  const ReplyFormat& replies() const { return replies_; }

 private:
  const Tokenizer& tokenizer_;
  std::string source_;
  std::string source_with_tools_;
  ReplyFormat replies_;
  HistoryNeeds history_needs_;
};

/// Turns generated tokens into text, in whole characters.
class Detokenizer {
 public:
  /// With `fresh` the tokens start a text of their own, such as a reply. Control tokens have no text, but those
  /// in `shown` appear as they are spelled.
  Detokenizer(const Tokenizer& tokenizer, bool fresh, std::vector<Token> shown = {})
      : tokenizer_(tokenizer), shown_(std::move(shown)), strips_(fresh && tokenizer.adds_space()) {}

  std::string add(Token token);
  std::string finish() { return stream_.finish(); }

 private:
  const Tokenizer& tokenizer_;
  std::vector<Token> shown_;
  bool strips_;
  Utf8Stream stream_;
};

}  // namespace kgen
