#include "executor/text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "executor/text/jinja/statements.h"
#include "executor/text/utf8.h"
#include "support/error.h"

namespace kgen::jinja {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kLongestTemplate = 1 << 20;
constexpr int64_t kLargestInput = 16 << 20;

/// About the length of its JSON text.
int64_t size_of(const Json& json) {
  constexpr int kPunctuation = 2;
  int64_t size = kPunctuation + (json.is_string() ? std::ssize(json.get_ref<const std::string&>()) : 0);
  if (json.is_structured())
    for (const auto& entry : json.items())
      size += (json.is_object() ? std::ssize(entry.key()) : 0) + size_of(entry.value());
  return size;
}

Value value_of(const Json& json, char32_t mark) {
  if (json.is_string()) return text_from(json.get_ref<const std::string&>(), mark);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX))
    return json.get<double>();
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_null()) return None{};
  if (json.is_array()) {
    List list;
    for (const Json& element : json) list.items.push_back(value_of(element, mark));
    return list;
  }
  Dict dict;
  for (const auto& [key, value] : json.items()) {
    const bool plain_role = key == "role" && value.is_string() && is_identifier(value.get_ref<const std::string&>());
    dict.set(text_from(key, mark), value_of(value, plain_role ? 0 : mark));
  }
  return dict;
}

/// As Jinja reads it: every kind of line end is LF, and one at the very end does not count.
std::string with_plain_line_ends(std::string_view source) {
  std::string lines;
  for (size_t i = 0; i < source.size(); i++)
    if (source.substr(i, 2) != "\r\n") lines += source[i] == '\r' ? '\n' : source[i];
  if (lines.ends_with('\n')) lines.pop_back();
  return lines;
}

Rendered rendered_from(const Text& text) {
  Rendered result;
  for (const char32_t c : text) {
    append_character(result.text, code_of(c));
    while (result.typed.size() < result.text.size()) result.typed.push_back((c & kTyped) != 0);
  }
  return result;
}

[[noreturn]] void cannot_use(const std::string& why) {
  refuse("the chat template cannot be used: {}. Give another with --chat-template-file, or use a raw prompt", why);
}

}  // namespace

Rendered render(std::string_view source, const Json& trusted, const Json& typed) {
  if (source.size() > kLongestTemplate) cannot_use("it is longer than 1 MiB");
  const int64_t input_bytes = size_of(typed);
  if (input_bytes > kLargestInput)
    refuse("the conversation is past the limit of {} MiB. Shorten it", kLargestInput >> 20);
  const std::string lines = with_plain_line_ends(source);
  const Budget budget(input_bytes);
  const Heap heap;
  Scanner in(lines);
  Output out;
  Statement program;
  try {
    program = read_template(in, out);
    const std::shared_ptr<Scope> scope = std::make_shared<Scope>();
    for (const auto& [name, value] : trusted.items()) scope->variables[name] = value_of(value, 0);
    for (const auto& [name, value] : typed.items()) scope->variables[name] = value_of(value, kTyped);
    program(*scope);
  } catch (const Rejection& rejection) {
    const std::string_view before = in.source.substr(0, program ? out.position : in.at);
    cannot_use(strf("line {}: {}", std::ranges::count(before, '\n') + 1, rejection.why));
  }
  return rendered_from(out.text);
}

}  // namespace kgen::jinja
