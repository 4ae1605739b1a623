#include "compiler/driver/model.h"

#include "support/process.h"

namespace kgen {

Program model_program(const Model& model, const BindOptions& options) {
  Program program = Program::parse(Source("the model's kernels", bind_model(model, options).source));
  // The runtime knows a model's recipe by its ending.
  std::vector<std::string> words = {std::filesystem::path(model.files.path()).filename()};
  if (options.fp8_prefill) words.insert(words.begin(), {"--prefill", "fp8"});
  if (!options.program.empty())
    words.insert(words.begin(), {"--arch", std::filesystem::path(options.program).filename()});
  program.recipe = shell_words(words);
  return program;
}

}  // namespace kgen
