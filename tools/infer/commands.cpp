#include "tools/infer/commands.h"

#include <csignal>
#include <utility>

namespace kgen {

int run_inference(const std::string& program, std::vector<std::string> arguments) {
  static constexpr auto kCommands = std::to_array<CommandEntry>({
      {"generate", "Continue a prompt, or many", generate_command},
      {"chat", "Hold a conversation, through the model's chat template", chat_command},
      {"bench", "Time prefill and decode", model_bench_command},
      {"perplexity", "Measure how well the model predicts a text", perplexity_command},
      {"tokenize", "Print a text's token ids", tokenize_command},
  });
  // llama.cpp spells these with one dash, which the parser keeps for single letters.
  const std::map<std::string, std::string> spellings = {{"-sys", "--system-prompt"},
                                                        {"-ctk", "--cache-type-k"},
                                                        {"-ctv", "--cache-type-k"},
                                                        {"-np", "--parallel"},
                                                        {"-ub", "--ubatch-size"}};
  for (size_t i = 0; i < arguments.size(); i++) {
    if (spellings.contains(arguments[i])) arguments[i] = spellings.at(arguments[i]);
    if (arguments[i] == "-p" || arguments[i] == "--prompt" || arguments[i] == "--system-prompt") i++;
  }
  // A reader that has had enough is no failure. Nothing is left half written, since files appear by a rename.
  std::signal(SIGPIPE, [](int) { std::_Exit(kDone); });
  return run_program(program, "Runs GGUF language models on kgen's kernels", kCommands, std::move(arguments));
}

void LoadFlags::declare(Flags& flags) {
  flags.text("model", path, "MODEL.gguf", "The model; of a split, the first shard");
  flags.text("--kernels", options.kernels, "FILE",
             "Its bundle, from `kgen model`; the default is beside the model, else in the cache");
  flags.text("--device", options.device, "DEVICE", "cuda[:N], or sim[:...]; the default is $KGEN_DEVICE, else cuda");
  flags.number("-c,--ctx-size", options.context, 0, kMostContext,
               "Tokens of the context, for all sequences together; the default is the model's, or what fits");
  flags.choice("--cache-type-k", cache, {"f16", "q8_0"}, "(-ctk) The type of the keys and the values");
  flags.number("--ubatch-size", options.chunk, 1, kMostChunkTokens, "(-ub) Tokens of one prefill pass");
  flags.flag("--no-graphs", no_graphs, "Launch the kernels one by one");
  flags.flag("--profile", profile, "Show where a pass's time goes, and write a trace for Perfetto");
  flags.text("--trace", profile_file, "FILE",
             "The trace's name, which implies --profile; the default is kgen-trace.json");
}

std::unique_ptr<Engine> LoadFlags::load(const Model& model) const {
  ModelOptions settings = options;
  settings.cache = *find_type(cache);
  settings.graphs = !no_graphs;
  settings.warn = warn;
  settings.progress = [](size_t done, size_t total) { show_progress("loading", done, total); };
  auto engine = std::make_unique<Engine>(model, settings);
  const Network& n = engine->network();
  note(strf("{} on {}: context {} tokens; {} MiB of weights, {} of {} cache, {} of scratch", model.architecture,
            std::string(n.device().info().name), n.context(), ceil_div(n.weight_bytes(), 1 << 20),
            ceil_div(n.cache_bytes(), 1 << 20), cache, ceil_div(n.scratch_bytes(), 1 << 20)));
  return engine;
}

void LoadFlags::take_profile(Engine& engine) {
  if ((profile || !profile_file.empty()) && engine.last_shape().tokens > 0)
    profiles_.push_back(profile_last_pass(engine));
}

void LoadFlags::report_profiles() const {
  if (profiles_.empty()) return;
  for (const Profile& one : profiles_) note(one.tree());
  const std::string name = profile_file.empty() ? "kgen-trace.json" : profile_file;
  write_file(name, trace_of(profiles_));
  note(strf("The trace is in '{}'.", name));
}

void SamplingFlags::declare(Flags& flags) {
  flags.number("-n,--n-predict", limit, -1, INT32_MAX,
               "Most tokens to generate; the default, -1, goes on until the model stops or the context is full");
  flags.real("--temp", sampling.temperature, 0, 100, "Temperature (0.8); 0 takes the likeliest token");
  flags.number("--top-k", sampling.top_k, 0, INT32_MAX, "Keep this many tokens (40); 0 keeps all");
  flags.real("--top-p", sampling.top_p, 0, 1, "Keep this much of the probability (0.95)");
  flags.real("--min-p", sampling.min_p, 0, 1, "Drop tokens below this share of the likeliest's probability (0.05)");
  flags.real("--repeat-penalty", sampling.repeat_penalty, 0.01, 100, "On the last 64 tokens (1, which is none)");
  flags.number("-s,--seed", seed, -1, INT64_MAX, "The default, -1, draws one");
  flags.flag("--ignore-eos", ignore_eos, "Go on past stop tokens");
  flags.text("--system-prompt", system, "TEXT", "(-sys) The system message");
  flags.text("--chat-template-file", template_file, "FILE", "A Jinja template, in place of the model's");
}

Request SamplingFlags::request(std::vector<Token> prompt, const Tokenizer* tokenizer) const {
  Request result{std::move(prompt), limit, sampling,
                 tokenizer && !ignore_eos ? tokenizer->stop_tokens() : std::vector<Token>()};
  result.sampling.seed = seed >= 0 ? seed : std::random_device()();
  return result;
}

ChatFormat SamplingFlags::chat_format(const Model& model, const Tokenizer& tokenizer) const {
  return {model.files, tokenizer, template_file.empty() ? "" : read_text(template_file)};
}

std::vector<Message> SamplingFlags::opening() const {
  return system.empty() ? std::vector<Message>() : std::vector<Message>{{"system", system}};
}

void PromptFlags::declare(Flags& flags, bool with_ids) {
  flags.text("-p,--prompt", prompt, "TEXT", "The text");
  flags.text("-f,--file", file, "FILE", "The text, from a file; - is standard input");
  if (with_ids) flags.text("--prompt-ids", ids, "LIST", "Token ids in place of text, such as 1,2,3");
}

void PromptFlags::expect_one() const {
  const int count = (prompt != kNotGiven ? 1 : 0) + (file.empty() ? 0 : 1) + (ids.empty() ? 0 : 1);
  if (count != 1)
    throw Exit{kBadUsage, count == 0 ? "there is no text. Give it with -p or -f"
                                     : "the text is given twice. Use one of -p, -f and --prompt-ids"};
}

std::string PromptFlags::text() const { return file.empty() ? prompt : read_text(file); }

std::vector<Token> PromptFlags::tokens() const {
  std::vector<Token> all;
  for (const std::string& word : split(ids, ", \t\r\n[]")) {
    const std::optional<int64_t> id = parse_integer(word);
    if (!id || !std::in_range<Token>(*id))
      refuse(
          "'{}', at position {} of --prompt-ids (counting from 0), is not a token id. Give whole numbers, such as "
          "1,2,3",
          printable(word), all.size());
    all.push_back(static_cast<Token>(*id));
  }
  if (all.empty()) refuse("--prompt-ids has no ids. Give whole numbers, such as 1,2,3");
  return all;
}

std::string read_text(const std::string& path) {
  const std::string bytes = read_file(path, kMaxTextBytes);
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    refuse("'{}' is in UTF-16. Save it as UTF-8", path);
  std::string text;
  for (size_t i = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; i < bytes.size(); i++)
    if (bytes.compare(i, 2, "\r\n") != 0) text += bytes[i];
  return text;
}

}  // namespace kgen
