#include "tools/serve/served_model.h"

#include <ctime>
#include <filesystem>

#include "tools/serve/api_error.h"
#include "tools/serve/body.h"

namespace kgen {
namespace {

/// Of /tokenize. A token with its piece takes some 200 bytes until the response is written.
constexpr size_t kMostListedTokens = size_t{1} << 20;

/// Any refusal in `work` is blamed on that field.
template <class Work>
auto blaming(const std::string& field, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    if (error.fault() != Fault::kInvalidArgument) throw;
    throw FieldError(field, strf("'{}': {}", field, error.what()));
  }
}

void expect_only(const Json& body, const std::vector<std::string>& known) {
  for (const auto& [key, value] : body.items())
    if (key != "model" && std::ranges::count(known, key) == 0) unknown_field(key, known);
}

/// Each has a seed of its own, which follows from the first's.
void add_choices(std::vector<PreparedChoice>& choices, Request request, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    choices.push_back({.request = request});
    request.sampling.seed++;
  }
}

}  // namespace

ServedModel::ServedModel(const Model& model, const std::string& alias, const ChatFlags& chat,
                         const SamplingFlags& sampling)
    : model_(model),
      name_(alias.empty() ? std::filesystem::path(model.files.path()).filename().string() : alias),
      sampling_(sampling),
      defaults_(sampling.settings(model)),
      prompter_(model.files, chat, false),
      start_time_(std::time(nullptr)) {
  if (usable_tokenizer())
    spelled_tokens_ = std::ssize(model.files.contents().metadata.at("tokenizer.ggml.tokens").items);
  if (chat.given() || (usable_tokenizer() && ChatFormat::exists(model.files))) {
    format_ = &prompter_.format();
  } else if (usable_tokenizer()) {
    chat_lack_ = "the model has no chat template. Use /v1/completions, or give the server --chat-template-file";
  } else {
    chat_lack_ = "kgen lacks the model's tokenizer. Give token ids to /v1/completions";
  }
}

void ServedModel::attach(const Engine& engine, const Generator& generator) {
  generator_ = &generator;
  context_ = engine.network().context();
  vocabulary_ = engine.vocabulary();
  // A flag that would fail every request fails now instead.
  generator.check(sampling_.request({0}, defaults_, usable_tokenizer()));
}

const Tokenizer& ServedModel::tokenizer_for(const std::string& field) const {
  if (!usable_tokenizer())
    throw FieldError(field, strf("'{}' needs the model's tokenizer, which kgen lacks. Use only token ids", field));
  return *usable_tokenizer();
}

std::vector<PreparedChoice> ServedModel::prepare(const OpenAiRequest& request) const {
  blaming("logit_bias", [&] { request.settings.sampling.check(vocabulary_); });
  if (!request.settings.stop_strings.empty()) tokenizer_for("stop");
  return request.endpoint == Endpoint::kChat ? prepare_chat(request) : prepare_completion(request);
}

std::vector<PreparedChoice> ServedModel::prepare_chat(const OpenAiRequest& request) const {
  if (!format_) throw FieldError("messages", "'messages': " + chat_lack_);
  const Conversation conversation =
      *prompter_.conversation_of({.prompt = request.prompts[0], .template_variables = request.template_variables});
  if (!conversation.tools.empty() && !ReplyParser::reads_calls(*format_))
    throw FieldError("tools", "kgen cannot read the calls of this model's chat template. Leave out 'tools'");
  const jinja::Rendered rendered = blaming("messages", [&] { return format_->render(conversation); });
  std::vector<PreparedChoice> choices;
  add_choices(choices, checked_request(request, format_->tokens_of(rendered, context_)), request.choices_per_prompt);
  for (PreparedChoice& choice : choices) {
    choice.parser.emplace(*format_, rendered.text, conversation.tools);
    choice.request.starts_text = true;
    choice.request.shown_tokens = choice.parser->marks();
  }
  return choices;
}

std::vector<PreparedChoice> ServedModel::prepare_completion(const OpenAiRequest& request) const {
  std::vector<PreparedChoice> choices;
  for (const auto& prompt : request.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    std::optional<std::vector<Token>> tokens =
        text ? tokenizer_for("prompt").encode(*text, {}, context_) : std::get<std::vector<Token>>(prompt);
    add_choices(choices, checked_request(request, std::move(tokens)), request.choices_per_prompt);
  }
  return choices;
}

Request ServedModel::checked_request(const OpenAiRequest& request, std::optional<std::vector<Token>> tokens) const {
  const std::string field = request.prompt_field();
  if (!tokens || std::ssize(*tokens) > context_)
    throw ApiError{
        .message = strf("'{}' has more tokens than the context, which holds {}. Shorten it, or raise the server's -c",
                        field, context_),
        .param = field,
        .code = "context_length_exceeded"};
  SamplingFlags flags = sampling_;
  flags.ignore_eos = request.ignores_eos.value_or(flags.ignore_eos);
  Request result = flags.request(std::move(*tokens), request.settings, usable_tokenizer());
  blaming(field, [&] { generator_->check(result); });
  return result;
}

std::string ServedModel::label(Token token) const {
  if (!usable_tokenizer()) return std::to_string(token);
  const std::string piece = usable_tokenizer()->piece(token);
  return piece.empty() && token < spelled_tokens_ ? usable_tokenizer()->spelling(token) : piece;
}

Json ServedModel::description() const {
  const Json meta = {{"n_ctx", context_}, {"n_ctx_train", model_.context}, {"n_vocab", vocabulary_}};
  return {{"id", name_}, {"object", "model"}, {"created", start_time_}, {"owned_by", "kgen"}, {"meta", meta}};
}

Json ServedModel::tokenize(std::string_view body) const {
  const Json fields = parse_body(body);
  expect_only(fields, {"content", "add_special", "parse_special", "with_pieces"});
  const auto flag = [&](const char* key, bool fallback) { return truth_value(key, fields.value(key, Json(fallback))); };
  const Tokenizer::Encoding how = {.framed = flag("add_special", false),
                                   .parses_controls = flag("parse_special", true)};
  const std::string& text = string_value("content", required_field(fields, "content"));
  const std::optional<std::vector<Token>> tokens = tokenizer_for("content").encode(text, how, kMostListedTokens);
  if (!tokens) throw FieldError("content", strf("'content' has more than {} tokens. Split it", kMostListedTokens));
  if (!flag("with_pieces", false)) return {{"tokens", *tokens}};
  Json pieces = Json::array();
  for (const Token token : *tokens) {
    const std::string piece = label(token);
    const Json shown = as_utf8(piece) == piece ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()));
    pieces.push_back({{"id", token}, {"piece", shown}});
  }
  return {{"tokens", std::move(pieces)}};
}

Json ServedModel::detokenize(std::string_view body) const {
  const Json fields = parse_body(body);
  expect_only(fields, {"tokens"});
  tokenizer_for("tokens");
  const Json& ids = required_field(fields, "tokens");
  std::string text;
  for (const Token token : ids == Json::array() ? std::vector<Token>() : read_ids("tokens", ids)) {
    if (token >= vocabulary_) wrong("tokens", token, strf("ids below {}, the size of the vocabulary", vocabulary_));
    text += label(token);
    if (text.size() > kMostRequestBytes)
      throw FieldError("tokens", strf("'tokens' make more than {} MiB of text. Split them", kMostRequestBytes >> 20));
  }
  return {{"content", std::move(text)}};
}

}  // namespace kgen
