#include "executor/text/replies/format.h"

namespace kgen {
namespace {

using Spellings = std::vector<std::string_view>;

bool has(std::string_view source, std::string_view text) { return source.find(text) != std::string_view::npos; }

/// A template spells the marks of a call, since it has to render those of earlier turns.
CallSyntax call_syntax(std::string_view source, const Tokenizer& tokenizer) {
  if (tokenizer.is_harmony() || (has(source, "<|channel|>") && has(source, "<|message|>"))) return CallSyntax::kHarmony;
  if (has(source, "<|tool_call>")) return CallSyntax::kGemma;
  if (has(source, "<tool_call>")) {
    if (has(source, "<function=") && has(source, "<parameter=")) return CallSyntax::kParameters;
    // GLM and Apriel have the same tag, around calls of their own kinds.
    if (has(source, "<arg_key>") || has(source, "<tool_calls>")) return CallSyntax::kUnknown;
    return CallSyntax::kHermes;
  }
  if (has(source, "ipython") && has(source, R"("parameters": )")) return CallSyntax::kLlama;
  return CallSyntax::kUnknown;
}

Spellings call_spellings(CallSyntax syntax) {
  if (syntax == CallSyntax::kHermes || syntax == CallSyntax::kParameters) return {"<tool_call>", "</tool_call>"};
  if (syntax == CallSyntax::kLlama) return {"<|python_tag|>"};
  if (syntax == CallSyntax::kGemma) return {"<|tool_call>", "<tool_call|>", R"(<|"|>)"};
  return {};
}

std::vector<Token> tokens_among(const Spellings& spellings, const Tokenizer& tokenizer) {
  std::vector<Token> tokens;
  for (const std::string_view spelling : spellings)
    if (const Token token = tokenizer.find(spelling); token >= 0) tokens.push_back(token);
  return tokens;
}

}  // namespace

ReplyFormat ReplyFormat::of(std::string_view source, const Tokenizer& tokenizer) {
  ReplyFormat format{.calls = call_syntax(source, tokenizer)};
  format.call_tokens = tokens_among(call_spellings(format.calls), tokenizer);
  if (format.calls == CallSyntax::kHarmony) {
    format.reasoning_tokens =
        tokens_among({"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"}, tokenizer);
  } else if (has(source, "<|channel>")) {
    format.reasoning_start = "<|channel>thought";
    format.reasoning_end = "<channel|>";
    format.reasons_anywhere = true;
    format.reasoning_tokens = tokens_among({"<|channel>", "<channel|>"}, tokenizer);
  } else if (has(source, "<think>") || has(source, "</think>") || tokenizer.find("<think>") >= 0) {
    format.reasoning_start = "<think>";
    format.reasoning_end = "</think>";
    format.reasoning_tokens = tokens_among({"<think>", "</think>"}, tokenizer);
  }
  return format;
}

}  // namespace kgen
