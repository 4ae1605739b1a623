// Parts a model's reply into its reasoning, its answer and its calls of tools, as the text arrives.
#pragma once

#include <memory>

#include "executor/text/chat.h"

namespace kgen {

struct ToolCall {
  std::string name;
  std::string arguments;  ///< A JSON object, as text.
};

/// What is new since the last piece. A call appears once, when it is whole.
struct ReplyPiece {
  std::string reasoning;
  std::string content;
  std::vector<ToolCall> calls;
};

class ReplyParser {
 public:
  /// `prompt` is the rendered text that the reply follows, which may have opened the reasoning. Calls are looked for
  /// only where `tools` has any. The parser keeps nothing of its arguments by reference.
  ReplyParser(const ChatFormat& format, std::string_view prompt, const Json& tools);
  ReplyParser(ReplyParser&&) noexcept;
  ~ReplyParser();

  /// Whether kgen can read the calls of the models that use this template.
  static bool reads_calls(const ChatFormat& format);
  /// The control tokens that must be in the text, for Request::shown_tokens.
  const std::vector<Token>& marks() const;

  ReplyPiece add(std::string_view text);
  /// Gives what was held back. A call that is cut short or malformed becomes content.
  ReplyPiece finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace kgen
