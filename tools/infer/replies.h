// Gathers the replies of `generate`, and prints them in the order of their requests.
#pragma once

#include <deque>
#include <map>

#include "executor/json_fields.h"
#include "executor/request.h"

namespace kgen {

class Replies {
 public:
  enum Style : uint8_t {
    kText,   ///< One reply, printed as it grows.
    kJson,   ///< One reply.
    kLines,  ///< A line of JSON for each. Only here is a request's fault a reply, and not thrown.
  };
  /// `path` is that of --jsonl. Without `has_text` the token ids stand for the text.
  Replies(Style style, std::string path, bool has_text) : style_(style), path_(std::move(path)), has_text_(has_text) {}

  /// Where a request came from.
  struct Origin {
    Json id;
    size_t line = 0;
    size_t bytes = 0;  ///< Of its line.
  };
  /// What a reply tells of its request.
  struct Asked {
    size_t prompt_tokens = 0;
    uint64_t seed = 0;
    bool log_probabilities = false;
    bool drafts = false;
  };
  void expect(RequestId request, Origin origin, const Asked& asked);
  /// For a line that is no request.
  void reject(Origin origin, std::string why);
  void add(Output output);
  /// Prints those that have ended and have no unprinted one before them.
  void print_ended();

  /// Of those that are not printed yet.
  size_t count() const { return unprinted_.size(); }
  size_t line_bytes() const { return line_bytes_; }
  bool any_failed() const { return any_failed_; }

 private:
  struct Reply {
    Origin origin;
    std::optional<Asked> asked;
    std::vector<Token> tokens;
    std::vector<LogProbabilities> log_probabilities;
    std::string text;
    int64_t cached_tokens = 0;
    DraftCounts drafts;
    Stop stop = Stop::kNone;
    std::string error;

    Json json() const;
  };
  void print(const Reply& reply) const;

  Style style_;
  std::string path_;
  bool has_text_;
  std::deque<Reply> unprinted_;
  std::map<RequestId, Reply*> running_;
  size_t line_bytes_ = 0;
  bool any_failed_ = false;
};

}  // namespace kgen
