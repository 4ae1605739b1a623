// kgen serve
#include "tools/kgen/commands.h"
#include "tools/kgen/model_front.h"

namespace kgen {
namespace {

class ServeModel : public Command {
 public:
  void declare(Flags& flags) override {
    front_.declare(flags);
    flags.example("kgen serve model.gguf --port 8080\n \nOther flags are those of `kgen-infer serve --help`.");
  }

  ExitStatus run() override { return front_.hand_over(Model(front_.model_path("serve")), {"serve"}); }

 private:
  ModelFront front_;
};

}  // namespace

std::unique_ptr<Command> serve_model_command() { return std::make_unique<ServeModel>(); }

}  // namespace kgen
