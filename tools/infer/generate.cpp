// kgen-infer generate
#include <deque>

#include "formats/npy.h"
#include "tools/infer/commands.h"
#include "tools/infer/input_lines.h"
#include "tools/infer/replies.h"

namespace kgen {
namespace {

/// Enough that a batch is full again even if all of its requests end at once.
constexpr size_t kMostQueued = size_t{2} * kMostSequences;
/// Replies wait behind a slower one that came first. Past either of these, standard input waits too.
constexpr size_t kMostUnprinted = 16384;
constexpr size_t kMostUnprintedLineBytes = 4 * kMostRequestBytes;

/// A request that has been read and waits for its turn. There may be millions, so it is small.
struct Waiting {
  std::vector<Token> prompt;
  RequestSettings settings;
  Replies::Origin origin;
  bool is_chat = false;
};

/// Null if the line has none, or is not JSON.
Json id_of(std::string_view line) { return member(try_json(line).value_or(Json()), "id"); }

class Generate : public Command {
 public:
  void declare(Flags& flags) override {
    load_.declare(flags);
    load_.declare_drafts(flags);
    prompt_.declare(flags, true);
    sampling_.declare(flags);
    chat_flags_.declare(flags);
    flags.flag("--chat", chat_, "Take the prompt as a user's message, through the chat template; -sys implies it");
    flags.flag("--json", json_, "Print the text, the tokens, the counts, the seed and the stop reason as JSON");
    flags.text("--jsonl", jsonl_, "FILE",
               "One request a line; prints one JSON line for each, in order. - answers standard input as it arrives");
    flags.number("--parallel", parallel_, 1, kMostSequences, "(-np) Requests of --jsonl that run at once (32)");
    flags.text("--logits-out", logits_file_, "FILE.npy", "Write the prompt's logits: f32, a row for each token");
    flags.example(
        "kgen-infer generate model.gguf -p 'Once upon a time' -n 100\nkgen-infer generate model.gguf --chat --jsonl "
        "requests.jsonl\n \n"
        "A request is {\"prompt\": TEXT}, {\"prompt_ids\": [...]} or {\"messages\": [{\"role\": ..., \"content\": "
        "...}]}.\n"
        "It may also have tools, chat_template_kwargs, id, n, seed, temp, top_k, top_p, min_p, repeat_penalty,\n"
        "presence_penalty, frequency_penalty, repeat_last_n, logit_bias, stop, logprobs and cache_prompt.");
  }

  ExitStatus run() override {
    if (jsonl_.empty()) prompt_.expect_one();
    if (!jsonl_.empty() && (prompt_.given() || !logits_file_.empty()))
      throw Exit{kBadUsage, "--jsonl brings its own prompts. Leave out -p, -f, --prompt-ids and --logits-out"};
    if (!logits_file_.empty()) expect_writable(logits_file_);
    chat_ |= chat_flags_.given();
    if (chat_ && !prompt_.ids.empty())
      warn("--prompt-ids are taken as they are, with no chat template or system message");
    const Model model(load_.path);
    Prompter prompter(model.files, chat_flags_, chat_);
    defaults_ = sampling_.settings(model);
    if (!follows_input()) read_requests(prompter, load_.longest_context(model));
    load_.options.sequences = follows_input() ? parallel_ : std::clamp<int64_t>(std::ssize(waiting_), 1, parallel_);
    load_.options.interactive = follows_input();
    const std::unique_ptr<Engine> engine = load_.load(model);
    prompt_.warn_of_unread_input();
    if (!logits_file_.empty()) write_logits(*engine);
    const ExitStatus status = serve(*engine, prompter);
    // A slow program at the other end of a pipe may have written only by now.
    prompt_.warn_of_unread_input();
    load_.take_profile(*engine);
    load_.report_profiles();
    return status;
  }

 private:
  bool follows_input() const { return jsonl_ == "-"; }

  Waiting waiting_of(const RequestLine& request, size_t line, Prompter& prompter, int64_t context) const {
    const bool is_text = std::holds_alternative<std::string>(request.prompt);
    return {.prompt = prompter.tokens_of(request, context),
            .settings = request.settings,
            .origin = {.id = request.id, .line = line},
            .is_chat = is_text ? chat_ : std::holds_alternative<Conversation>(request.prompt)};
  }

