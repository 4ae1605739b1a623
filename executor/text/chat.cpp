#include "executor/text/chat.h"

#include <utility>

#include "executor/text/template.h"

namespace kgen {

ChatFormat::ChatFormat(const GgufFiles& files, const Tokenizer& tokenizer, std::string source)
    : tokenizer_(tokenizer), source_(std::move(source)) {
  if (source_.empty() && !exists(files))
    refuse(
        "{} has no chat template ('tokenizer.chat_template'). Give one with --chat-template-file, or use a raw prompt",
        files.name());
  if (source_.empty()) source_ = files.text("tokenizer.chat_template");
}

std::vector<Token> ChatFormat::prompt(const std::vector<Message>& messages) const {
  jinja::Value list = jinja::Value::array();
  for (const Message& message : messages)
    list.push_back({{"role", tokenizer_.as_text(message.role)}, {"content", tokenizer_.as_text(message.content)}});
  const jinja::Value variables = {{"messages", list},
                                  {"add_generation_prompt", true},
                                  {"bos_token", tokenizer_.spelling(tokenizer_.bos())},
                                  {"eos_token", tokenizer_.spelling(tokenizer_.eos())}};
  return tokenizer_.encode(jinja::render(source_, variables), true, Tokenizer::Specials::kMarked);
}

std::string Detokenizer::add(Token token) {
  const std::string bytes = tokenizer_.piece(token);
  return stream_.add(
      std::string_view(bytes).substr(!bytes.empty() && std::exchange(strips_, false) && bytes[0] == ' ' ? 1 : 0));
}

}  // namespace kgen
