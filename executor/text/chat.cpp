#include "executor/text/chat.h"

#include <algorithm>
#include <utility>

namespace kgen {
namespace {

/// A reply in harmony, as it is printed, has the model's reasoning and its answer on two channels:
///
///     <|channel|>analysis<|message|>It is a greeting.<|end|><|start|>assistant<|channel|>final<|message|>Hello!
///
/// The template refuses that as the content of an earlier turn. It wants the parts, as `thinking` and `content`.
void part_channels(Json& message) {
  constexpr std::string_view kBody = "<|message|>";
  if (!message.is_object() || message.value("role", Json()) != "assistant") return;
  const Json reply = message.value("content", Json());
  if (!reply.is_string()) return;
  std::string_view rest = reply.get_ref<const std::string&>();
  if (!rest.starts_with("<|channel|>")) return;
  std::string thinking;
  std::string content;
  for (size_t at = rest.find(kBody); at != std::string_view::npos; at = rest.find(kBody)) {
    const bool is_reasoning = rest.substr(0, at).find("<|channel|>analysis") != std::string_view::npos;
    rest.remove_prefix(at + kBody.size());
    const std::string_view body = rest.substr(0, rest.find("<|end|>"));
    (is_reasoning ? thinking : content) += body;
    rest.remove_prefix(body.size());
  }
  message["content"] = content;
  if (!thinking.empty()) message["thinking"] = thinking;
}

}  // namespace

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
  if (tokenizer_.is_harmony())
    for (Json& message : typed["messages"]) part_channels(message);
  if (!conversation.tools.is_null()) typed["tools"] = conversation.tools;
  return jinja::render(conversation.tools.empty() ? source_ : source_with_tools_, trusted, typed);
}

std::optional<std::vector<Token>> ChatFormat::prompt(const Conversation& conversation, size_t most) const {
  jinja::Rendered rendered = render(conversation);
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
