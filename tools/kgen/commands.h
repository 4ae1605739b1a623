// The commands of `kgen`, one to a file.
#pragma once

#include "tools/cli/command.h"
#include "tools/cli/console.h"

namespace kgen {

std::unique_ptr<Command> compile_command();
std::unique_ptr<Command> explain_command();
std::unique_ptr<Command> targets_command();
std::unique_ptr<Command> probe_command();
std::unique_ptr<Command> launch_command();
std::unique_ptr<Command> check_command();
std::unique_ptr<Command> bench_command();
std::unique_ptr<Command> tune_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> model_command();
std::unique_ptr<Command> run_model_command();
std::unique_ptr<Command> serve_model_command();

}  // namespace kgen
