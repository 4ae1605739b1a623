// What `kgen run` and `kgen serve` share: each compiles a model for this card, and hands it to a command of kgen-infer.
#pragma once

#include "formats/model.h"
#include "tools/cli/command.h"

namespace kgen {

class ModelFront {
 public:
  /// Flags that the command does not declare are kgen-infer's.
  void declare(Flags& flags);
  /// Finds the model among those. `command` is for the message if there is none.
  std::string model_path(const std::string& command);
  /// Whether any of these is among them.
  bool has(std::initializer_list<std::string> flags) const;
  /// `arguments` are kgen-infer's command, and the flags that go before the user's.
  ExitStatus hand_over(const Model& model, std::vector<std::string> arguments) const;

 private:
  /// That of the last of these flags, or empty.
  std::string value_of(std::initializer_list<std::string> flags) const;

  std::string arch_;
  std::string device_;
  std::vector<std::string> rest_;
};

}  // namespace kgen
