// How a family of models writes its reasoning and its calls of tools.
#pragma once

#include "executor/text/tokenizer.h"

namespace kgen {

enum class CallSyntax : uint8_t {
  kUnknown,
  kHermes,      ///< <tool_call>{"name": "f", "arguments": {"x": 1}}</tool_call>
  kParameters,  ///< <tool_call><function=f><parameter=x>1</parameter></function></tool_call>
  kLlama,       ///< {"name": "f", "parameters": {"x": 1}}, which may follow <|python_tag|>
  kGemma,       ///< <|tool_call>call:f{x:1,y:<|"|>text<|"|>}<tool_call|>
  kHarmony,     ///< <|channel|>commentary to=functions.f<|message|>{"x": 1}
};

struct ReplyFormat {
  CallSyntax calls = CallSyntax::kUnknown;
  /// Both are empty for a model that does not reason, and for harmony, whose messages have headers instead.
  std::string_view reasoning_start;
  std::string_view reasoning_end;
  /// Gemma 4's marks are never text, so it may reason at any point. <think> counts only at the start of a reply.
  bool reasons_anywhere = false;

  /// The vocabulary's tokens among the marks of reasoning, and among those of calls.
  std::vector<Token> reasoning_tokens;
  std::vector<Token> call_tokens;

  /// `source` is the text of a chat template.
  static ReplyFormat of(std::string_view source, const Tokenizer& tokenizer);
};

}  // namespace kgen
