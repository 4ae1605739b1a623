#include "tools/kgen/commands.h"

int main(int argc, char** argv) {
  using namespace kgen;
  static constexpr auto kCommands = std::to_array<CommandEntry>({
      {"compile", "Compile .kg or .cu sources to PTX, a cubin, a bundle or a C library", compile_command},
      {"explain", "List the launches of kernels, with their schedules and why no faster one applies", explain_command},
      {"check", "Run kernels on seeded inputs and compare them with the f64 reference", check_command},
      {"launch", "Run a kernel on .npy files", launch_command},
      {"bench", "Time kernels, beside the card's memory limit", bench_command},
      {"tune", "Search the schedules on the card and write a tuning file", tune_command},
      {"model", "Compile every kernel that a GGUF model needs", model_command},
      {"run", "Answer a prompt, or chat, with a GGUF model", run_model_command},
      {"serve", "Serve a GGUF model to the clients of OpenAI's API", serve_model_command},
      {"inspect", "Describe a bundle or a GGUF file", inspect_command},
      {"probe", "Find the target and PTX version that the card and its driver run", probe_command},
      {"targets", "List the SM targets", targets_command},
  });
  return run_program({.name = "kgen",
                      .speaker = "kgen",
                      .summary = "kgen: an ahead-of-time GPU kernel compiler",
                      .commands = kCommands},
                     {argv + 1, argv + argc});
}
