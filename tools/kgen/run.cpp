// kgen run
#include "executor/text/chat.h"
#include "tools/kgen/commands.h"
#include "tools/kgen/model_front.h"

namespace kgen {
namespace {

class Run : public Command {
 public:
  void declare(Flags& flags) override {
    flags.flag("--raw", raw_, "Continue the prompt as it is, with no chat template");
    front_.declare(flags);
    flags.example(
        "kgen run model.gguf -p 'Why is the sky blue?'\nkgen run model.gguf\n \nWith a prompt it gives one reply, and "
        "without one it starts a chat. Other flags are those of\n"
        "`kgen-infer generate --help` and `kgen-infer chat --help`.");
  }

  ExitStatus run() override {
    const std::string path = front_.model_path("run");
    const bool once = front_.has({"-p", "--prompt", "-f", "--file", "--prompt-ids", "--jsonl"});
    if (raw_ && !once) throw Exit{kBadUsage, "--raw needs a prompt. Give one with -p or -f"};
    const Model model(path);
    std::vector<std::string> arguments = {once ? "generate" : "chat"};
    if (once && !raw_ && !front_.has({"--prompt-ids"})) {
      if (ChatFormat::exists(model.files)) arguments.emplace_back("--chat");
      if (!ChatFormat::exists(model.files) && !front_.has({"--chat-template-file"}))
        warn("the model has no chat template, so the prompt is continued as it is");
    }
    return front_.hand_over(model, arguments);
  }

 private:
  bool raw_ = false;
  ModelFront front_;
};

}  // namespace

std::unique_ptr<Command> run_model_command() { return std::make_unique<Run>(); }

}  // namespace kgen
