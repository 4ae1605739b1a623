// Reads one whole call, without the tags around it. Each function gives nothing for a call that is malformed.
#pragma once

#include "executor/text/replies/tools.h"
#include "executor/text/reply_parser.h"

namespace kgen {

constexpr std::string_view kGemmaQuote = R"(<|"|>)";

using CallReader = std::optional<ToolCall> (*)(std::string_view text, const Tools& tools);

std::optional<ToolCall> read_hermes_call(std::string_view text, const Tools& tools);
/// No tag tells such a call from an answer in JSON, so it must name one of the tools, and have no other keys.
std::optional<ToolCall> read_llama_call(std::string_view text, const Tools& tools);
std::optional<ToolCall> read_parameters_call(std::string_view text, const Tools& tools);
std::optional<ToolCall> read_gemma_call(std::string_view text, const Tools& tools);

/// Nothing unless the name is one word and the arguments are an object.
std::optional<ToolCall> make_call(std::string_view name, const Json& arguments);

}  // namespace kgen
