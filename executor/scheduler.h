// Decides what each pass holds. The requests that are writing come first, with one token each, and prompts fill the
// rest of its budget, so a long prompt stalls nobody.
#pragma once

#include "executor/speculation/drafter.h"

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
  DraftCounts drafts;
  int64_t drafts_from = 0;           ///< It gets no drafts while it has fewer tokens.
  std::vector<int64_t> checkpoints;  ///< The lengths at which its recurrent state is kept, in rising order.

  /// With the token that is being drawn.
  int64_t size() const { return std::ssize(request.prompt) + (row_in_flight ? 1 : 0); }
};

class Scheduler {
 public:
  explicit Scheduler(Engine& engine) : engine_(engine), pages_(engine.pages()), drafter_(drafter_for(engine)) {}

  /// The oldest first.
  const std::map<RequestId, Job>& jobs() const { return jobs_; }
  void add(RequestId id, Request request);
  /// A pass that is on the card may still have a row for it, which is then dropped.
  void remove(RequestId id);
  void clear();

  struct Result {
    Job& job;  ///< It has the pick as a new token, unless that has a fault.
    RowPick pick;
    /// Those of the job, up to this pick.
    int64_t made;
    int64_t size;
  };
  /// Keeps up to two passes on the card, and waits for the older one. A job has a result for each draft that was
  /// accepted, and one more.
  std::vector<Result> step();

  struct Totals {
    int64_t passes = 0;
    int64_t read_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t preemptions = 0;
    DraftCounts drafts;
  };
  const Totals& totals() const { return totals_; }

 private:
  /// The rows of one job in a pass: one, and one for each draft.
  struct Rows {
    RequestId id;
    int64_t first;
    int64_t count;
  };

  int64_t unread(const Job& job) const { return job.size() - pages_.length(job.id); }
  bool goes_on(const Job& job) const;

  // scheduler_admission.cpp
  void admit();
  bool follows_a_reader(const Job& job, int64_t matched) const;
  void note_start(Job& job, int64_t matched);
  void preempt_youngest();

  // scheduler_drafts.cpp
  int64_t draftable(const Job& job) const;
  std::vector<const Job*> few_writers() const;
  std::vector<Drafter::Order> draft_orders();
  void add_drafts(std::vector<Feed>& feeds);
  std::span<RowPick> reached(Job& job, std::span<RowPick> picks);

  // scheduler.cpp
  int64_t budget(int64_t written) const;
  int64_t readable(const Job& job) const;
  std::map<RequestId, int64_t> share_out(std::vector<const Job*> readers, int64_t room) const;
  Feed feed_of(const Job& job, int64_t count) const;
  std::vector<Feed> plan() const;
  bool start_pass();
  void take_picks(Job& job, std::span<RowPick> picks, std::vector<Result>& results);

  Engine& engine_;
  Pages& pages_;
  std::unique_ptr<Drafter> drafter_;  ///< Null with no speculation.
  std::map<RequestId, Job> jobs_;
  std::deque<std::vector<Rows>> flights_;  ///< For each pass on the card, whose rows it has.
  Totals totals_;
};

}  // namespace kgen
