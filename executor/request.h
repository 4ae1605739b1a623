// What a generator is asked, and what it answers.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "executor/sampling.h"

namespace kgen {

using RequestId = int64_t;

constexpr size_t kMostStopStrings = 64;
constexpr size_t kLongestStopString = 1024;  ///< In bytes.

/// The values are those of `kgen_stop`.
enum class Stop : uint8_t { kNone, kEnd, kLength, kContext, kString, kError };
/// "none", "end", "length", "context", "string" or "error".
std::string_view name_of(Stop stop);

struct Request {
  std::vector<Token> prompt;
  int64_t limit = -1;  ///< Of new tokens; -1 goes on until a stop token or a full context.
  Sampling sampling;
  std::vector<Token> stop_tokens;
  std::vector<Token> banned_tokens;       ///< They are never generated.
  std::vector<std::string> stop_strings;  ///< The text ends before the first of them.
  /// With a count, up to kMostAlternatives, each token comes with its log-probability and that many of the likeliest.
  std::optional<int> alternatives;
  bool shares_prefix = true;  ///< Without this it neither reads cached pages nor leaves its own.
  bool starts_text = false;   ///< The reply is a text of its own, as in a chat, and does not continue the prompt.
  /// Control tokens have no text, but these appear as they are spelled.
  std::vector<Token> shown_tokens;
};

/// Under the model's own distribution, before any step of the sampling.
struct LogProbabilities {
  struct Alternative {
    Token token;
    float value;
  };
  float chosen = 0;
  std::vector<Alternative> likeliest;  ///< In falling order.
};

/// Of speculation: the tokens that were guessed, and those of them that the model then drew.
struct DraftCounts {
  int64_t drafted = 0;
  int64_t accepted = 0;

  void operator+=(const DraftCounts& more) {
    drafted += more.drafted;
    accepted += more.accepted;
  }
  /// 0 while nothing is drafted.
  double rate() const { return drafted == 0 ? 0 : static_cast<double>(accepted) / static_cast<double>(drafted); }
};

struct Output {
  RequestId request = 0;
  Token token = -1;         ///< -1 for none, as with a stop token or an error.
  Stop stop = Stop::kNone;  ///< With any other, this is the request's last output.
  /// New whole characters. What may yet turn out to be a stop string is held back. Empty with no tokenizer.
  std::string text;
  std::optional<LogProbabilities> log_probabilities;  ///< Where there is a token, and the request asked.
  int64_t cached_tokens = 0;                          ///< Those of the prompt that did not have to be read.
  DraftCounts drafts;                                 ///< Of the request so far.
  std::string error;                                  ///< With Stop::kError, its cause and its fix.
};

}  // namespace kgen
