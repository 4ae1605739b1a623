#include "executor/text/chat.h"

#include <utility>

namespace kgen {

ChatFormat::ChatFormat(const GgufFiles& files, const Tokenizer& tokenizer, std::string source)
    : tokenizer_(tokenizer), source_(std::move(source)) {
  if (source_.empty() && !exists(files))
    refuse(
        "{} has no chat template ('tokenizer.chat_template'). Give one with --chat-template-file, or use a raw prompt",
        files.name());
  source_with_tools_ = source_;
  if (!source_.empty()) return;
  source_ = files.text("tokenizer.chat_template");
  source_with_tools_ = files.text("tokenizer.chat_template.tool_use", source_);
}

jinja::Rendered ChatFormat::render(const Conversation& conversation) const {
  const Json trusted = {{"add_generation_prompt", true},
                        {"bos_token", tokenizer_.spelling(tokenizer_.bos())},
                        {"eos_token", tokenizer_.spelling(tokenizer_.eos())}};
  Json typed = conversation.variables;
  typed["messages"] = conversation.messages;
  if (!conversation.tools.is_null()) typed["tools"] = conversation.tools;
  return jinja::render(conversation.tools.empty() ? source_ : source_with_tools_, trusted, typed);
}

std::optional<std::vector<Token>> ChatFormat::prompt(const Conversation& conversation, size_t most) const {
  jinja::Rendered rendered = render(conversation);
  return tokenizer_.encode(rendered.text, {.typed = std::move(rendered.typed)}, most);
}

std::string Detokenizer::add(Token token) {
  const std::string bytes = tokenizer_.piece(token);
  return stream_.add(
      std::string_view(bytes).substr(!bytes.empty() && std::exchange(strips_, false) && bytes[0] == ' ' ? 1 : 0));
}

}  // namespace kgen
