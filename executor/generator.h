// Serves requests that join and leave: prompts are prefilled together, and all that are under way decode as one batch.
#pragma once

#include <algorithm>
#include <list>

#include "executor/engine.h"
#include "executor/sampler.h"

namespace kgen {

/// The values are those of `kgen_stop`.
enum class Stop : uint8_t { kNone, kEnd, kLength, kContext };
std::string_view name_of(Stop stop);

struct Request {
  std::vector<Token> prompt;
  int64_t limit = -1;  ///< Of new tokens; -1 goes on until a stop token or a full context.
  Sampling sampling;
  std::vector<Token> stop_tokens;
  std::vector<Token> banned_tokens;  ///< They are never generated.
};

class Generator {
 public:
  explicit Generator(Engine& engine) : engine_(engine), logits_(engine.vocabulary()) {}

  /// Refuses a prompt that the engine cannot take.
  void check(std::span<const Token> prompt) const;
  /// Checks the request, and queues it.
  SequenceId submit(Request request);
  void cancel(SequenceId id);
  bool idle() const { return jobs_.empty(); }
  size_t pending() const { return jobs_.size(); }

  struct Output {
    SequenceId request;
    Token token;  ///< -1 for none, as with a stop token.
    Stop stop;
  };
  /// One pass. It gives at most one output for each request, and none while a long prompt is being read. If it fails,
  /// all requests are dropped.
  std::vector<Output> step();
  /// Drops all requests, and gives every page of the cache back.
  void clear();

 private:
  struct Job {
    SequenceId id;
    SequenceId sequence;  ///< May be that of an earlier request whose tokens began the same way.
    Request request;      ///< New tokens are added to its prompt.
    /// Null while the card's picks will do. It is made when it is first needed, since its generator is large.
    std::unique_ptr<Sampler> sampler;
    int64_t made = 0;
    bool started = false;  ///< Those that have started come first in the queue.

    bool bans(Token token) const { return std::ranges::count(request.banned_tokens, token) > 0; }
    bool samples_on_host() const { return sampler || !request.sampling.is_greedy(); }
  };
  using Jobs = std::vector<Job*>;

  int64_t unread(const Job& job) const { return std::ssize(job.request.prompt) - engine_.pages().length(job.sequence); }
  void admit();
  std::vector<Output> prefill(const Jobs& jobs);
  std::vector<Output> decode(Jobs jobs);
  bool can_run_ahead(const Jobs& jobs) const;
  Token sample(Job& job, int64_t row);
  std::vector<Output> accept(const Jobs& jobs, const std::vector<Token>& picks);
  void drop_pass_ahead();
  void retire(SequenceId id);
  void forget_last();

  Engine& engine_;
  std::list<Job> jobs_;
  SequenceId next_id_ = 1;
  std::vector<float> logits_;
  Jobs ahead_;  ///< Those whose next pass is already on the card.
  /// The last request to end keeps its pages until they are needed, so that a chat reads only its new turn.
  SequenceId last_sequence_ = 0;
  std::vector<Token> last_tokens_;
};

}  // namespace kgen
