#include "executor/text/history.h"

#include <map>

namespace kgen {
namespace {

bool has_role(const Json& message, std::string_view role) {
  const Json& own = member(message, "role");
  return own.is_string() && own.get_ref<const std::string&>() == role;
}

bool has_calls(const Json& message) {
  const Json& calls = member(message, "tool_calls");
  return has_role(message, "assistant") && calls.is_array() && !calls.empty();
}

std::string text_of(const Json& message, std::string_view key) {
  const Json& value = member(message, key);
  return value.is_string() ? value.get<std::string>() : "";
}

void make_fields_plain(Json& message) {
  if (member(message, "content").is_null()) message["content"] = "";
  if (member(message, "tool_calls").empty()) message.erase("tool_calls");
  if (member(message, "reasoning_content").is_null()) message.erase("reasoning_content");
}

void read_arguments(Json& message, size_t position) {
  size_t index = 0;
  for (Json& call : message["tool_calls"]) {
    Json& function = call.contains("function") ? call["function"] : call;
    if (member(function, "arguments").is_string()) {
      const std::string text = text_of(function, "arguments");
      function["arguments"] = text.empty() ? Json::object() : try_json(text).value_or(Json());
      if (!function["arguments"].is_object())
        wrong(strf("messages[{}].tool_calls[{}].function.arguments", position, index), text, "a JSON object");
    }
    index++;
  }
}

void move_content_to_reasoning(Json& message, std::string_view key) {
  const std::string content = text_of(message, "content");
  if (content.empty()) return;
  const std::string reasoning = text_of(message, key);
  message[key] = reasoning.empty() ? content : reasoning + "\n\n" + content;
  message["content"] = "";
}

/// A reply in harmony, as it is printed, has the model's reasoning and its answer on two channels:
///
///     <|channel|>analysis<|message|>It is a greeting.<|end|><|start|>assistant<|channel|>final<|message|>Hello!
///
/// The template refuses that as the content of an earlier turn. It wants the parts, as `thinking` and `content`.
void part_channels(Json& message) {
  constexpr std::string_view kBody = "<|message|>";
  const std::string reply = text_of(message, "content");
  std::string_view rest = reply;
  if (!rest.starts_with("<|channel|>")) return;
  std::string thinking;
  std::string content;
  for (size_t at = rest.find(kBody); at != std::string_view::npos; at = rest.find(kBody)) {
    const bool is_reasoning = rest.substr(0, at).find("<|channel|>analysis") != std::string_view::npos;
    rest.remove_prefix(at + kBody.size());
    const std::string_view body = rest.substr(0, rest.find("<|end|>"));
    (is_reasoning ? thinking : content) += body;
    rest.remove_prefix(body.size());
  }
  message["content"] = content;
  if (!thinking.empty()) message["thinking"] = thinking;
}

void adapt_turn(Json& message, size_t position, const HistoryNeeds& needs) {
  if (needs.plain_fields) make_fields_plain(message);
  if (needs.channels && !message.contains("thinking") && message.contains("reasoning_content"))
    message["thinking"] = text_of(message, "reasoning_content");
  if (needs.channels) part_channels(message);
  if (!has_calls(message)) return;
  if (needs.object_arguments) read_arguments(message, position);
  if (needs.silent_calls) move_content_to_reasoning(message, needs.channels ? "thinking" : "reasoning_content");
}

/// A message with calls, and the tools' messages that follow it.
struct Exchange {
  Json turn;  ///< Without its calls.
  Json calls;
  std::vector<Json> answers;  ///< One for each call, or null where it has none; then any that fit no call.
};

/// An answer belongs to the call that it names by id. The others fill the gaps in order.
std::vector<Json> in_order_of(const Json& calls, std::vector<Json> answers) {
  std::map<std::string, size_t> positions;
  for (size_t i = 0; i < calls.size(); i++) positions.emplace(text_of(calls[i], "id"), i);
  std::vector<Json> ordered(calls.size());
  for (Json& answer : answers) {
    const auto found = positions.find(text_of(answer, "tool_call_id"));
    if (found != positions.end() && ordered[found->second].is_null()) ordered[found->second].swap(answer);
  }
  size_t gap = 0;
  for (Json& answer : answers) {
    if (answer.is_null()) continue;
    while (gap < ordered.size() && !ordered[gap].is_null()) gap++;
    if (gap == ordered.size()) ordered.emplace_back();
    ordered[gap] = std::move(answer);
  }
  return ordered;
}

/// Takes the exchange that starts at message `next`, and moves `next` past it.
Exchange take_exchange(Json& messages, size_t& next) {
  Exchange exchange{.turn = std::move(messages[next++])};
  exchange.calls = std::move(exchange.turn["tool_calls"]);
  std::vector<Json> answers;
  while (next < messages.size() && has_role(messages[next], "tool")) answers.push_back(std::move(messages[next++]));
  exchange.answers = in_order_of(exchange.calls, std::move(answers));
  return exchange;
}

void add_call_by_call(Exchange exchange, Json& history) {
  for (size_t i = 0; i < exchange.answers.size(); i++) {
    if (i < exchange.calls.size()) {
      history.push_back(i == 0 ? std::move(exchange.turn) : Json{{"role", "assistant"}, {"content", ""}});
      history.back()["tool_calls"] = Json::array({std::move(exchange.calls[i])});
    }
    if (!exchange.answers[i].is_null()) history.push_back(std::move(exchange.answers[i]));
  }
}

Json as_one_turn(Exchange exchange) {
  for (size_t i = 0; i < exchange.answers.size(); i++) {
    const Json& answer = exchange.answers[i];
    if (answer.is_null()) continue;
    const Json& named = i < exchange.calls.size() ? member(exchange.calls[i], "function") : answer;
    Json& responses = exchange.turn["tool_responses"];
    if (!responses.is_array()) responses = Json::array();
    responses.push_back({{"name", text_of(named, "name")}, {"response", member(answer, "content")}});
  }
  exchange.turn["tool_calls"] = std::move(exchange.calls);
  return std::move(exchange.turn);
}

}  // namespace

HistoryNeeds HistoryNeeds::of(std::string_view source, CallSyntax syntax) {
  const auto has = [&](std::string_view text) { return source.find(text) != std::string_view::npos; };
  if (syntax == CallSyntax::kUnknown) return {};
  return {.plain_fields = true,
          .object_arguments = syntax != CallSyntax::kHermes || !has("arguments is string"),
          .single_calls = syntax == CallSyntax::kLlama || syntax == CallSyntax::kHarmony,
          .silent_calls = syntax == CallSyntax::kGemma || syntax == CallSyntax::kHarmony,
          .channels = syntax == CallSyntax::kHarmony,
          .answers_in_turn = syntax == CallSyntax::kGemma && has("tool_responses") && !has("tool_call_id")};
}

Json adapted_history(Json messages, const HistoryNeeds& needs) {
  if (!messages.is_array()) return messages;
  for (size_t i = 0; i < messages.size(); i++) {
    // A turn that brings its own answers is in Gemma's shape already.
    if (has_role(messages[i], "assistant") && !messages[i].contains("tool_responses"))
      adapt_turn(messages[i], i, needs);
  }
  Json history = Json::array();
  for (size_t next = 0; next < messages.size();) {
    if (has_calls(messages[next]) && needs.single_calls) {
      add_call_by_call(take_exchange(messages, next), history);
    } else if (has_calls(messages[next]) && needs.answers_in_turn && !messages[next].contains("tool_responses")) {
      history.push_back(as_one_turn(take_exchange(messages, next)));
      // What the model said after the answers is the end of the same turn.
      if (next < messages.size() && has_role(messages[next], "assistant") && !has_calls(messages[next]))
        history.back()["content"] = member(messages[next++], "content");
    } else {
      history.push_back(std::move(messages[next++]));
    }
  }
  return history;
}

}  // namespace kgen
