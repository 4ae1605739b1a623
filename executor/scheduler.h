// Decides what each pass holds. The requests that are writing come first, with one token each, and prompts fill the
// rest of its budget, so a long prompt stalls nobody.
#pragma once

#include "executor/engine.h"

namespace kgen {

/// A request, and how far it has come. Its id is also that of its sequence.
struct Job {
  RequestId id = 0;
  Request request;  ///< New tokens are added to its prompt.
  int64_t made = 0;
  int64_t cached_tokens = 0;  ///< Of its prompt, at its first start.
  bool started = false;       ///< It holds pages.
  bool writing = false;       ///< Since it started, a pass has reached its last token.
  bool has_shared = false;    ///< Since it started, it has offered its pages to others.
  /// Its row in the latest pass, while that is on the card.
  std::optional<int64_t> row_in_flight;
  std::vector<int64_t> checkpoints;  ///< The lengths at which its recurrent state is kept, in rising order.

  /// With the token that is being drawn.
  int64_t size() const { return std::ssize(request.prompt) + (row_in_flight ? 1 : 0); }
};

class Scheduler {
 public:
  explicit Scheduler(Engine& engine) : engine_(engine), pages_(engine.pages()) {}

  /// The oldest first.
  const std::map<RequestId, Job>& jobs() const { return jobs_; }
  void add(RequestId id, Request request);
  /// A pass that is on the card may still have a row for it, which is then dropped.
  void remove(RequestId id);
  void clear();

  struct Result {
    Job& job;  ///< It has the pick as its last token, unless that has a fault.
    RowPick pick;
  };
  /// Keeps up to two passes on the card, and waits for the older one.
  std::vector<Result> step();

  struct Totals {
    int64_t passes = 0;
    int64_t read_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t preemptions = 0;
  };
  const Totals& totals() const { return totals_; }

 private:
  int64_t unread(const Job& job) const { return job.size() - pages_.length(job.id); }
  bool goes_on(const Job& job) const;

  // scheduler_admission.cpp
  void admit();
  bool follows_a_reader(const Job& job, int64_t matched) const;
  void note_start(Job& job, int64_t matched);
  void preempt_youngest();

  // scheduler.cpp
  int64_t budget(int64_t writers) const;
  int64_t readable(const Job& job) const;
  std::map<RequestId, int64_t> share_out(std::vector<const Job*> readers, int64_t room) const;
  Feed feed_of(const Job& job, int64_t count) const;
  std::vector<Feed> plan() const;
  bool start_pass();

  Engine& engine_;
  Pages& pages_;
  std::map<RequestId, Job> jobs_;
  std::deque<std::vector<RequestId>> flights_;  ///< For each pass on the card, whose rows it has.
  Totals totals_;
};

}  // namespace kgen
