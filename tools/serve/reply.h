// Turns the generator's outputs into the reply to one request: a stream of events, or one body at the end.
#pragma once

#include <chrono>

#include "tools/serve/scored_tokens.h"

namespace kgen {

class Reply {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// Takes the parsers out of `choices`, and leaves their requests.
  Reply(const ServedModel& model, const OpenAiRequest& request, std::vector<PreparedChoice>& choices);

  bool streams() const { return streams_; }
  size_t choices() const { return choices_.size(); }
  /// A choice may end before the generator ends it.
  bool has_ended(size_t index) const { return !choices_[index].finish_reason.empty(); }
  bool is_whole() const { return open_choices_ == 0; }
  /// Whether `body` may take long.
  bool has_scores() const { return has_scores_; }

  /// The choices go to the generator now.
  void start(Time time) { start_time_ = time; }
  /// Returns the events that the output makes, if the reply streams. `time` is when its pass ended.
  std::string add(size_t index, Output output, Time time);
  /// For a whole reply that does not stream.
  std::string body();

 private:
  struct Choice {
    std::optional<ReplyParser> parser;
    ReplyPiece unsent;
    ScoredTokens scored;
    size_t sent_calls = 0;
    int64_t tokens = 0;
    int64_t cached_tokens = 0;
    DraftCounts drafts;
    bool has_begun = false;
    std::string finish_reason;  ///< Empty until it ends.
  };

  void keep_scores(Choice& choice, Token token, LogProbabilities scores);
  void keep_text(Choice& choice, const Output& output) const;
  /// Empty for a choice that goes on.
  std::string finish_reason(const Choice& choice, Stop stop) const;
  std::string events_of(size_t index);

  // Each of these takes what is unsent.
  Json take_message(Choice& choice) const;
  Json take_choice(size_t index);

  Json envelope(Json choices) const;
  Json usage() const;
  Json timings() const;
  int64_t generated_tokens() const;
  int64_t cached_tokens() const;

  const ServedModel& model_;
  Endpoint endpoint_;
  bool streams_;
  bool streams_usage_;
  bool allows_parallel_calls_;
  bool has_scores_;
  size_t choices_per_prompt_;
  std::string id_;
  int64_t created_;

  std::vector<Choice> choices_;
  size_t open_choices_;
  int64_t prompt_tokens_ = 0;
  size_t kept_scores_ = 0;
  Time start_time_;
  std::optional<Time> first_time_;
  Time last_time_;
};

}  // namespace kgen
