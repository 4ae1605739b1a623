#include "compiler/driver/model.h"

#include "support/process.h"

namespace kgen {

Program model_program(const Model& model, const std::string& arch) {
  Program program = Program::parse(Source("the model's kernels", bind_model(model, arch).source));
  // The runtime knows a model's recipe by its ending.
  std::vector<std::string> words = {std::filesystem::path(model.files.path()).filename()};
  if (!arch.empty()) words.insert(words.begin(), {"--arch", std::filesystem::path(arch).filename()});
  program.recipe = shell_words(words);
  return program;
}

}  // namespace kgen
