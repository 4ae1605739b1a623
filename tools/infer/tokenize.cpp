// kgen-infer tokenize
#include "tools/infer/commands.h"

namespace kgen {
namespace {

class Tokenize : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("model", path_, "MODEL.gguf", "A model, or a vocabulary alone");
    prompt_.declare(flags, false);
    flags.flag("--no-bos", no_bos_, "Leave out the tokens that start and end a sequence");
    flags.flag("--no-parse-special", no_specials_, "Take control tokens as ordinary text");
    flags.flag("--chat", chat_, "Take the text as a user's message, through the chat template; -sys implies it");
    chat_flags_.declare(flags);
    flags.text("--jsonl", jsonl_, "FILE", "Requests as `generate` takes them; prints a line for each");
    flags.flag("--show-prompt", shows_prompt_, "Print the prompt's text as a JSON string, in place of its ids");
    flags.flag("--json", json_, "The output is JSON either way");
    flags.example(
        "kgen-infer tokenize model.gguf -p 'Hello, world'\nkgen-infer tokenize model.gguf --jsonl requests.jsonl "
        "--show-prompt");
  }

  ExitStatus run() override {
    if (jsonl_.empty()) prompt_.expect_one();
    if (!jsonl_.empty() && prompt_.given())
      throw Exit{kBadUsage, "--jsonl brings its own prompts. Leave out -p and -f"};
    const GgufFiles files(path_);
    Prompter prompter(files, chat_flags_, chat_ || chat_flags_.given());
    std::string lines;
    if (jsonl_.empty()) {
      lines = result_of(prompter, {.prompt = prompt_.text()});
    } else {
      for_each_line(jsonl_,
                    [&](std::string_view line, size_t) { lines += result_of(prompter, read_request_line(line, {})); });
    }
    output(lines);
    prompt_.warn_of_unread_input();
    return kDone;
  }

 private:
  static std::string list_of(const std::vector<Token>& ids) { return strf("[{}]\n", join(ids)); }
  static std::string quoted(const std::string& text) {
    return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  }

  std::string result_of(Prompter& prompter, const RequestLine& request) const {
    if (const std::optional<Conversation> conversation = prompter.conversation_of(request)) {
      if (no_bos_ || no_specials_) warn("--no-bos and --no-parse-special have no effect on a chat");
      const ChatFormat& format = prompter.format();
      return shows_prompt_ ? quoted(format.render(*conversation).text) : list_of(*format.prompt(*conversation));
    }
    if (const auto* ids = std::get_if<std::vector<Token>>(&request.prompt)) return list_of(*ids);
    const auto& text = std::get<std::string>(request.prompt);
    if (shows_prompt_) return quoted(text);
    return list_of(prompter.tokenizer().encode(text, {.framed = !no_bos_, .parses_controls = !no_specials_}));
  }

  std::string path_, jsonl_;
  PromptFlags prompt_;
  ChatFlags chat_flags_;
  bool no_bos_ = false, no_specials_ = false, chat_ = false, shows_prompt_ = false, json_ = false;
};

}  // namespace

std::unique_ptr<Command> tokenize_command() { return std::make_unique<Tokenize>(); }

}  // namespace kgen
