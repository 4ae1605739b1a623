#include "tools/serve/reply.h"

#include <ctime>
#include <random>
#include <utility>

#include "tools/serve/api_error.h"

namespace kgen {
namespace {

/// Of a reply that does not stream. Each takes some 500 bytes while the body is written.
constexpr size_t kMostKeptScores = size_t{1} << 19;

std::string random_id(std::string_view prefix) {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seeds = {device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return strf("{}{:016x}{:016x}", prefix, random(), random());
}

void append(ReplyPiece& to, ReplyPiece more) {
  to.reasoning += more.reasoning;
  to.content += more.content;
  std::ranges::move(more.calls, std::back_inserter(to.calls));
}

std::string event(const Json& data) { return strf("data: {}\n\n", json_text(data)); }

double milliseconds(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

double per_second(int64_t tokens, double time_ms) {
  return time_ms > 0 ? 1e3 * static_cast<double>(tokens) / time_ms : 0;
}

}  // namespace

Reply::Reply(const ServedModel& model, const OpenAiRequest& request, std::vector<PreparedChoice>& choices)
    : model_(model),
      endpoint_(request.endpoint),
      streams_(request.streams),
      streams_usage_(request.streams && request.streams_usage),
      allows_parallel_calls_(request.allows_parallel_calls),
      has_scores_(request.settings.alternatives.has_value()),
      choices_per_prompt_(request.choices_per_prompt),
      id_(random_id(endpoint_ == Endpoint::kChat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)),
      open_choices_(choices.size()) {
  for (PreparedChoice& choice : choices) choices_.push_back({.parser = std::move(choice.parser)});
  for (size_t i = 0; i < choices.size(); i += choices_per_prompt_)
    prompt_tokens_ += std::ssize(choices[i].request.prompt);
}

std::string Reply::add(size_t index, Output output, Time time) {
  Choice& choice = choices_[index];
  if (!first_time_) first_time_ = time;
  last_time_ = time;
  choice.cached_tokens = std::max(choice.cached_tokens, output.cached_tokens);
  choice.drafts = output.drafts;
  keep_text(choice, output);
  if (output.token >= 0) choice.tokens++;
  if (output.log_probabilities) keep_scores(choice, output.token, std::move(*output.log_probabilities));
  choice.finish_reason = finish_reason(choice, output.stop);
  if (has_ended(index)) open_choices_--;
  return streams_ ? events_of(index) : "";
}

void Reply::keep_scores(Choice& choice, Token token, LogProbabilities scores) {
  kept_scores_ += streams_ ? 0 : 1 + scores.likeliest.size();
  if (kept_scores_ > kMostKeptScores)
    throw FieldError("logprobs",
                     strf("'logprobs' has made more than {} values. Stream the reply, or shorten it", kMostKeptScores));
  choice.scored.add(token, std::move(scores));
}

void Reply::keep_text(Choice& choice, const Output& output) const {
  if (choice.parser) {
    append(choice.unsent, choice.parser->add(output.text));
    if (output.stop != Stop::kNone) append(choice.unsent, choice.parser->finish());
    if (!allows_parallel_calls_ && choice.unsent.calls.size() > 1) choice.unsent.calls.resize(1);
  } else if (model_.usable_tokenizer()) {
    choice.unsent.content += output.text;
  } else if (output.token >= 0) {
    // With no tokenizer the text is the ids, as in `generate`.
    choice.unsent.content += strf("{}{}", choice.tokens == 0 ? "" : " ", output.token);
  }
}

std::string Reply::finish_reason(const Choice& choice, Stop stop) const {
  const bool has_calls = choice.sent_calls > 0 || !choice.unsent.calls.empty();
  if (has_calls && !allows_parallel_calls_) return "tool_calls";
  if (stop == Stop::kNone) return "";
  if (stop == Stop::kLength || stop == Stop::kContext) return "length";
  return has_calls ? "tool_calls" : "stop";
}

std::string Reply::events_of(size_t index) {
  const Choice& choice = choices_[index];
  const ReplyPiece& unsent = choice.unsent;
  const bool has_news =
      !unsent.content.empty() || !unsent.reasoning.empty() || !unsent.calls.empty() || !choice.scored.empty();
  if (choice.has_begun && !has_news && !has_ended(index)) return "";
  Json chunk = envelope(Json::array({take_choice(index)}));
  if (streams_usage_) chunk["usage"] = nullptr;
  if (!is_whole()) return event(chunk);

  std::string events;
  if (streams_usage_) {
    events = event(chunk);
    chunk = envelope(Json::array());
    chunk["usage"] = usage();
  }
  chunk["timings"] = timings();
  return events + event(chunk) + "data: [DONE]\n\n";
}

std::string Reply::body() {
  Json choices = Json::array();
  for (size_t i = 0; i < choices_.size(); i++) choices.push_back(take_choice(i));
  Json whole = envelope(std::move(choices));
  whole["usage"] = usage();
  whole["timings"] = timings();
  return json_text(whole);
}

Json Reply::take_message(Choice& choice) const {
  const ReplyPiece piece = std::exchange(choice.unsent, {});
  Json message = Json::object();
  if (!choice.has_begun) {
    message["role"] = "assistant";
    message["content"] = piece.calls.empty() ? Json("") : Json();
  }
  if (!piece.content.empty()) message["content"] = piece.content;
  if (!piece.reasoning.empty()) message["reasoning_content"] = piece.reasoning;
  for (const ToolCall& call : piece.calls) {
    const Json function = {{"name", call.name}, {"arguments", call.arguments}};
    Json entry = {{"id", random_id("call_")}, {"type", "function"}, {"function", function}};
    if (streams_) entry["index"] = choice.sent_calls;
    choice.sent_calls++;
    message["tool_calls"].push_back(std::move(entry));
  }
  return message;
}

Json Reply::take_choice(size_t index) {
  Choice& choice = choices_[index];
  Json result = {{"index", index}};
  if (endpoint_ == Endpoint::kChat) {
    result[streams_ ? "delta" : "message"] = take_message(choice);
  } else {
    result["text"] = std::exchange(choice.unsent.content, {});
  }
  result["logprobs"] = has_scores_ ? choice.scored.take(endpoint_, model_) : Json();
  result["finish_reason"] = has_ended(index) ? Json(choice.finish_reason) : Json();
  choice.has_begun = true;
  return result;
}

Json Reply::envelope(Json choices) const {
  const char* chat_object = streams_ ? "chat.completion.chunk" : "chat.completion";
  return {{"id", id_},
          {"object", endpoint_ == Endpoint::kChat ? chat_object : "text_completion"},
          {"created", created_},
          {"model", model_.name()},
          {"choices", std::move(choices)}};
}

int64_t Reply::generated_tokens() const {
  int64_t sum = 0;
  for (const Choice& choice : choices_) sum += choice.tokens;
  return sum;
}

/// A prompt counts once, however many choices it has.
int64_t Reply::cached_tokens() const {
  int64_t sum = 0;
  for (size_t i = 0; i < choices_.size(); i += choices_per_prompt_) sum += choices_[i].cached_tokens;
  return sum;
}

Json Reply::usage() const {
  return {{"prompt_tokens", prompt_tokens_},
          {"completion_tokens", generated_tokens()},
          {"total_tokens", prompt_tokens_ + generated_tokens()},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens()}}}};
}

Json Reply::timings() const {
  const int64_t read_tokens = prompt_tokens_ - cached_tokens();
  const double prompt_ms = milliseconds(*first_time_ - start_time_);
  const double predicted_ms = milliseconds(last_time_ - *first_time_);
  // The first token comes with the prompt's pass, so its time is in the prompt's.
  const int64_t later_tokens = std::max<int64_t>(generated_tokens() - 1, 0);
  Json result = {{"cache_n", cached_tokens()},
                 {"prompt_n", read_tokens},
                 {"prompt_ms", prompt_ms},
                 {"prompt_per_second", per_second(read_tokens, prompt_ms)},
                 {"predicted_n", generated_tokens()},
                 {"predicted_ms", predicted_ms},
                 {"predicted_per_second", per_second(later_tokens, predicted_ms)}};
  DraftCounts drafts;
  for (const Choice& choice : choices_) drafts += choice.drafts;
  if (drafts.drafted > 0) result.update({{"draft_n", drafts.drafted}, {"draft_n_accepted", drafts.accepted}});
  return result;
}

}  // namespace kgen
