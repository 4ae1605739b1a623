#include "executor/text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "test/fuzz/fuzz.h"

void kgen::exercise(std::string_view input) {
  static const auto kTrusted = nlohmann::ordered_json::parse(R"({"add_generation_prompt": true, "bos_token": "<s>"})");
  static const auto kTyped = nlohmann::ordered_json::parse(R"({
    "messages": [{"role": "user", "content": " é\u2603 <a>\n"},
                 {"role": "assistant", "content": null, "tool_calls": [{"function": {"arguments": {"n": 1.5}}}]}],
    "tools": [{"type": "function", "function": {"name": "f", "parameters": {"properties": {}}}}]})");
  const jinja::Rendered rendered = jinja::render(input, kTrusted, kTyped);
  ensure(rendered.typed.size() == rendered.text.size(), "the marks of typed text do not line up with the text");
}
