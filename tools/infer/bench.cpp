// kgen-infer bench
#include <chrono>
#include <numeric>
#include <random>

#include "executor/model/devices.h"
#include "formats/npy.h"
#include "tools/infer/commands.h"

namespace kgen {
namespace {

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

int64_t all_free_bytes(const std::vector<Device>& devices) {
  const std::vector<int64_t> each = free_bytes_of(devices);
  return std::reduce(each.begin(), each.end());
}

class ModelBench : public Command {
 public:
  void declare(Flags& flags) override {
    load_.declare(flags);
    flags.text("-p,--n-prompt", prompts_, "LIST", "Lengths of the prompts to time (512); 0 for none");
    flags.number("-n,--n-gen", tokens_, 0, 1 << 20, "Tokens to decode in each sequence (128); 0 for none");
    flags.text("-d,--n-depth", depths_, "LIST", "Tokens already in each sequence when decode starts (0)");
    flags.text("--parallel", batches_, "LIST", "(-np) Sequences that decode together (1)");
    flags.text(
        "--verify", verified_, "LIST",
        "Time a pass that verifies drafts, with so many tokens of one sequence, at each depth; 1 is plain decode");
    flags.number("-r,--repetitions", repetitions_, 1, 1000,
                 "The median of this many runs counts, once the graphs are captured (5)");
    flags.text("--logits-out", logits_file_, "FILE.npy",
               "Write the last logits of each test's last sequence; --json then lists its tokens");
    flags.flag("--json", json_, "Print JSON");
    flags.example(
        "kgen-infer bench model.gguf -p 512,4096 -n 128 -d 0,16384\nkgen-infer bench model.gguf -p 0 -np 8,32 -d 512 "
        "--profile");
  }

  ExitStatus run() override {
    std::vector<int64_t> prompts = numbers("-p", prompts_, 0, kMostContext);
    const std::vector<int64_t> depths = numbers("-d", depths_, 0, kMostContext);
    const std::vector<int64_t> batches = numbers("--parallel", batches_, 1, kMostSequences);
    const std::vector<int64_t> verified =
        verified_.empty() ? std::vector<int64_t>() : numbers("--verify", verified_, 1, kMostVerified);
    const int64_t most_verified = verified.empty() ? 0 : std::ranges::max(verified);
    if (!logits_file_.empty()) expect_writable(logits_file_);
    const Model model(load_.path);
    load_.options.sequences = std::ranges::max(batches);
    if (most_verified > 1) load_.draft_max = ceil_power_of_two(most_verified) - 1;
    const int64_t longest = std::ranges::max(depths) + std::max(tokens_ + 1, most_verified);
    if (load_.options.context == 0)
      load_.options.context =
          std::max(std::ranges::max(prompts), load_.options.sequences * round_up(longest, kPageTokens));
    const std::vector<Device> devices = open_devices(load_.options.device);
    const int64_t free = all_free_bytes(devices);
    const std::unique_ptr<Engine> engine = load_.load(model);
    const bool simulated = devices[0].info().simulated != 0;
    if (simulated) warn("these are the simulator's times, which say nothing about a card");
    if (repetitions_ == 0) repetitions_ = simulated ? 1 : 5;
    if (most_verified > engine->network().chunk())
      refuse("--verify has {} tokens, and a pass takes {}. Raise -ub", most_verified, engine->network().chunk());

    std::erase(prompts, 0);
    for (const int64_t length : prompts) prefill(*engine, length);
    for (const int64_t batch : batches)
      for (const int64_t depth : depths)
        if (tokens_ > 0) decode(*engine, batch, depth);
    for (const int64_t depth : verified.empty() ? std::vector<int64_t>() : depths)
      verify(*engine, verified, depth, /*passes=*/simulated ? 1 : 32);
    if (!logits_file_.empty())
      write_file(logits_file_, write_npy({DType::kF32, {std::ssize(results_), engine->vocabulary()}, logits_}));
    load_.report_profiles();
    report(*engine, free - all_free_bytes(devices));
    return kDone;
  }

