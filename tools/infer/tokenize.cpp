// kgen-infer tokenize
#include "tools/infer/commands.h"

namespace kgen {
namespace {

class Tokenize : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("model", path_, "MODEL.gguf", "A model, or a vocabulary alone");
    prompt_.declare(flags, false);
    flags.flag("--no-bos", no_bos_, "Leave out the token that starts a sequence");
    flags.flag("--no-parse-special", no_specials_, "Take control tokens as ordinary text");
    flags.flag("--chat", chat_, "Take the text as a user's message, through the chat template");
    flags.flag("--json", json_, "The output is JSON either way");
    flags.example("kgen-infer tokenize model.gguf -p 'Hello, world'");
  }

  ExitStatus run() override {
    prompt_.expect_one();
    const GgufFiles files(path_);
    const Tokenizer tokenizer(files);
    const std::string text = prompt_.text();
    output(strf("[{}]\n", join(chat_ ? ChatFormat(files, tokenizer).prompt({{"user", text}})
                                     : tokenizer.encode(
                                           text, !no_bos_,
                                           no_specials_ ? Tokenizer::Specials::kText : Tokenizer::Specials::kParsed))));
    return kDone;
  }

 private:
  std::string path_;
  PromptFlags prompt_;
  bool no_bos_ = false, no_specials_ = false, chat_ = false, json_ = false;
};

}  // namespace

std::unique_ptr<Command> tokenize_command() { return std::make_unique<Tokenize>(); }

}  // namespace kgen
