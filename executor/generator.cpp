#include "executor/generator.h"

#include <ranges>
#include <set>

namespace kgen {
namespace {

void check_stop_strings(const std::vector<std::string>& strings) {
  if (strings.size() > kMostStopStrings)
    refuse("there are {} stop strings. Give at most {}", strings.size(), kMostStopStrings);
  for (const std::string& string : strings) {
    if (string.empty() || string.size() > kLongestStopString)
      refuse("a stop string has {} bytes. Give each from 1 to {}", string.size(), kLongestStopString);
    if (as_utf8(string) != string)
      refuse("the stop string '{}' is not UTF-8, as replies are. Convert it", printable(string));
  }
}

}  // namespace

std::string_view name_of(Stop stop) {
  constexpr std::array kNames = {"none", "end", "length", "context", "string", "error"};
  return kNames[static_cast<size_t>(stop)];
}

void Generator::check(const Request& request) const {
  const std::vector<Token>& prompt = request.prompt;
  if (prompt.empty()) refuse("the prompt has no tokens. Give some text");
  engine_.check_tokens(prompt);
  if (std::ssize(prompt) > engine_.network().context())
    refuse("the prompt has {} tokens, and the context holds {}. Shorten it, or raise -c", prompt.size(),
           engine_.network().context());
  request.sampling.check(engine_.vocabulary());
  check_stop_strings(request.stop_strings);
  if (!tokenizer_ && !request.stop_strings.empty())
    refuse("stop strings need a tokenizer, and kgen lacks that of {}. Leave them out", engine_.model().files.name());
  if (const int count = request.alternatives.value_or(0); count < 0 || count > kMostAlternatives)
    refuse("the log-probabilities of {} tokens are asked for. Ask for 0 to {}", count, kMostAlternatives);

  std::set<Token> banned(request.banned_tokens.begin(), request.banned_tokens.end());
  for (const auto& [token, bias] : request.sampling.biases)
    if (bias < -kLargestBias) banned.insert(token);
  if (std::distance(banned.begin(), banned.lower_bound(static_cast<Token>(engine_.vocabulary()))) ==
      engine_.vocabulary())
    refuse("every token is banned, so none can be drawn. Ban fewer");
}

RequestId Generator::submit(Request request) {
  check(request);
  // A tokenizer may have more tokens than the model has logits.
  std::erase_if(request.banned_tokens, [&](Token token) { return token >= engine_.vocabulary(); });
  const RequestId id = next_id_++;
  if (tokenizer_)
    texts_.emplace(id, Text{.words = Detokenizer(*tokenizer_, request.starts_text, request.shown_tokens),
                            .stops = StopStrings(request.stop_strings)});
  scheduler_.add(id, std::move(request));
  return id;
}

void Generator::cancel(RequestId id) {
  if (!scheduler_.jobs().contains(id)) refuse("there is no request {}. It has ended, or was never submitted", id);
  scheduler_.remove(id);
  texts_.erase(id);
}

void Generator::clear() {
  texts_.clear();
  scheduler_.clear();
}

Output Generator::output_of(Scheduler::Result result) {
  const Job& job = result.job;
  RowPick& pick = result.pick;
  const Request& request = job.request;
  Output output{
      .request = job.id, .cached_tokens = job.cached_tokens, .drafts = job.drafts, .error = engine_.fault_of(pick)};
  if (!output.error.empty()) {
    output.stop = Stop::kError;
  } else if (request.limit == 0) {
    output.stop = Stop::kLength;
  } else if (std::ranges::count(request.stop_tokens, pick.token) > 0) {
    output.stop = Stop::kEnd;
  } else {
    output.token = pick.token;
    output.log_probabilities = std::move(pick.log_probabilities);
    generated_tokens_++;
    if (result.size > engine_.network().context()) output.stop = Stop::kContext;
    if (result.made == request.limit) output.stop = Stop::kLength;
  }
  if (!tokenizer_) return output;

  Text& text = texts_.at(job.id);
  const bool ends = output.stop != Stop::kNone;
  output.text = text.words.add(output.token);
  if (ends) output.text += text.words.finish();
  output.text = text.stops.add(output.text);
  if (ends) output.text += text.stops.finish();
  if (text.stops.found() && output.stop != Stop::kError) output.stop = Stop::kString;
  return output;
}

std::vector<Output> Generator::step() try {
  std::vector<Output> outputs;
  for (Scheduler::Result& result : scheduler_.step()) {
    // A stop string may end a request before the last of its accepted drafts.
    const bool has_ended =
        !outputs.empty() && outputs.back().request == result.job.id && outputs.back().stop != Stop::kNone;
    if (!has_ended) outputs.push_back(output_of(std::move(result)));
  }
  for (const Output& output : outputs)
    if (output.stop != Stop::kNone) cancel(output.request);
  return outputs;
} catch (...) {
  clear();
  throw;
}

Generator::Counts Generator::counts() const {
  const PagePool& pages = engine_.pages().whole();
  const Scheduler::Totals& totals = scheduler_.totals();
  const int64_t running = std::ranges::count_if(std::views::values(scheduler_.jobs()), &Job::started);
  return {.running = running,
          .waiting = std::ssize(scheduler_.jobs()) - running,
          .used_pages = pages.size() - pages.available(),
          .cached_pages = pages.idle_count(),
          .free_pages = pages.free_count(),
          .graphs = engine_.graph_count(),
          .passes = totals.passes,
          .cold_passes = static_cast<int64_t>(engine_.cold_passes()),
          .read_tokens = totals.read_tokens,
          .cached_tokens = totals.cached_tokens,
          .generated_tokens = generated_tokens_,
          .preemptions = totals.preemptions,
          .drafts = totals.drafts};
}

}  // namespace kgen