 private:
  static std::vector<int64_t> numbers(const char* flag, const std::string& list, int64_t lowest, int64_t highest) {
    std::vector<int64_t> all;
    for (const std::string& word : split(list, ", ")) all.push_back(parse_integer(word).value_or(-1));
    if (all.empty() || std::ranges::min(all) < lowest || std::ranges::max(all) > highest)
      throw Exit{kBadUsage, strf("{} is '{}'. Give numbers from {} to {}, with commas between them", flag,
                                 printable(list), lowest, highest)};
    return all;
  }

  std::vector<Token> random_tokens(const Engine& engine, int64_t count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % engine.vocabulary());
    return tokens;
  }

  struct Timing {
    double seconds;        ///< The median.
    uint64_t cold_passes;  ///< Of all the timed runs.
  };

  /// `prepare` is not timed.
  Timing time(Engine& engine, const std::function<void()>& prepare, const std::function<void()>& work) const {
    // A shape is captured once it has come three times, and decode passes alternate between two shapes. So every graph
    // is there after six runs, or after two in a row that lacked none.
    constexpr int kMostWarmUps = 6;
    for (int run = 0, warm = 0; run < (load_.no_graphs ? 1 : kMostWarmUps) && warm < 2; run++) {
      prepare();
      const uint64_t before = engine.cold_passes();
      work();
      engine.finish_captures();
      warm = engine.cold_passes() == before ? warm + 1 : 0;
    }
    uint64_t cold_passes = 0;
    std::vector<double> times;
    for (int64_t run = 0; run < repetitions_; run++) {
      prepare();
      const uint64_t before = engine.cold_passes();
      times.push_back(seconds_of(work));
      cold_passes += engine.cold_passes() - before;
    }
    std::ranges::sort(times);
    return {.seconds = times[times.size() / 2], .cold_passes = cold_passes};
  }

  void record(Engine& engine, Json result, int64_t row, const std::vector<Token>& tokens) {
    if (!logits_file_.empty()) {
      std::vector<float> logits(engine.vocabulary());
      engine.read_logits(row, 1, logits.data());
      logits_.append(reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float));
      result["ids"] = tokens;
    }
    results_.push_back(std::move(result));
    load_.take_profile(engine);
  }

  void prefill(Engine& engine, int64_t length) {
    const std::vector<Token> tokens = random_tokens(engine, length);
    const auto [seconds, cold_passes] =
        time(engine, [&] { engine.pages().truncate(1, 0); }, [&] { engine.prefill(1, tokens); });
    record(engine,
           {{"test", "prefill"},
            {"tokens", length},
            {"batch", 1},
            {"depth", 0},
            {"tokens_per_second", static_cast<double>(length) / seconds},
            {"passes_not_replayed", cold_passes}},
           0, tokens);
    engine.pages().truncate(1, 0);
  }

  /// As the scheduler does: every token comes to the host, one pass behind the card.
  void decode(Engine& engine, int64_t batch, int64_t depth) {
    std::vector<SequenceId> sequences(batch);
    std::iota(sequences.begin(), sequences.end(), 1);
    std::vector<std::vector<Token>> prompts;
    while (prompts.size() < sequences.size()) prompts.push_back(random_tokens(engine, depth));
    const std::vector<Token> first = random_tokens(engine, batch);
    std::vector<Token> last = prompts.back();
    last.push_back(first.back());
    std::vector<Feed> opening;
    std::vector<Feed> following;
    for (int64_t i = 0; i < batch; i++) {
      opening.push_back({.sequence = sequences[i], .tokens = {&first[i], 1}, .draw = Draw()});
      following.push_back({.sequence = sequences[i], .earlier_row = i, .draw = Draw()});
    }
    // A window or a recurrent state may not reach back to the prompt, which is then read again.
    const auto rewind = [&] {
      for (const SequenceId sequence : sequences) engine.pages().truncate(sequence, depth);
      for (int64_t i = 0; i < batch; i++)
        if (engine.pages().length(sequences[i]) < depth) engine.prefill(sequences[i], prompts[i]);
      last.resize(depth + 1);
    };
    const auto [seconds, cold_passes] = time(engine, rewind, [&] {
      engine.start(opening);
      for (int64_t i = 1; i < tokens_; i++) {
        engine.start(following);
        last.push_back(engine.collect_finite().back().token);
      }
      engine.collect_finite();
    });
    record(engine,
           {{"test", "decode"},
            {"tokens", tokens_},
            {"batch", batch},
            {"depth", depth},
            {"tokens_per_second", static_cast<double>(batch * tokens_) / seconds},
            {"passes_not_replayed", cold_passes}},
           batch - 1, last);
    for (const SequenceId sequence : sequences) engine.pages().truncate(sequence, 0);
  }

