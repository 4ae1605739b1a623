#include "executor/text/chat.h"

#include <algorithm>
#include <utility>

namespace kgen {

ChatFormat::ChatFormat(const GgufFiles& files, const Tokenizer& tokenizer, std::string source)
    : tokenizer_(tokenizer), source_(std::move(source)) {
  if (source_.empty() && !exists(files))
    refuse(
        "{} has no chat template ('tokenizer.chat_template'). Give one with --chat-template-file, or use a raw prompt",
        files.name());
  source_with_tools_ = source_;
  if (source_.empty()) {
    source_ = files.text("tokenizer.chat_template");
    source_with_tools_ = files.text("tokenizer.chat_template.tool_use", source_);
  }
  replies_ = ReplyFormat::of(source_with_tools_, tokenizer);
  history_needs_ = HistoryNeeds::of(source_with_tools_, replies_.calls);
}

jinja::Rendered ChatFormat::render(const Conversation& conversation) const {
  const Json trusted = {{"add_generation_prompt", true},
                        {"bos_token", tokenizer_.spelling(tokenizer_.bos())},
                        {"eos_token", tokenizer_.spelling(tokenizer_.eos())}};
  Json typed = conversation.variables;
  typed["messages"] = adapted_history(conversation.messages, history_needs_);
  if (!conversation.tools.is_null()) typed["tools"] = conversation.tools;
  return jinja::render(conversation.tools.empty() ? source_ : source_with_tools_, trusted, typed);
}

std::optional<std::vector<Token>> ChatFormat::prompt(const Conversation& conversation, size_t most) const {
  return tokens_of(render(conversation), most);
}

std::optional<std::vector<Token>> ChatFormat::tokens_of(jinja::Rendered rendered, size_t most) const {
  // The tokenizer puts BOS back. Some add a space only at the start of a text, which is what follows the template's
  // BOS.
  if (const std::string bos = tokenizer_.spelling(tokenizer_.bos());
      tokenizer_.adds_bos() && !bos.empty() && rendered.text.starts_with(bos) && !rendered.typed[0]) {
    rendered.text.erase(0, bos.size());
    rendered.typed.erase(rendered.typed.begin(), rendered.typed.begin() + std::ssize(bos));
  }
  return tokenizer_.encode(rendered.text, {.typed = std::move(rendered.typed)}, most);
}

std::string Detokenizer::add(Token token) {
  const bool is_shown = std::ranges::count(shown_, token) > 0;
  const std::string bytes = is_shown ? tokenizer_.spelling(token) : tokenizer_.piece(token);
  return stream_.add(
      std::string_view(bytes).substr(!bytes.empty() && std::exchange(strips_, false) && bytes[0] == ' ' ? 1 : 0));
}

}  // namespace kgen