  void read_requests(Prompter& prompter, int64_t context) {
    const auto add = [&](const RequestLine& request, size_t line) {
      waiting_.push_back(waiting_of(request, line, prompter, context));
    };
    if (!jsonl_.empty()) {
      for_each_line(jsonl_,
                    [&](std::string_view line, size_t number) { add(read_request_line(line, defaults_), number); });
    } else if (prompt_.ids.empty()) {
      add({.prompt = prompt_.text(), .settings = defaults_}, 0);
    } else {
      add({.prompt = prompt_.tokens(), .settings = defaults_}, 0);
    }
  }

  void write_logits(Engine& engine) const {
    const std::vector<Token>& prompt = waiting_[0].prompt;
    HostTensor logits{DType::kF32, {std::ssize(prompt), engine.vocabulary()}};
    engine.score(prompt, [&](int64_t, std::span<const float> row) {
      logits.bytes.append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    });
    write_file(logits_file_, write_npy(logits));
  }

  void submit(Waiting next, Generator& generator, const Tokenizer* tokenizer, Replies& replies) const {
    Request request = sampling_.request(std::move(next.prompt), next.settings, tokenizer);
    request.starts_text = next.is_chat;
    const Replies::Asked asked = {.prompt_tokens = request.prompt.size(),
                                  .seed = request.sampling.seed,
                                  .log_probabilities = request.alternatives.has_value(),
                                  .drafts = generator.speculates()};
    replies.expect(generator.submit(std::move(request)), std::move(next.origin), asked);
  }

  /// A file's bad line is refused before any line is answered.
  void check_lines(const Generator& generator, const Tokenizer* tokenizer) const {
    for (const Waiting& next : waiting_) {
      // No check depends on the seed, and drawing one is slow.
      RequestSettings settings = next.settings;
      settings.seed = 0;
      blame_line(jsonl_, next.origin.line,
                 [&] { generator.check(sampling_.request(next.prompt, settings, tokenizer)); });
    }
  }

  void submit_waiting(Generator& generator, const Tokenizer* tokenizer, Replies& replies) {
    for (; !waiting_.empty() && generator.pending() < kMostQueued; waiting_.pop_front())
      submit(std::move(waiting_.front()), generator, tokenizer, replies);
  }

  /// Takes the lines that have come, and waits for one only when there is nothing else to do.
  void submit_input(Generator& generator, Prompter& prompter, int64_t context, Replies& replies) {
    while (generator.pending() < kMostQueued && replies.count() < kMostUnprinted &&
           replies.line_bytes() < kMostUnprintedLineBytes) {
      const std::optional<InputLines::Line> line = input_.next(/*waits=*/generator.idle());
      if (!line) return;
      try {
        if (line->is_too_long) refuse("the line is past the limit of {} MiB. Shorten it", kMostRequestBytes >> 20);
        Waiting next = waiting_of(read_request_line(line->text, defaults_), line->number, prompter, context);
        next.origin.bytes = line->text.size();
        submit(std::move(next), generator, prompter.usable_tokenizer(), replies);
      } catch (const Error& error) {
        replies.reject({.id = id_of(line->text), .line = line->number, .bytes = line->text.size()}, error.what());
        replies.print_ended();
      }
    }
  }

  ExitStatus serve(Engine& engine, Prompter& prompter) {
    const Tokenizer* tokenizer = prompter.usable_tokenizer();
    const Replies::Style lone_style = json_ ? Replies::kJson : Replies::kText;
    Replies replies(jsonl_.empty() ? lone_style : Replies::kLines, jsonl_, tokenizer != nullptr);
    Generator generator(engine, tokenizer);
    if (!jsonl_.empty()) check_lines(generator, tokenizer);
    for (;;) {
      submit_waiting(generator, tokenizer, replies);
      if (follows_input()) submit_input(generator, prompter, engine.network().context(), replies);
      if (generator.idle()) return replies.any_failed() ? kBadInput : kDone;
      for (Output& output : generator.step()) replies.add(std::move(output));
      replies.print_ended();
    }
  }

  LoadFlags load_;
  PromptFlags prompt_;
  SamplingFlags sampling_;
  ChatFlags chat_flags_;
  std::string jsonl_, logits_file_;
  int64_t parallel_ = 32;
  bool chat_ = false, json_ = false;
  RequestSettings defaults_;
  std::deque<Waiting> waiting_;
  InputLines input_{kMostRequestBytes};
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<Generate>(); }

}  // namespace kgen
