// From what a user gives, as flags or as lines of JSON, to a prompt's tokens.
#pragma once

#include "executor/request_line.h"
#include "tools/cli/command.h"

namespace kgen {

/// A text file as people save it: without its byte order mark, and with LF for CRLF.
std::string read_text(const std::string& path);

/// -p, -f or --prompt-ids.
struct PromptFlags {
  static constexpr const char* kNotGiven = "\xff";
  std::string prompt = kNotGiven, file, ids;

  void declare(Flags& flags, bool with_ids);
  bool given() const { return prompt != kNotGiven || !file.empty() || !ids.empty(); }
  /// Refuses none, or more than one, of them.
  void expect_one() const;
  std::string text() const;
  std::vector<Token> tokens() const;
  /// Says so if text waits on standard input, which is read only for `-f -`.
  void warn_of_unread_input() const;
};

struct ChatFlags {
  std::string system, template_file, template_variables;

  void declare(Flags& flags);
  bool given() const { return !system.empty() || !template_file.empty() || !template_variables.empty(); }
};

class Prompter {
 public:
  /// With `chat`, plain text is a user's message.
  Prompter(const GgufFiles& files, const ChatFlags& flags, bool chat);

  /// Null for a model whose tokenizer kgen lacks, which still takes token ids.
  const Tokenizer* usable_tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }
  /// These two refuse a model that lacks them.
  const Tokenizer& tokenizer();
  const ChatFormat& format();

  /// The system message if there is one, and the template's variables.
  const Conversation& opening() const { return opening_; }
  /// What the template gets for a request; empty for one that does not go through it.
  std::optional<Conversation> conversation_of(const RequestLine& request) const;
  /// Refuses a text of far more than `context` tokens without working through it all.
  std::vector<Token> tokens_of(const RequestLine& request, int64_t context);

 private:
  const GgufFiles& files_;
  bool chat_;
  std::string source_;
  Conversation opening_;
  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatFormat> format_;
};

/// Gives `take` each line of a file that is not blank, with its number.
void for_each_line(const std::string& path, const std::function<void(std::string_view line, size_t number)>& take);
/// Any failure in `body` is blamed on that line.
void blame_line(const std::string& path, size_t number, const std::function<void()>& body);

}  // namespace kgen
