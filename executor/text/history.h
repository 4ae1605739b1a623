// Clients send earlier turns in the shapes of OpenAI's API, and each family's template wants them a little differently.
#pragma once

#include "executor/text/json.h"
#include "executor/text/replies/format.h"

namespace kgen {

/// What a template needs done to the assistant's turns. One whose calls kgen cannot read needs nothing.
struct HistoryNeeds {
  bool plain_fields = false;      ///< It fails on a null content, or takes an empty `tool_calls` for a call.
  bool object_arguments = false;  ///< It would quote arguments that are JSON text, or fail on them.
  bool single_calls = false;      ///< It has room for one call in a message.
  bool silent_calls = false;      ///< It has no place for content beside calls, which then joins the reasoning.
  bool channels = false;          ///< It is harmony's, whose name for the reasoning is `thinking`.
  bool answers_in_turn = false;   ///< It knows no tool role, and wants `tool_responses` beside the calls.

  /// `source` is the text of the template.
  static HistoryNeeds of(std::string_view source, CallSyntax syntax);
};

/// Refuses arguments that have to be an object and are not.
Json adapted_history(Json messages, const HistoryNeeds& needs);

}  // namespace kgen
