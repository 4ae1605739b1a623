#include "tools/infer/prompts.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <utility>

#include "tools/cli/console.h"

namespace kgen {

void PromptFlags::declare(Flags& flags, bool with_ids) {
  flags.text("-p,--prompt", prompt, "TEXT", "The text");
  flags.text("-f,--file", file, "FILE", "The text, from a file; - is standard input");
  if (with_ids) flags.text("--prompt-ids", ids, "LIST", "Token ids in place of text, such as 1,2,3");
}

void PromptFlags::expect_one() const {
  const int count = (prompt != kNotGiven ? 1 : 0) + (file.empty() ? 0 : 1) + (ids.empty() ? 0 : 1);
  if (count != 1)
    throw Exit{kBadUsage, count == 0 ? "there is no text. Give it with -p or -f"
                                     : "the text is given twice. Use one of -p, -f and --prompt-ids"};
}

std::string PromptFlags::text() const { return file.empty() ? prompt : read_text(file); }

std::vector<Token> PromptFlags::tokens() const {
  std::vector<Token> all;
  for (const std::string& word : split(ids, ", \t\r\n[]")) {
    const std::optional<int64_t> id = parse_integer(word);
    if (!id || !std::in_range<Token>(*id))
      refuse(
          "'{}', at position {} of --prompt-ids (counting from 0), is not a token id. Give whole numbers, such as "
          "1,2,3",
          printable(word), all.size());
    all.push_back(static_cast<Token>(*id));
  }
  if (all.empty()) refuse("--prompt-ids has no ids. Give whole numbers, such as 1,2,3");
  return all;
}

std::string read_text(const std::string& path) {
  const std::string bytes = read_file(path, kMaxTextBytes);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    refuse("'{}' is in UTF-16. Save it as UTF-8", path);
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; i < bytes.size(); i++)
    if (bytes[i] != '\r' || bytes[i + 1] != '\n') text += bytes[i];
  return text;
}

void PromptFlags::warn_of_unread_input() const {
  int waiting = 0;
  if (given() && file != "-" && isatty(STDIN_FILENO) == 0 && ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 &&
      waiting > 0)
    warn("standard input is not read beside -p, -f or --prompt-ids. To make it the prompt, give `-f -` alone");
}

void ChatFlags::declare(Flags& flags) {
  flags.text("--system-prompt", system, "TEXT", "(-sys) The system message");
  flags.text("--chat-template-file", template_file, "FILE", "A Jinja template, in place of the model's");
  flags.text("--chat-template-kwargs", template_variables, "JSON",
             R"(More variables of the template, such as {"enable_thinking": false})");
}

Prompter::Prompter(const GgufFiles& files, const ChatFlags& flags, bool chat) : files_(files), chat_(chat) {
  if (Tokenizer::is_usable(files)) tokenizer_.emplace(files);
  if (!flags.template_file.empty()) source_ = read_text(flags.template_file);
  if (!flags.template_variables.empty()) opening_.variables = read_template_variables(flags.template_variables);
  if (!flags.system.empty()) opening_.messages.push_back(Conversation::message("system", flags.system));
}

const Tokenizer& Prompter::tokenizer() { return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(files_); }

const ChatFormat& Prompter::format() { return format_ ? *format_ : format_.emplace(files_, tokenizer(), source_); }

std::optional<Conversation> Prompter::conversation_of(const RequestLine& request) const {
  Conversation result = opening_;
  result.variables.update(request.template_variables);
  if (const auto* own = std::get_if<Conversation>(&request.prompt)) {
    if (!own->messages.empty() && own->messages[0]["role"] == "system") result.messages.clear();
    result.messages.insert(result.messages.end(), own->messages.begin(), own->messages.end());
    result.tools = own->tools;
    return result;
  }
  if (const auto* text = std::get_if<std::string>(&request.prompt); text && chat_) {
    result.messages.push_back(Conversation::message("user", *text));
    return result;
  }
  if (!request.template_variables.empty())
    refuse("'chat_template_kwargs' needs the chat template. Give messages, or a prompt with --chat");
  return std::nullopt;
}

std::vector<Token> Prompter::tokens_of(const RequestLine& request, int64_t context) {
  // Up to this many, the refusal is quick anyway, and can give the count.
  constexpr int64_t kCounted = 1 << 16;
  const size_t most = std::max(context, kCounted);
  const std::optional<Conversation> conversation = conversation_of(request);
  if (const auto* ids = std::get_if<std::vector<Token>>(&request.prompt)) return *ids;
  std::optional<std::vector<Token>> tokens = conversation
                                                 ? format().prompt(*conversation, most)
                                                 : tokenizer().encode(std::get<std::string>(request.prompt), {}, most);
  if (!tokens)
    refuse("the prompt has more than {} tokens, and the context holds {}. Shorten it, or raise -c", most, context);
  return std::move(*tokens);
}

void for_each_line(const std::string& path, const std::function<void(std::string_view, size_t)>& take) {
  const std::string text = read_text(path);
  size_t number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    number++;
    if (line.find_first_not_of(" \t") != std::string_view::npos) blame_line(path, number, [&] { take(line, number); });
  }
}

void blame_line(const std::string& path, size_t number, const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    refuse("{}:{}: error: {}", path, number, error.what());
  }
}

}  // namespace kgen