  /// As the scheduler does: the host has a pass's picks before it starts the next. Every pass is taken back.
  void verify(Engine& engine, const std::vector<int64_t>& counts, int64_t depth, int passes) {
    const std::vector<Token> prompt = random_tokens(engine, depth);
    if (depth > 0) engine.prefill(1, prompt);
    for (const int64_t count : counts) {
      std::vector<Token> tokens = prompt;
      std::ranges::copy(random_tokens(engine, count), std::back_inserter(tokens));
      Feed feed{.sequence = 1, .tokens = {&tokens[depth], 1}, .draw = Draw(), .tentative = true};
      for (const Token token : std::span(tokens).last(count - 1)) feed.drafts.push_back({.token = token});
      const auto work = [&] {
        for (int pass = 0; pass < passes; pass++) {
          engine.start({&feed, 1});
          engine.collect_finite();
          engine.pages().settle(1, depth);
        }
      };
      const auto [seconds, cold_passes] = time(engine, [] {}, work);
      record(engine,
             {{"test", "verify"},
              {"tokens", count},
              {"batch", 1},
              {"depth", depth},
              {"milliseconds_per_pass", 1e3 * seconds / passes},
              {"passes_not_replayed", cold_passes}},
             count - 1, tokens);
    }
    engine.pages().release(1);
  }

  void report(Engine& engine, int64_t used) const {
    const Network& n = engine.network();
    const double limit = read_limit(engine) / 1e3;
    if (json_) {
      output_json({{"device", n.device_name()},
                   {"limit_gb_per_s", limit},
                   {"weight_bytes", n.weight_bytes()},
                   {"fp8_copy_bytes", n.copy_bytes()},
                   {"cache_bytes", n.cache_bytes()},
                   {"scratch_bytes", n.scratch_bytes()},
                   {"device_bytes", used},
                   {"chunk", n.chunk()},
                   {"tests", results_}});
      return;
    }
    std::vector<std::vector<std::string>> rows = {{"test", "tokens", "batch", "depth", "tokens/s"}};
    if (!verified_.empty()) rows[0].emplace_back("ms/pass");
    for (const Json& r : results_) {
      const bool is_timed_by_pass = r.contains("milliseconds_per_pass");
      rows.push_back({r["test"], r["tokens"].dump(), r["batch"].dump(), r["depth"].dump(),
                      is_timed_by_pass ? "" : strf("{:.1f}", r["tokens_per_second"].get<double>())});
      if (!verified_.empty())
        rows.back().push_back(is_timed_by_pass ? strf("{:.3f}", r["milliseconds_per_pass"].get<double>()) : "");
    }
    output(strf("{}, which reads {:.0f} GB/s; {} MiB of its memory in use; decode is greedy\n", n.device_name(), limit,
                used >> 20));
    output_table(rows);
  }

  LoadFlags load_;
  std::string prompts_ = "512", depths_ = "0", batches_ = "1", verified_, logits_file_, logits_;
  int64_t tokens_ = 128, repetitions_ = 0;
  bool json_ = false;
  std::mt19937 random_{1};  // Every run times the same tokens.
  Json results_ = Json::array();
};

}  // namespace

std::unique_ptr<Command> model_bench_command() { return std::make_unique<ModelBench>(); }

}  // namespace kgen
