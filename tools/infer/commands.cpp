#include "tools/infer/commands.h"

#include <cmath>
#include <csignal>
#include <random>
#include <utility>

#include "tools/infer/llama_flags.h"

namespace kgen {
namespace {

void read_bias_flag(const std::string& text, std::map<Token, float>& biases) {
  const size_t sign = std::min(text.find_first_of("+-"), text.size());
  const int64_t token = parse_integer(text.substr(0, sign)).value_or(-1);
  const std::string signed_bias = text.substr(sign);
  const bool bans = lower_case(signed_bias) == "-inf";
  const double bias = parse_real(signed_bias.substr(signed_bias.starts_with('+') ? 1 : 0)).value_or(NAN);
  if (token < 0 || token > INT32_MAX || !(bans || std::abs(bias) <= kLargestBias))
    throw Exit{kBadUsage, strf("--logit-bias is '{}'. Give a token id, a sign and a number up to {}, such as 15043+1, "
                               "or 15043-inf to ban the token",
                               printable(text), kLargestBias)};
  add_bias(biases, static_cast<Token>(token), bans ? -INFINITY : bias);
}

void check_stop_flags(const std::vector<std::string>& texts) {
  if (texts.size() > kMostStopStrings)
    throw Exit{kBadUsage, strf("--stop is given {} times. Give it at most {} times", texts.size(), kMostStopStrings)};
  for (const std::string& text : texts)
    if (text.empty() || text.size() > kLongestStopString)
      throw Exit{kBadUsage, strf("--stop is '{}'. Give a text of 1 to {} bytes", printable(text), kLongestStopString)};
}

void tell_of_load(const std::string& what, const Engine& engine) {
  const Network& n = engine.network();
  const std::string copies =
      n.copy_bytes() == 0 ? "" : strf(" {} of their fp8 copies for prefill,", ceil_mib(n.copy_bytes()));
  note(strf("{} on {}: context {} tokens; {} MiB of weights,{} {} of {} cache, {} of scratch", what, n.device_name(),
            n.context(), ceil_mib(n.weight_bytes()), copies, ceil_mib(n.cache_bytes()), name_of(engine.options().cache),
            ceil_mib(n.scratch_bytes())));
}

}  // namespace

int run_inference(const std::string& speaker, std::vector<std::string> arguments) {
  static constexpr auto kCommands = std::to_array<CommandEntry>({
      {"generate", "Continue a prompt, or many", generate_command},
      {"chat", "Hold a conversation, through the model's chat template", chat_command},
      {"serve", "Answer the clients of OpenAI's API, over HTTP", serve_command},
      {"bench", "Time prefill and decode", model_bench_command},
      {"perplexity", "Measure how well the model predicts a text", perplexity_command},
      {"tokenize", "Print a text's token ids", tokenize_command},
  });
  // A reader that has had enough is no failure. Nothing is left half written, since files appear by a rename.
  std::signal(SIGPIPE, [](int) { std::_Exit(kDone); });
  return run_program({.name = "kgen-infer",
                      .speaker = speaker,
                      .summary = "Runs GGUF language models on kgen's kernels",
                      .commands = kCommands,
                      .rewrite = with_long_flags},
                     std::move(arguments));
}

void LoadFlags::declare(Flags& flags) {
  flags.text("model", path, "MODEL.gguf", "The model; of a split, the first shard");
  flags.text("--kernels", options.kernels, "FILE",
             "Its bundle, from `kgen model`; the default is beside the model, else in the cache");
  flags.text("--device", options.device, "DEVICE",
             "cuda[:N] or sim[:...], or several with commas; the default is $KGEN_DEVICE, else cuda");
  flags.text("--tensor-split", shares, "LIST",
             "(-ts) Each device's share of the layers, such as 3,1; the default follows their free memory");
  flags.number("-c,--ctx-size", options.context, 0, kMostContext,
               "Tokens of the context, for all sequences together; the default is the model's, or what fits");
  flags.choice("--cache-type-k", key_cache, {"f16", "q8_0"}, "(-ctk) The type of the keys and the values (f16)");
  flags.choice("--cache-type-v", value_cache, {"f16", "q8_0"}, "(-ctv) The same; the two cannot differ");
  flags.text("--n-gpu-layers,--gpu-layers", gpu_layers, "N",
             "(-ngl) For llama.cpp's scripts: every layer is on the card");
  flags.number("--ubatch-size", options.chunk, 1, kMostChunkTokens, "(-ub) Tokens of one prefill pass");
  flags.choice("--prefill", prefill, {"default", "fp8"},
               "fp8 reads long prompts faster and a little less exactly, from a second copy of the weights");
  flags.flag("--no-graphs", no_graphs, "Launch the kernels one by one");
  flags.flag("--profile", profile, "Show where a pass's time goes, and write a trace for Perfetto");
  flags.text("--trace", profile_file, "FILE",
             "The trace's name, which implies --profile; the default is kgen-trace.json");
}

void LoadFlags::declare_drafts(Flags& flags) {
  flags.number("--draft-max,--draft,--draft-n", draft_max, 0, kMostVerified,
               "Guess up to this many tokens, and verify them in one pass (0, which is off; 16 with -md). Without -md "
               "they come from earlier in the text");
  flags.text("--model-draft", options.draft_model, "FILE", "(-md) A small model of the same vocabulary that guesses");
  flags.text("--kernels-draft", options.draft_kernels, "FILE", "Its bundle; the default is found as for --kernels");
}

int64_t LoadFlags::drafts() const {
  constexpr int64_t kWithAModel = 16;
  if (options.draft_model.empty() && !options.draft_kernels.empty())
    throw Exit{kBadUsage, "--kernels-draft names the bundle of a draft model, and there is none. Give one with -md"};
  if (draft_max >= 0) return draft_max;
  return options.draft_model.empty() ? 0 : kWithAModel;
}

DType LoadFlags::cache_type() const {
  if (!key_cache.empty() && !value_cache.empty() && key_cache != value_cache)
    throw Exit{kBadUsage,
               strf("-ctk is {} and -ctv is {}, but kgen keeps keys and values in one type. Give both the same",
                    key_cache, value_cache)};
  return find_type(key_cache.empty() ? value_cache : key_cache).value_or(DType::kF16);
}

void LoadFlags::expect_all_layers(const Model& model) const {
  if (gpu_layers.empty() || gpu_layers == "all" || gpu_layers == "auto") return;
  if (const int64_t count = parse_integer(gpu_layers).value_or(0); count >= 0 && count < model.blocks)
    throw Exit{kBadUsage, strf("-ngl is {}, but kgen runs all {} layers on the card. Leave it out",
                               printable(gpu_layers), model.blocks)};
}

std::vector<double> LoadFlags::layer_shares() const {
  std::vector<double> all;
  for (const std::string& word : split(shares, ",/ ")) all.push_back(parse_real(word).value_or(-1));
  const auto is_share = [](double share) { return share >= 0 && share <= 1e15; };
  if (!shares.empty() && (all.empty() || !std::ranges::all_of(all, is_share) || std::ranges::max(all) < 1e-15))
    throw Exit{kBadUsage, strf("-ts is '{}'. Give a number from 0 up for each device, such as 3,1, and not all 0",
                               printable(shares))};
  return all;
}

std::unique_ptr<Engine> LoadFlags::load(const Model& model) const {
  expect_all_layers(model);
  if (profile || !profile_file.empty()) expect_writable(trace_name());
  ModelOptions settings = options;
  settings.cache = cache_type();
  settings.shares = layer_shares();
  settings.drafts = drafts();
  settings.fp8_prefill = prefill == "fp8";
  settings.graphs = !no_graphs;
  settings.warn = warn;
  settings.progress = [](size_t done, size_t total) { show_progress("loading", done, total); };
  auto engine = std::make_unique<Engine>(model, settings);
  tell_of_load(model.architecture, *engine);
  if (const Engine* draft = engine->draft_engine())
    tell_of_load(strf("drafts by {}", draft->model().architecture), *draft);
  return engine;
}

void LoadFlags::take_profile(Engine& engine) {
  if ((profile || !profile_file.empty()) && engine.last_shape().tokens > 0)
    profiles_.push_back(profile_last_pass(engine));
}

void LoadFlags::report_profiles() const {
  if (profiles_.empty()) return;
  for (const Profile& one : profiles_) note(one.tree());
  write_file(trace_name(), trace_of(profiles_));
  note(strf("The trace is in '{}'.", trace_name()));
}

void SamplingFlags::declare(Flags& flags) {
  flags.number("-n,--n-predict", limit, -1, INT32_MAX,
               "Most tokens to generate; the default, -1, goes on until the model stops or the context is full");
  flags.real("--temp", given.temperature, 0, 100, "Temperature (the model's, else 0.8); 0 takes the likeliest token");
  flags.number("--top-k", given.top_k, 0, INT32_MAX, "Keep this many tokens (the model's, else 40); 0 keeps all");
  flags.real("--top-p", given.top_p, 0, 1, "Keep this much of the probability (the model's, else 0.95)");
  flags.real("--min-p", given.min_p, 0, 1,
             "Drop tokens below this share of the likeliest's probability (the model's, else 0.05)");
  flags.real("--repeat-penalty", given.repeat_penalty, 0.01, 100,
             "Divides the logit of a recent token (the model's, else 1, which is none)");
  flags.real("--presence-penalty", given.presence_penalty, -100, 100, "Is taken from the logit of a recent token (0)");
  flags.real("--frequency-penalty", given.frequency_penalty, -100, 100, "The same, for each time that it came (0)");
  flags.number("--repeat-last-n", given.penalised_tokens, -1, INT32_MAX,
               "The recent tokens, for the penalties (the model's, else 64); 0 is none, and -1 all");
  flags.list("-l,--logit-bias", biases, "TOKEN(+|-)BIAS",
             "Add to a token's logit, such as 15043+1; 15043-inf bans it. May be repeated");
  flags.list("-r,--reverse-prompt,--stop", stop_strings, "TEXT", "End a reply before this text. May be repeated");
  flags.number("-s,--seed", seed, -1, INT64_MAX, "The default, -1, draws one");
  flags.flag("--ignore-eos", ignore_eos, "Never draw a stop token");
}

RequestSettings SamplingFlags::settings(const Model& model) const {
  RequestSettings result{.sampling = Sampling::for_model(model.files, warn), .limit = limit};
  if (seed >= 0) result.seed = seed;
  for (const auto field : {&Sampling::top_k, &Sampling::penalised_tokens})
    if (given.*field != kNotGiven) result.sampling.*field = given.*field;
  for (const auto field : {&Sampling::temperature, &Sampling::top_p, &Sampling::min_p, &Sampling::repeat_penalty,
                           &Sampling::presence_penalty, &Sampling::frequency_penalty})
    if (given.*field != kNotGiven) result.sampling.*field = given.*field;
  for (const std::string& text : biases) read_bias_flag(text, result.sampling.biases);
  check_stop_flags(stop_strings);
  result.stop_strings = stop_strings;
  return result;
}

Request SamplingFlags::request(std::vector<Token> prompt, const RequestSettings& settings,
                               const Tokenizer* tokenizer) const {
  Request result{.prompt = std::move(prompt),
                 .limit = settings.limit,
                 .sampling = settings.sampling,
                 .stop_strings = settings.stop_strings,
                 .alternatives = settings.alternatives,
                 .shares_prefix = settings.shares_prefix};
  result.sampling.seed = settings.seed ? *settings.seed : std::random_device()();
  if (!tokenizer) return result;
  result.banned_tokens = tokenizer->suppressed_tokens();
  std::ranges::copy(tokenizer->stop_tokens(),
                    std::back_inserter(ignore_eos ? result.banned_tokens : result.stop_tokens));
  return result;
}

}  // namespace kgen
