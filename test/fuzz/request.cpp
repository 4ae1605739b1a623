// A line of --jsonl and the server's bodies have much in common, so each input goes to all three readers.
#include "executor/text/jinja/template.h"
#include "test/fuzz/fuzz.h"
#include "tools/serve/openai_request.h"

namespace kgen {
namespace {

void use(const RequestLine& request) {
  try {
    request.settings.sampling.check(int64_t{INT32_MAX} + 1);
  } catch (const Error& error) {
    bug(strf("the reader took settings that the sampler refuses: {}", error.what()));
  }
  const auto* conversation = std::get_if<Conversation>(&request.prompt);
  if (!conversation) return;
  Json typed = request.template_variables;
  typed["messages"] = conversation->messages;
  typed["tools"] = conversation->tools;
  jinja::render("{{ messages }}{{ tools | tojson }}", Json::object(), typed);
}

void read_body(Endpoint endpoint, std::string_view input) try {
  const OpenAiRequest request = read_openai_request(endpoint, input, {});
  const int64_t choices = std::ssize(request.prompts) * request.choices_per_prompt;
  ensure(choices >= 1 && choices <= kMostChoices, "the reader took too few choices, or too many");
  use({.prompt = request.prompts[0], .template_variables = request.template_variables, .settings = request.settings});
} catch (const Error& error) {
  // After a refusal the next reader still gets its turn.
  if (error.fault() == Fault::kInternal) throw;
}

}  // namespace

void exercise(std::string_view input) {
  read_body(Endpoint::kChat, input);
  read_body(Endpoint::kCompletion, input);
  use(read_request_line(input, {}));
}

}  // namespace kgen
