// kgen-infer generate
#include "formats/npy.h"
#include "tools/infer/commands.h"

namespace kgen {
namespace {

/// One prompt and what has come of it.
struct Reply {
  Request request;
  Json id;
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
                   {"prompt_tokens", request.prompt.size()},
                   {"generated_tokens", tokens.size()},
                   {"seed", request.sampling.seed},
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
        "It may also have id, n, seed, temp, top_k, top_p, min_p and repeat_penalty.");
  }

  ExitStatus run() override {
    if (jsonl_.empty()) prompt_.expect_one();
    if (!jsonl_.empty() && (prompt_.given() || !logits_file_.empty()))
      throw Exit{kBadUsage, "--jsonl brings its own prompts. Leave out -p, -f, --prompt-ids and --logits-out"};
    chat_ |= !sampling_.system.empty() || !sampling_.template_file.empty();
    model_.emplace(load_.path);
    if (Tokenizer::is_usable(model_->files)) tokenizer_.emplace(model_->files);
    if (jsonl_.empty()) {
      replies_.push_back(prompt_.ids.empty() ? reply_to(prompt_.text()) : reply_to(prompt_.tokens(), false));
    } else {
      read_requests();
    }
    if (!logits_file_.empty()) StagedFiles().add(logits_file_, "");  // An unwritable file is found before the work.
    load_.options.sequences = std::clamp<int64_t>(std::ssize(replies_), 1, parallel_);
    const std::unique_ptr<Engine> engine = load_.load(*model_);
    if (!logits_file_.empty()) write_logits(*engine);
    serve(*engine);
    load_.take_profile(*engine);
    load_.report_profiles();
    return kDone;
  }

 private:
  const Tokenizer& tokenizer() { return tokenizer_ ? *tokenizer_ : tokenizer_.emplace(model_->files); }

  Reply reply_to(std::vector<Token> prompt, bool fresh) {
    Reply reply{sampling_.request(std::move(prompt), tokenizer_ ? &*tokenizer_ : nullptr)};
    if (tokenizer_) reply.words.emplace(*tokenizer_, fresh);
    return reply;
  }
  Reply reply_to(const std::vector<Message>& turns) {
    std::vector<Message> all =
        !turns.empty() && turns[0].role == "system" ? std::vector<Message>() : sampling_.opening();
    all.insert(all.end(), turns.begin(), turns.end());
    return reply_to(sampling_.chat_format(*model_, tokenizer()).prompt(all), true);
  }
  Reply reply_to(const std::string& text) {
    return chat_ ? reply_to(std::vector<Message>{{"user", text}}) : reply_to(tokenizer().encode(text, true), false);
  }

  Reply parse_request(const Json& line) {
    if (line.is_string()) return reply_to(line.get<std::string>());
    if (line.count("prompt") + line.count("prompt_ids") + line.count("messages") != 1)
      refuse("a request needs one of prompt, prompt_ids and messages");
    std::vector<Message> turns;
    for (const Json& turn : line.value("messages", Json::array()))
      turns.push_back({turn.at("role"), turn.at("content")});
    Reply reply = line.contains("prompt")     ? reply_to(line["prompt"].get<std::string>())
                  : line.contains("messages") ? reply_to(turns)
                                              : reply_to(PromptFlags{.ids = line["prompt_ids"].dump()}.tokens(), false);
    const std::vector<std::string> keys = {"prompt", "prompt_ids", "messages",      "id", "n", "seed", "temp", "top_k",
                                           "top_p",  "min_p",      "repeat_penalty"};
    for (const auto& entry : line.items())
      if (std::ranges::count(keys, entry.key()) == 0)
        refuse("unknown key '{}'; {}", printable(entry.key()), suggest(entry.key(), keys, "the keys are"));
    Sampling& s = reply.request.sampling;
    s = {line.value("temp", s.temperature),
         line.value("top_k", s.top_k),
         line.value("top_p", s.top_p),
         line.value("min_p", s.min_p),
         line.value("repeat_penalty", s.repeat_penalty),
         line.value("seed", s.seed)};
    reply.request.limit = line.value("n", reply.request.limit);
    reply.id = line.value("id", Json());
    return reply;
  }

  /// Any failure in `body` is blamed on that line.
  void at_line(size_t number, const std::function<void()>& body) const {
    try {
      body();
    } catch (const std::exception& error) {
      if (jsonl_.empty()) throw;
      refuse("{}:{}: error: {}", jsonl_, number, error.what());
    }
  }

  void read_requests() {
    const std::string text = read_text(jsonl_);
    const auto shallow = [](int depth, Json::parse_event_t, Json&) {
      if (depth > 16) refuse("the JSON is nested more than 16 deep. Flatten it");
      return true;
    };
    for (size_t start = 0, number = 1; start < text.size(); number++) {
      const std::string line = text.substr(start, text.find('\n', start) - start);
      start += line.size() + 1;
      if (line.find_first_not_of(" \t") == std::string::npos) continue;
      at_line(number, [&] { replies_.push_back(parse_request(Json::parse(line, shallow))); });
      lines_.push_back(number);
    }
  }

  void write_logits(Engine& engine) const {
    const std::vector<Token>& prompt = replies_[0].request.prompt;
    HostTensor logits{DType::kF32, {std::ssize(prompt), model_->vocabulary}};
    engine.score(prompt, [&](int64_t, std::span<const float> row) {
      logits.bytes.append(reinterpret_cast<const char*>(row.data()), row.size_bytes());
    });
    write_file(logits_file_, write_npy(logits));
  }

  void serve(Engine& engine) {
    const bool streams = jsonl_.empty() && !json_;
    Generator generator(engine);
    std::map<SequenceId, Reply*> open;
    for (size_t i = 0; i < replies_.size(); i++)
      at_line(lines_.empty() ? 0 : lines_[i], [&] { open[generator.submit(replies_[i].request)] = &replies_[i]; });
    for (size_t printed = 0; !generator.idle();) {
      for (const Generator::Output& result : generator.step())
        if (const std::string more = open.at(result.request)->add(result); streams) output(more);
      for (; printed < replies_.size() && replies_[printed].stop != Stop::kNone; printed++) {
        streams ? output("\n") : output_json(replies_[printed].json(), jsonl_.empty() ? 2 : -1);
        if (streams && replies_[printed].stop == Stop::kContext)
          note("The context is full. Raise -c for a longer text.");
      }
    }
  }

  LoadFlags load_;
  PromptFlags prompt_;
  SamplingFlags sampling_;
  std::string jsonl_, logits_file_;
  int64_t parallel_ = 32;
  bool chat_ = false, json_ = false;
  std::optional<Model> model_;
  std::optional<Tokenizer> tokenizer_;
  std::vector<Reply> replies_;
  std::vector<size_t> lines_;
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<Generate>(); }

}  // namespace kgen
