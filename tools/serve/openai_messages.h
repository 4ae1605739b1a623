// From the messages and the tools that OpenAI's clients send to those that chat templates expect.
#pragma once

#include "executor/request_fields.h"

namespace kgen {

/// Reads the fields `messages`, `tools` and `tool_choice`. With a choice of "none", the template is given no tools.
Conversation read_openai_conversation(const Json& body);

}  // namespace kgen
