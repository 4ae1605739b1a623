#include "executor/text/vocabulary.h"

#include <algorithm>
#include <array>

namespace kgen {
namespace {

/// Files often name only one of the tokens with which their model ends a turn or an infill, so those are also known by
/// their spellings.
constexpr auto kStopSpellings = std::to_array<std::string_view>({
    // These end a turn or a text.
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<|return|>",
    "<end_of_turn>",
    "<turn|>",
    "<end_of_utterance>",
    "<EOT>",
    "▁<EOT>",
    "_<EOT>",
    "[EOT]",
    "[EOS]",
    "<｜end▁of▁sentence｜>",
    // With these, gpt-oss and Gemma 4 wait for a tool's answer.
    "<|call|>",
    "<|tool_response>",
    // These end an infill.
    "<|file_sep|>",
    "<|fim_pad|>",
    "<fim-pad>",
    "<fim_pad>",
    "<PAD>",
    "[PAD]",
    "<|fim_repo|>",
    "<|repo_name|>",
    "<fim-repo>",
    "<REPO>",
    "<reponame>",
});

constexpr auto kChannelMarks =
    std::to_array<std::string_view>({"<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>"});

/// The ids that SentencePiece gives these tokens unless it is told otherwise.
constexpr Token kUsualUnknown = 0;
constexpr Token kUsualBos = 1;
constexpr Token kUsualEos = 2;

}  // namespace

Vocabulary::Vocabulary(const GgufFiles& files) : spellings_(files.list<std::string_view>("tokenizer.ggml.tokens")) {
  if (spellings_.empty()) files.reject("tokenizer.ggml.tokens", "is missing");
  read_kinds(files);
  ids_.reserve(spellings_.size());
  for (Token token = 0; token < size(); token++) ids_[spellings_[token]] = token;

  const bool has_usual_ids = files.text("tokenizer.ggml.model") == "llama";
  const auto named = [&](const char* name, Token usual) {
    const Token fallback = has_usual_ids && usual < size() ? usual : -1;
    return static_cast<Token>(files.integer(strf("tokenizer.ggml.{}_token_id", name), 0, size() - 1, fallback));
  };
  unknown_ = named("unknown", kUsualUnknown);
  bos_ = named("bos", kUsualBos);
  eos_ = named("eos", kUsualEos);
  is_harmony_ = find("<|return|>") >= 0 && find("<|call|>") >= 0 && find("<|end|>") >= 0;
  find_stop_tokens(files);
  for (const int64_t token : files.list<int64_t>("tokenizer.ggml.suppress_tokens"))
    if (token >= 0 && token < size()) suppressed_tokens_.push_back(static_cast<Token>(token));
}

void Vocabulary::read_kinds(const GgufFiles& files) {
  for (const int64_t kind : files.list<int64_t>("tokenizer.ggml.token_type"))
    kinds_.push_back(kind >= kNormal && kind <= kByte ? static_cast<Kind>(kind) : kUndefined);
  if (kinds_.empty()) kinds_.assign(spellings_.size(), kNormal);
  if (kinds_.size() != spellings_.size()) files.reject("tokenizer.ggml.token_type", "has not one item for each token");
}

void Vocabulary::find_stop_tokens(const GgufFiles& files) {
  if (eos_ >= 0) stop_tokens_.push_back(eos_);
  for (const char* name : {"eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    // llama.cpp passes over an id that is out of range.
    const int64_t id = files.integer(strf("tokenizer.ggml.{}_token_id", name), INT64_MIN, INT64_MAX, -1);
    if (id >= 0 && id < size()) stop_tokens_.push_back(static_cast<Token>(id));
  }
  const auto stop_at = [&](Token token) {
    stop_tokens_.push_back(token);
    kinds_[token] = kControl;
  };
  for (const std::string_view spelling : kStopSpellings)
    if (const Token token = find(spelling); token >= 0) stop_at(token);
  // In some vocabularies these are ordinary text, such as the end of an HTML tag. Phi-3's files do not mark theirs as a
  // control token, but it has the usual id.
  for (const char* spelling : {"</s>", "<eos>"}) {
    const Token token = find(spelling);
    if (token >= 0 && (kinds_[token] == kControl || token == kUsualEos)) stop_at(token);
  }
  // There it ends one message, such as the model's reasoning, and the reply goes on.
  if (is_harmony_) std::erase(stop_tokens_, find("<|end|>"));
}

Token Vocabulary::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? -1 : found->second;
}

bool Vocabulary::marks_channel(Token token) const {
  return is_harmony_ && std::ranges::count(kChannelMarks, spellings_[token]) > 0;
}

}  // namespace kgen
