#include "executor/request_line.h"
#include "executor/text/jinja/template.h"
#include "test/fuzz/fuzz.h"

void kgen::exercise(std::string_view input) {
  const RequestLine request = read_request_line(input, {});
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
