// The command line of a program with subcommands. Only command.cpp sees the parser's library, which is slow to compile.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace kgen {

enum ExitStatus : uint8_t { kDone = 0, kBadInput = 1, kBadUsage = 2, kNoDevice = 3 };

/// A failure that has an exit status of its own.
struct Exit {
  ExitStatus status;
  std::string message;
};

/// Declares a command's flags. A name that does not start with a dash is a required positional argument.
class Flags {
 public:
  explicit Flags(CLI::App& app) : app_(app) {}

  void text(const std::string& names, std::string& value, const std::string& placeholder, const std::string& help);
  void list(const std::string& names, std::vector<std::string>& values, const std::string& placeholder,
            const std::string& help);
  void number(const std::string& names, int64_t& value, int64_t lowest, int64_t highest, const std::string& help);
  void real(const std::string& names, double& value, double lowest, double highest, const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);
  void choice(const std::string& names, std::string& value, const std::vector<std::string>& choices,
              const std::string& help);
  void example(const std::string& text);
  /// Flags that are not declared go to `rest`.
  void pass_through(std::vector<std::string>& rest);

 private:
  CLI::App& app_;
};

class Command {
 public:
  Command() = default;
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  virtual ~Command() = default;

  virtual void declare(Flags& flags) = 0;
  virtual ExitStatus run() = 0;
};

struct CommandEntry {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> (*make)();
};

struct CommandLine {
  std::string name;     ///< Of the program that has these commands.
  std::string speaker;  ///< That starts its messages. It is another program where that one runs these commands.
  std::string summary;
  std::span<const CommandEntry> commands;
  /// If it is set, the arguments go through it before they are parsed.
  std::function<std::vector<std::string>(std::vector<std::string>)> rewrite;
};

/// Parses, runs, and turns any failure into a message and an exit status.
int run_program(const CommandLine& line, std::vector<std::string> arguments);

}  // namespace kgen
