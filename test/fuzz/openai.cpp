#include "executor/text/jinja/template.h"
#include "test/fuzz/fuzz.h"
#include "tools/serve/openai_request.h"

void kgen::exercise(std::string_view input) {
  const bool is_chat = input.find("messages") != std::string_view::npos;
  const OpenAiRequest request = read_openai_request(is_chat ? Endpoint::kChat : Endpoint::kCompletion, input, {});
  const int64_t choices = std::ssize(request.prompts) * request.choices_per_prompt;
  ensure(choices >= 1 && choices <= kMostChoices, "the count of choices is within its limits");
  try {
    request.settings.sampling.check(int64_t{INT32_MAX} + 1);
  } catch (const Error& error) {
    bug(strf("the reader took settings that the sampler refuses: {}", error.what()));
  }
  if (!is_chat) return;
  const auto& conversation = std::get<Conversation>(request.prompts[0]);
  Json typed = request.template_variables;
  typed["messages"] = conversation.messages;
  typed["tools"] = conversation.tools;
  jinja::render("{{ messages }}{{ tools | tojson }}", Json::object(), typed);
}
