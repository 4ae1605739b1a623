#include "executor/text/replies/calls.h"

#include "executor/text/replies/marked_text.h"

namespace kgen {
namespace {

/// An object finds a key by looking at all the others, so its size costs its square.
constexpr size_t kMostParameters = 1024;

/// Removes white space, and then the mark if it comes next.
bool skip(std::string_view& text, std::string_view mark) {
  text = without_leading_space(text);
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(mark.size());
  return true;
}

/// Removes all up to the mark and the mark, and returns what was before it.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view mark) {
  const size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  const std::string_view before = text.substr(0, at);
  text.remove_prefix(at + mark.size());
  return before;
}

std::optional<ToolCall> call_of(const Json& object) {
  const Json& name = member(object, "name");
  if (!name.is_string()) return std::nullopt;
  const auto& tool = name.get_ref<const std::string&>();
  if (object.size() == 1) return make_call(tool, Json::object());
  // Models of each family sometimes use the other's key, or write the arguments as text, as OpenAI's API has them.
  const Json& arguments = member(object, object.contains("arguments") ? "arguments" : "parameters");
  if (!arguments.is_string()) return make_call(tool, arguments);
  return make_call(tool, try_json(arguments.get_ref<const std::string&>()).value_or(Json()));
}

/// Nothing is escaped in a value, so an end tag is part of it unless another parameter or the function's end follows.
std::optional<std::string_view> take_parameter_value(std::string_view& text) {
  constexpr std::string_view kEnd = "</parameter>";
  const std::string_view all = text;
  while (take_until(text, kEnd)) {
    const std::string_view next = without_leading_space(text);
    if (!next.starts_with("<parameter=") && !next.starts_with("</function>")) continue;
    // The template puts the value on lines of its own. Any other white space belongs to the value.
    std::string_view value = all.substr(0, all.size() - text.size() - kEnd.size());
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    return value;
  }
  return std::nullopt;
}

std::string quoted(std::string_view text) { return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Gemma's values are JSON, but with bare keys, and with strings between marks in which nothing is escaped.
std::optional<std::string> json_of_gemma(std::string_view text) {
  constexpr std::string_view kPunctuation = "{}[],:";
  std::string json;
  for (text = without_leading_space(text); !text.empty(); text = without_leading_space(text)) {
    if (skip(text, kGemmaQuote)) {
      const std::optional<std::string_view> string = take_until(text, kGemmaQuote);
      if (!string) return std::nullopt;
      json += quoted(*string);
    } else if (kPunctuation.find(text[0]) != std::string_view::npos) {
      json += text[0];
      text.remove_prefix(1);
    } else {
      std::string_view word = text.substr(0, text.find_first_of(kPunctuation));
      text.remove_prefix(word.size());
      word = without_trailing_space(word);
      const bool is_bare_key = text.starts_with(':') && !word.starts_with('"');
      // The template prints null as Python does.
      json += is_bare_key ? quoted(word) : word == "None" ? "null" : std::string(word);
    }
  }
  return json;
}

}  // namespace

std::optional<ToolCall> make_call(std::string_view name, const Json& arguments) {
  if (name.empty() || name.find_first_of(kWhiteSpace) != std::string_view::npos || !arguments.is_object())
    return std::nullopt;
  return ToolCall{.name = std::string(name),
                  .arguments = arguments.dump(-1, ' ', false, Json::error_handler_t::replace)};
}

std::optional<ToolCall> read_hermes_call(std::string_view text, const Tools& /*tools*/) {
  return call_of(try_json(text).value_or(Json()));
}

std::optional<ToolCall> read_llama_call(std::string_view text, const Tools& tools) {
  Json object = try_json(text).value_or(Json());
  if (member(object, "type") == "function") object.erase("type");
  if (object.size() != 2) return std::nullopt;
  std::optional<ToolCall> call = call_of(object);
  return call && tools.has(call->name) ? call : std::nullopt;
}

std::optional<ToolCall> read_parameters_call(std::string_view text, const Tools& tools) {
  if (!skip(text, "<function=")) return std::nullopt;
  const std::string name(take_until(text, ">").value_or(""));
  Json arguments = Json::object();
  while (skip(text, "<parameter=")) {
    const std::string key(take_until(text, ">").value_or(""));
    const std::optional<std::string_view> value = take_parameter_value(text);
    if (key.empty() || !value || arguments.size() == kMostParameters) return std::nullopt;
    arguments[key] = tools.value_of(name, key, *value);
  }
  if (!skip(text, "</function>") || !without_leading_space(text).empty()) return std::nullopt;
  return make_call(name, arguments);
}

std::optional<ToolCall> read_gemma_call(std::string_view text, const Tools& /*tools*/) {
  if (!skip(text, "call:")) return std::nullopt;
  const std::string_view name = text.substr(0, text.find('{'));
  const std::optional<std::string> json = json_of_gemma(text.substr(name.size()));
  if (!json) return std::nullopt;
  return make_call(without_trailing_space(name), try_json(*json).value_or(Json()));
}

}  // namespace kgen
