#include "executor/generator.h"

#include <cmath>
#include <utility>

namespace kgen {

std::string_view name_of(Stop stop) {
  constexpr std::array kNames = {"none", "end", "length", "context"};
  return kNames[static_cast<size_t>(stop)];
}

void Generator::check(std::span<const Token> prompt) const {
  if (prompt.empty()) refuse("the prompt has no tokens. Give some text");
  engine_.check_tokens(prompt);
  if (std::ssize(prompt) > engine_.network().context())
    refuse("the prompt has {} tokens, and the context holds {}. Shorten it, or raise -c", prompt.size(),
           engine_.network().context());
}

SequenceId Generator::submit(Request request) {
  check(request.prompt);
  request.sampling.check();
  jobs_.push_back({.id = next_id_, .sequence = next_id_, .request = std::move(request)});
  return next_id_++;
}

void Generator::drop_pass_ahead() {
  if (ahead_.empty()) return;
  for (const Job* job : std::exchange(ahead_, {})) engine_.truncate(job->sequence, std::ssize(job->request.prompt) - 1);
  engine_.discard();
}

void Generator::forget_last() {
  engine_.truncate(std::exchange(last_sequence_, 0), 0);
  last_tokens_.clear();
}

void Generator::retire(SequenceId id) {
  const auto job = std::ranges::find(jobs_, id, &Job::id);
  if (job == jobs_.end()) refuse("there is no request {}. It has ended, or was never submitted", id);
  drop_pass_ahead();
  forget_last();
  last_sequence_ = job->sequence;
  last_tokens_ = std::move(job->request.prompt);
  jobs_.erase(job);
}

void Generator::cancel(SequenceId id) { retire(id); }

void Generator::clear() {
  for (const Job& job : jobs_) engine_.truncate(job.sequence, 0);
  jobs_.clear();
  ahead_.clear();
  forget_last();
  engine_.discard();
}

/// Starts waiting jobs in order, while their prompts fit.
void Generator::admit() {
  int64_t running = 0;
  int64_t promised = 0;
  for (Job& job : jobs_) {
    if (!job.started) {
      if (running == engine_.sequences()) return;
      // Only when it will run alone, so that a request's result does not depend on which of a batch ended last.
      if (last_sequence_ != 0 && engine_.sequences() == 1) {
        const std::vector<Token>& prompt = job.request.prompt;
        engine_.truncate(last_sequence_, std::min(std::ranges::mismatch(prompt, last_tokens_).in1 - prompt.begin(),
                                                  std::ssize(prompt) - 1));
        job.sequence = std::exchange(last_sequence_, 0);
      }
      forget_last();
      if (running > 0 &&
          promised + engine_.pages().needed(job.sequence, unread(job) + 1) > engine_.pages().free_pages())
        return;
      drop_pass_ahead();
      job.started = true;
    }
    running++;
    promised += engine_.pages().needed(job.sequence, unread(job) + 1);
  }
}

Token Generator::sample(Job& job, int64_t row) {
  if (!job.sampler) job.sampler = std::make_unique<Sampler>(job.request.sampling);
  engine_.read_logits(row, 1, logits_.data());
  for (const Token token : job.request.banned_tokens) logits_[token] = -HUGE_VALF;
  return job.sampler->sample(logits_, job.request.prompt);
}

std::vector<Generator::Output> Generator::accept(const Jobs& jobs, const std::vector<Token>& picks) {
  std::vector<Output> outputs;
  for (size_t row = 0; row < jobs.size(); row++) {
    Job& job = *jobs[row];
    Request& r = job.request;
    const bool on_host = job.samples_on_host() || job.bans(picks[row]);
    const Token token = on_host ? sample(job, static_cast<int64_t>(row)) : picks[row];
    r.prompt.push_back(token);
    const bool ends = std::ranges::count(r.stop_tokens, token) > 0;
    const Stop stop = r.limit == 0                                         ? Stop::kLength
                      : ends                                               ? Stop::kEnd
                      : ++job.made == r.limit                              ? Stop::kLength
                      : std::ssize(r.prompt) > engine_.network().context() ? Stop::kContext
                                                                           : Stop::kNone;
    outputs.push_back({job.id, ends || r.limit == 0 ? -1 : token, stop});
  }
  for (const Output& output : outputs)
    if (output.stop != Stop::kNone) retire(output.request);
  return outputs;
}

std::vector<Generator::Output> Generator::prefill(const Jobs& jobs) {
  std::vector<Engine::Feed> feeds;
  Jobs complete;
  int64_t room = engine_.network().chunk();
  for (Job* job : jobs) {
    const int64_t count = std::min(unread(*job), room);
    if (count == 0) break;
    feeds.push_back(
        {job->sequence, std::span(job->request.prompt).last(unread(*job)).first(count), count == unread(*job)});
    if (feeds.back().picks) complete.push_back(job);
    room -= count;
  }
  engine_.start_prefill(feeds);
  return complete.empty() ? std::vector<Output>() : accept(complete, engine_.collect());
}

/// Whether the pass after the one on the card can follow it unseen. If a stop token comes, it is dropped.
bool Generator::can_run_ahead(const Jobs& jobs) const {
  int64_t needed = 0;
  for (const Job* job : jobs) {
    needed += engine_.pages().needed(job->sequence, 1);
    if (job->samples_on_host() || job->made + 1 == job->request.limit ||
        engine_.pages().length(job->sequence) == engine_.network().context())
      return false;
  }
  return needed <= engine_.pages().free_pages() && engine_.pages().can_undo(std::ssize(jobs));
}

std::vector<Generator::Output> Generator::decode(Jobs jobs) {
  const auto needed = [&] {
    int64_t pages = 0;
    for (const Job* job : jobs) pages += engine_.pages().needed(job->sequence, 1);
    return pages;
  };
  if (ahead_.empty() && needed() > engine_.pages().free_pages()) forget_last();
  // In a full cache the youngest give way, and are read again later.
  for (; ahead_.empty() && needed() > engine_.pages().free_pages(); jobs.pop_back()) {
    engine_.truncate(jobs.back()->sequence, 0);
    jobs.back()->started = false;
  }
  std::vector<SequenceId> sequences;
  std::vector<Token> tokens;
  for (const Job* job : jobs) sequences.push_back(job->sequence), tokens.push_back(job->request.prompt.back());
  if (std::exchange(ahead_, {}).empty()) engine_.start_decode(sequences, tokens);
  if (can_run_ahead(jobs)) engine_.start_decode(sequences, {}), ahead_ = jobs;
  const std::vector<Token> picks = engine_.collect();
  for (size_t row = 0; row < jobs.size() && !ahead_.empty(); row++) {
    if (!jobs[row]->bans(picks[row])) continue;
    // The pass ahead has taken the banned pick and replaced the logits, so the next step runs this pass again.
    jobs[row]->sampler = std::make_unique<Sampler>(jobs[row]->request.sampling);
    drop_pass_ahead();
    return {};
  }
  return accept(jobs, picks);
}

std::vector<Generator::Output> Generator::step() try {
  admit();
  Jobs reading;
  Jobs writing;
  for (auto job = jobs_.begin(); job != jobs_.end() && job->started; ++job)
    (unread(*job) > 1 || job->made == 0 ? reading : writing).push_back(&*job);
  return !reading.empty() ? prefill(reading) : !writing.empty() ? decode(writing) : std::vector<Output>();
} catch (...) {
  clear();
  throw;
}

}  // namespace kgen
