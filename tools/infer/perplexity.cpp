// kgen-infer perplexity
#include <cmath>

#include "tools/infer/commands.h"

namespace kgen {
namespace {

double surprise(std::span<const float> logits, Token next) {
  const float top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  return std::log(total) + top - logits[next];
}

class Perplexity : public Command {
 public:
  void declare(Flags& flags) override {
    load_.declare(flags);
    prompt_.declare(flags, true);
    flags.flag("--json", json_, "Print JSON");
    flags.example(
        "kgen-infer perplexity model.gguf -f text.txt -c 512\n \nThe text is cut into windows of -c tokens (512). Each "
        "token but a window's first is scored.");
  }

  ExitStatus run() override {
    prompt_.expect_one();
    const Model model(load_.path);
    std::vector<Token> start;
    std::vector<Token> tokens;
    if (prompt_.ids.empty()) {
      const Tokenizer tokenizer(model.files);
      if (tokenizer.adds_bos()) start = {tokenizer.bos()};
      tokens = tokenizer.encode(prompt_.text(), {.framed = false});
    } else {
      tokens = prompt_.tokens();
    }
    if (load_.options.context == 0) load_.options.context = std::min<int64_t>(model.context, 512);
    if (start.size() + tokens.size() < 2 || load_.options.context < 2)
      refuse("perplexity needs a text and a context of at least two tokens. Give more");
    const std::unique_ptr<Engine> engine = load_.load(model);
    engine->check_tokens(tokens);

    const size_t each = engine->network().context() - start.size();
    double total = 0;
    int64_t count = 0;
    for (size_t first = 0; first < tokens.size(); first += each) {
      std::vector<Token> window = start;
      std::ranges::copy(std::span(tokens).subspan(first, std::min(each, tokens.size() - first)),
                        std::back_inserter(window));
      engine->score(std::span(window).first(window.size() - 1), [&](int64_t index, std::span<const float> logits) {
        total += surprise(logits, window[index + 1]), count++;
      });
      show_progress("scoring", std::min(first + each, tokens.size()), tokens.size());
    }
    prompt_.warn_of_unread_input();
    load_.take_profile(*engine);
    load_.report_profiles();
    const double perplexity = std::exp(total / static_cast<double>(count));
    json_ ? output_json({{"perplexity", perplexity}, {"tokens", count}, {"context", engine->network().context()}})
          : output(strf("perplexity {:.4f} over {} tokens\n", perplexity, count));
    return kDone;
  }

 private:
  LoadFlags load_;
  PromptFlags prompt_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> perplexity_command() { return std::make_unique<Perplexity>(); }

}  // namespace kgen
