// The commands of `kgen-infer`, one to a file, and the flags that they share.
#pragma once

#include "executor/generator.h"
#include "executor/profile.h"
#include "executor/text/chat.h"
#include "tools/cli/command.h"
#include "tools/cli/console.h"

namespace kgen {

std::unique_ptr<Command> generate_command();
std::unique_ptr<Command> chat_command();
std::unique_ptr<Command> model_bench_command();
std::unique_ptr<Command> perplexity_command();
std::unique_ptr<Command> tokenize_command();

int run_inference(const std::string& program, std::vector<std::string> arguments);

struct LoadFlags {
  std::string path, cache = "f16", profile_file;
  ModelOptions options;
  bool no_graphs = false, profile = false;

  void declare(Flags& flags);
  /// Says what it loaded.
  std::unique_ptr<Engine> load(const Model& model) const;
  /// For --profile: times the engine's latest pass.
  void take_profile(Engine& engine);
  void report_profiles() const;

 private:
  std::vector<Profile> profiles_;
};

struct SamplingFlags {
  Sampling sampling;
  int64_t limit = -1, seed = -1;
  bool ignore_eos = false;
  std::string system, template_file;

  void declare(Flags& flags);
  /// With a fresh seed unless one was given. `tokenizer` may be null.
  Request request(std::vector<Token> prompt, const Tokenizer* tokenizer) const;
  ChatFormat chat_format(const Model& model, const Tokenizer& tokenizer) const;
  /// The system message, if there is one.
  std::vector<Message> opening() const;
};

/// -p, -f or --prompt-ids.
struct PromptFlags {
  static constexpr const char* kNotGiven = "\xff";
  std::string prompt = kNotGiven, file, ids;

  void declare(Flags& flags, bool with_ids);
  bool given() const { return prompt != kNotGiven || !file.empty() || !ids.empty(); }
  /// Refuses none, or more than one, of them.
  void expect_one() const;
  std::string text() const;
  std::vector<Token> tokens() const;
};

/// A text file as people save it: without its byte order mark, and with LF for CRLF.
std::string read_text(const std::string& path);

}  // namespace kgen
