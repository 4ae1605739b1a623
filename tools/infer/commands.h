// The commands of `kgen-infer`, one to a file, and the flags that they share.
#pragma once

#include "executor/generator.h"
#include "executor/profile.h"
#include "tools/cli/console.h"
#include "tools/infer/prompts.h"

namespace kgen {

std::unique_ptr<Command> generate_command();
std::unique_ptr<Command> chat_command();
std::unique_ptr<Command> serve_command();
std::unique_ptr<Command> model_bench_command();
std::unique_ptr<Command> perplexity_command();
std::unique_ptr<Command> tokenize_command();

/// `speaker` is the program that the user ran, which starts the messages.
int run_inference(const std::string& speaker, std::vector<std::string> arguments);

struct LoadFlags {
  std::string path, key_cache, value_cache, gpu_layers, shares, prefill, profile_file;
  ModelOptions options;
  int64_t draft_max = -1;  ///< -1 where it is not given.
  bool no_graphs = false, profile = false;

  void declare(Flags& flags);
  /// For the commands that write replies.
  void declare_drafts(Flags& flags);
  /// No context that `load` gives is longer than this.
  int64_t longest_context(const Model& model) const { return options.context > 0 ? options.context : model.context; }
  /// Says what it loaded.
  std::unique_ptr<Engine> load(const Model& model) const;
  /// For --profile: times the engine's latest pass.
  void take_profile(Engine& engine);
  void report_profiles() const;

 private:
  DType cache_type() const;
  int64_t drafts() const;
  std::vector<double> layer_shares() const;
  void expect_all_layers(const Model& model) const;
  std::string trace_name() const { return profile_file.empty() ? "kgen-trace.json" : profile_file; }

  std::vector<Profile> profiles_;
};

struct SamplingFlags {
  static constexpr int64_t kNotGiven = -1000;
  Sampling given = {.temperature = kNotGiven,
                    .top_k = kNotGiven,
                    .top_p = kNotGiven,
                    .min_p = kNotGiven,
                    .repeat_penalty = kNotGiven,
                    .presence_penalty = kNotGiven,
                    .frequency_penalty = kNotGiven,
                    .penalised_tokens = kNotGiven};
  std::vector<std::string> biases, stop_strings;
  int64_t limit = -1, seed = -1;
  bool ignore_eos = false;

  void declare(Flags& flags);
  /// The flags, and for the rest what the model recommends.
  RequestSettings settings(const Model& model) const;
  /// With a fresh seed unless the settings have one. `tokenizer` may be null.
  Request request(std::vector<Token> prompt, const RequestSettings& settings, const Tokenizer* tokenizer) const;
};

}  // namespace kgen
