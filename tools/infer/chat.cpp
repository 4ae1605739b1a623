// kgen-infer chat
#include <unistd.h>

#include <csignal>
#include <iostream>

#include "tools/infer/commands.h"

namespace kgen {
namespace {

volatile std::sig_atomic_t interrupted = 0;

/// While it lives, Ctrl-C only sets the flag.
class CatchInterrupts {
 public:
  CatchInterrupts() : before_((interrupted = 0, std::signal(SIGINT, [](int) { interrupted = 1; }))) {}
  CatchInterrupts(const CatchInterrupts&) = delete;
  CatchInterrupts& operator=(const CatchInterrupts&) = delete;
  ~CatchInterrupts() { std::signal(SIGINT, before_); }

 private:
  void (*before_)(int);
};

class Chat : public Command {
 public:
  void declare(Flags& flags) override {
    load_.declare(flags);
    load_.declare_drafts(flags);
    first_.declare(flags, false);
    sampling_.declare(flags);
    chat_flags_.declare(flags);
    flags.example(
        "kgen-infer chat model.gguf -sys 'Answer briefly.'\n \nEach line is a message, after that of -p if there is "
        "one. Ctrl-C stops a reply, and Ctrl-D ends the chat.");
  }

  ExitStatus run() override {
    if (first_.given()) first_.expect_one();
    const Model model(load_.path);
    Prompter prompter(model.files, chat_flags_, true);
    const ChatFormat& format = prompter.format();
    settings_ = sampling_.settings(model);
    load_.options.interactive = true;
    const std::unique_ptr<Engine> engine = load_.load(model);
    Generator generator(*engine, &prompter.tokenizer());
    conversation_ = prompter.opening();
    opening_ = std::ssize(conversation_.messages);
    bool all_answered = true;
    for (std::optional<std::string> line = first_.given() ? first_.text() : read_line(); line; line = read_line()) {
      conversation_.messages.push_back(Conversation::message("user", *line));
      const std::vector<Token> prompt = fitted_prompt(format, engine->network().context());
      all_answered &= !prompt.empty();
      if (prompt.empty()) continue;
      conversation_.messages.push_back(
          Conversation::message("assistant", reply(generator, prompter.tokenizer(), prompt)));
    }
    load_.take_profile(*engine);
    load_.report_profiles();
    return all_answered ? kDone : kBadInput;
  }

 private:
  static std::optional<std::string> read_line() {
    for (std::string line;;) {
      if (isatty(STDIN_FILENO) != 0) std::cerr << "> " << std::flush;
      if (!std::getline(std::cin, line)) return std::nullopt;
      if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty()) return line;
    }
  }

  /// Drops the oldest turns until a reply has room. Empty, with the last message dropped instead, if that alone is too
  /// long.
  std::vector<Token> fitted_prompt(const ChatFormat& format, int64_t context) {
    const int64_t room = std::min(sampling_.limit < 0 ? 512 : sampling_.limit, context / 4);
    Conversation kept = conversation_;
    std::optional<std::vector<Token>> prompt = format.prompt(kept, context);
    while ((!prompt || std::ssize(*prompt) + room > context) && std::ssize(kept.messages) > opening_ + 1) {
      kept.messages.erase(kept.messages.begin() + opening_, kept.messages.begin() + opening_ + 2);
      prompt = format.prompt(kept, context);
    }
    const size_t count = conversation_.messages.size();
    if (!prompt || std::ssize(*prompt) > context) {
      note(strf("This message makes more tokens than the context's {}. Shorten it, or raise -c.", context));
      conversation_.messages.erase(count - 1);
      return {};
    }
    if (kept.messages.size() < count)
      note(strf("The context is full, so the oldest turns are dropped: {} of {}.", (count - kept.messages.size()) / 2,
                (count - opening_) / 2));
    conversation_ = std::move(kept);
    return *prompt;
  }

  std::string reply(Generator& generator, const Tokenizer& tokenizer, const std::vector<Token>& prompt) const {
    const CatchInterrupts catching;
    Request request = sampling_.request(prompt, settings_, &tokenizer);
    request.starts_text = true;
    const RequestId id = generator.submit(std::move(request));
    std::string text;
    Stop stop = Stop::kNone;
    while (!generator.idle() && interrupted == 0) {
      for (const Output& result : generator.step()) {
        if (result.stop == Stop::kError) throw Error(Fault::kInvalidArtifact, result.error);
        output(result.text);
        text += result.text;
        stop = result.stop;
      }
    }
    if (!generator.idle()) generator.cancel(id);
    output("\n");
    if (stop == Stop::kContext) note("The reply filled the context. Raise -c for a longer one.");
    return text;
  }

  LoadFlags load_;
  PromptFlags first_;
  SamplingFlags sampling_;
  ChatFlags chat_flags_;
  RequestSettings settings_;
  Conversation conversation_;
  int64_t opening_ = 0;  ///< The messages at its start that are never dropped.
};

}  // namespace

std::unique_ptr<Command> chat_command() { return std::make_unique<Chat>(); }

}  // namespace kgen
