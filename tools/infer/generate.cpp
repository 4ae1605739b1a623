// kgen-infer generate
#include <deque>

#include "formats/npy.h"
#include "tools/infer/commands.h"

namespace kgen {
namespace {

/// A request that has been read and waits for its turn. There may be millions, so it is small.
struct Waiting {
  std::vector<Token> prompt;
  RequestSettings settings;
  Json id;
  size_t line = 0;  ///< In the file of --jsonl.
  bool is_chat = false;
};

/// What has come of a request that is under way.
struct Reply {
  Json id;
  size_t prompt_tokens = 0;
  uint64_t seed = 0;
  std::optional<Detokenizer> words;
  std::vector<Token> tokens;
  std::string text;
  Stop stop = Stop::kNone;

  /// Returns the new text. With no tokenizer that is the ids.
  std::string add(const Generator::Output& output) {
    stop = output.stop;
    std::string more = words              ? words->add(output.token)
                       : output.token < 0 ? ""
                                          : strf("{}{}", tokens.empty() ? "" : " ", output.token);
    if (words && stop != Stop::kNone) more += words->finish();
    if (output.token >= 0) tokens.push_back(output.token);
    text += more;
    return more;
  }

  Json json() const {
    Json result = {{"text", text},
                   {"tokens", tokens},
                   {"prompt_tokens", prompt_tokens},
                   {"generated_tokens", tokens.size()},
                   {"seed", seed},
                   {"stop_reason", name_of(stop)}};
    if (!id.is_null()) result["id"] = id;
    return result;
  }
};

class Generate : public Command {
 public:
  void declare(Flags& flags) override {
    load_.declare(flags);
    prompt_.declare(flags, true);
    sampling_.declare(flags);
    chat_flags_.declare(flags);
    flags.flag("--chat", chat_, "Take the prompt as a user's message, through the chat template; -sys implies it");
    flags.flag("--json", json_, "Print the text, the tokens, the counts, the seed and the stop reason as JSON");
    flags.text("--jsonl", jsonl_, "FILE",
               "One request a line, - for standard input; prints one JSON line for each, in order");
    flags.number("--parallel", parallel_, 1, kMostSequences, "(-np) Requests of --jsonl that run at once (32)");
    flags.text("--logits-out", logits_file_, "FILE.npy", "Write the prompt's logits: f32, a row for each token");
    flags.example(
        "kgen-infer generate model.gguf -p 'Once upon a time' -n 100\nkgen-infer generate model.gguf --chat --jsonl "
        "requests.jsonl\n \n"
        "A request is {\"prompt\": TEXT}, {\"prompt_ids\": [...]} or {\"messages\": [{\"role\": ..., \"content\": "
        "...}]}.\n"
        "It may also have tools, chat_template_kwargs, id, n, seed, temp, top_k, top_p, min_p and repeat_penalty.");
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
    read_requests(model, prompter);
    load_.options.sequences = std::clamp<int64_t>(std::ssize(waiting_), 1, parallel_);
    const std::unique_ptr<Engine> engine = load_.load(model);
    prompt_.warn_of_unread_input();
    if (!logits_file_.empty()) write_logits(*engine);
    serve(*engine, prompter.usable_tokenizer());
    // A slow program at the other end of a pipe may have written only by now.
    prompt_.warn_of_unread_input();
    load_.take_profile(*engine);
    load_.report_profiles();
    return kDone;
  }

 private:
  void read_requests(const Model& model, Prompter& prompter) {
    const RequestSettings defaults = sampling_.settings(model);
    const auto add = [&](const RequestLine& request, size_t line) {
      const bool is_text = std::holds_alternative<std::string>(request.prompt);
      waiting_.push_back({.prompt = prompter.tokens_of(request, load_.longest_context(model)),
                          .settings = request.settings,
                          .id = request.id,
                          .line = line,
                          .is_chat = is_text ? chat_ : std::holds_alternative<Conversation>(request.prompt)});
    };
    if (!jsonl_.empty()) {
      for_each_line(jsonl_,
                    [&](std::string_view line, size_t number) { add(read_request_line(line, defaults), number); });
    } else if (prompt_.ids.empty()) {
      add({.prompt = prompt_.text(), .settings = defaults}, 0);
    } else {
      add({.prompt = prompt_.tokens(), .settings = defaults}, 0);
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

  /// Keeps enough queued that a batch is full again even if all of its requests end at once.
  void top_up(Generator& generator, const Tokenizer* tokenizer) {
    for (; !waiting_.empty() && generator.pending() < size_t{2} * kMostSequences; waiting_.pop_front()) {
      Waiting& next = waiting_.front();
      Request request = sampling_.request(std::move(next.prompt), next.settings, tokenizer);
      Reply reply{.id = next.id, .prompt_tokens = request.prompt.size(), .seed = request.sampling.seed};
      if (tokenizer) reply.words.emplace(*tokenizer, next.is_chat);
      replies_.emplace(generator.submit(std::move(request)), std::move(reply));
    }
  }

  void serve(Engine& engine, const Tokenizer* tokenizer) {
    const bool streams = jsonl_.empty() && !json_;
    Generator generator(engine);
    for (const Waiting& request : waiting_)
      if (!jsonl_.empty()) blame_line(jsonl_, request.line, [&] { generator.check(request.prompt); });
    for (top_up(generator, tokenizer); !generator.idle(); top_up(generator, tokenizer)) {
      for (const Generator::Output& result : generator.step())
        if (const std::string more = replies_.at(result.request).add(result); streams) output(more);
      for (; !replies_.empty() && replies_.begin()->second.stop != Stop::kNone; replies_.erase(replies_.begin())) {
        const Reply& reply = replies_.begin()->second;
        streams ? output("\n") : output_json(reply.json(), jsonl_.empty() ? 2 : -1);
        if (streams && reply.stop == Stop::kContext) note("The context is full. Raise -c for a longer text.");
      }
    }
  }

  LoadFlags load_;
  PromptFlags prompt_;
  SamplingFlags sampling_;
  ChatFlags chat_flags_;
  std::string jsonl_, logits_file_;
  int64_t parallel_ = 32;
  bool chat_ = false, json_ = false;
  std::deque<Waiting> waiting_;
  std::map<SequenceId, Reply> replies_;  ///< Those not yet printed. Their ids rise in the order of the lines.
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<Generate>(); }

}  // namespace kgen
