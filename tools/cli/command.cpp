#include "tools/cli/command.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <kgen.hpp>

#include "support/error.h"
#include "tools/cli/console.h"

namespace kgen {
namespace {

CLI::Option* finish(CLI::Option* option, const std::string& placeholder) {
  return option->type_name(placeholder)->required(option->get_positional());
}

ExitStatus report(const std::string& program, ExitStatus status, const std::string& message) {
  // A diagnostic that points into a file has its own prefix.
  const bool located = message.find(": error: ") < message.find('\n');
  if (!message.empty()) note(located ? message : strf("{}: error: {}", program, message));
  return status;
}

ExitStatus run_command(const std::string& program, Command& command) {
  try {
    return command.run();
  } catch (const Exit& exit) {
    return report(program, exit.status, exit.message);
  } catch (const Exception& error) {
    return report(program, error.status() == KGEN_RUNTIME_UNAVAILABLE ? kNoDevice : kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return report(program, kBadInput, "the host is out of memory. Use smaller dimensions, or free some");
  } catch (const std::exception& error) {
    return report(program, kBadInput, error.what());
  }
}

}  // namespace

void Flags::text(const std::string& names, std::string& value, const std::string& placeholder,
                 const std::string& help) {
  finish(app_.add_option(names, value, help), placeholder)->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void Flags::list(const std::string& names, std::vector<std::string>& values, const std::string& placeholder,
                 const std::string& help) {
  CLI::Option* option = finish(app_.add_option(names, values, help), placeholder);
  option->allow_extra_args(option->get_positional());
}

void Flags::number(const std::string& names, int64_t& value, int64_t lowest, int64_t highest, const std::string& help) {
  app_.add_option(names, value, help)
      ->type_name("N")
      ->check(CLI::Range(lowest, highest).description(""))
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void Flags::real(const std::string& names, double& value, double lowest, double highest, const std::string& help) {
  const auto in_range = [=](const std::string& text) {
    const double number = parse_real(text).value_or(NAN);
    return number >= lowest && number <= highest ? "" : strf("give a number from {} to {}", lowest, highest);
  };
  app_.add_option(names, value, help)
      ->type_name("X")
      ->check(in_range)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

void Flags::flag(const std::string& names, bool& value, const std::string& help) { app_.add_flag(names, value, help); }

void Flags::choice(const std::string& names, std::string& value, const std::vector<std::string>& choices,
                   const std::string& help) {
  app_.add_option(names, value, help)->type_name("")->transform(CLI::IsMember(choices, CLI::ignore_case));
}

void Flags::example(const std::string& text) {
  app_.footer(strf("\nExamples:\n  {}", join(split(text, "\n"), "\n  ")));
}

void Flags::pass_through(std::vector<std::string>& rest) {
  app_.allow_extras()->callback([&app = app_, &rest] { rest = app.remaining(); });
}

int run_program(const CommandLine& line, std::vector<std::string> arguments) {
  const auto& [name, speaker, summary, commands, rewrite] = line;
  // Past a limit on file size, a write should fail like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  CLI::App app(summary, name);
  app.set_version_flag("--version", strf("{} {}", name, kgen_version()));
  app.require_subcommand(1);
  std::map<std::string, std::unique_ptr<Command>> made;
  std::vector<std::string> names;
  for (const CommandEntry& entry : commands) {
    Flags flags(*app.add_subcommand(entry.name, entry.summary));
    (made[names.emplace_back(entry.name)] = entry.make())->declare(flags);
  }
  app.footer("\nExit status: 0 done, 1 bad input or a failed check, 2 bad usage, 3 no usable device.");
  if (arguments.empty()) return note(app.help()), kBadUsage;
  const std::string first = arguments[0];
  if (!first.starts_with('-') && !made.contains(first))
    return report(speaker, kBadUsage,
                  strf("unknown command '{}'; {}", printable(first), suggest(first, names, "the commands are")));
  try {
    if (rewrite) arguments = rewrite(std::move(arguments));
    std::ranges::reverse(arguments);
    app.parse(arguments);
  } catch (const Exit& exit) {
    return report(speaker, exit.status, exit.message);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return report(
        speaker, kBadUsage,
        strf("{}. `{} {}--help` lists the flags", error.what(), name, made.contains(first) ? first + " " : ""));
  }
  return run_command(speaker, *made.at(app.get_subcommands()[0]->get_name()));
}

}  // namespace kgen
