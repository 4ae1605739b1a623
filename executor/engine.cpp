#include "executor/engine.h"

#include <cmath>

#include "executor/host_sampler.h"
#include "executor/speculation/draft_model.h"

namespace kgen {

Engine::Engine(const Model& model, const ModelOptions& options)
    : model_(model),
      options_(options),
      draft_model_(load_draft_model(model, options)),
      network_(model, options),
      pages_(network_.capacity()),
      graphs_(network_, options_),
      reader_(last_card().device()),
      picked_{Event(last_card().device()), Event(last_card().device())} {
  if (draft_model_) draft_model_->check_logits(*this);
  if (options.interactive) expect_short_prompts();
  expect_verification();
  graphs_.finish();
}

Engine::~Engine() {
  for (const Card& card : network_.cards()) kgen_stream_synchronize(nullptr, card.stream());
}

Engine* Engine::draft_engine() const { return draft_model_ ? &draft_model_->engine : nullptr; }

/// The passes of a lone request with a short prompt.
void Engine::expect_short_prompts() {
  constexpr int64_t kShortestPrompt = 9;
  const Capacity& capacity = network_.capacity();
  for (int64_t tokens = kShortestPrompt; tokens <= std::min(capacity.chunk, kMostPaddedTokens); tokens++)
    graphs_.expect(padded({.packed = true, .tokens = tokens, .sequences = 1}, tokens, capacity));
  for (const bool draws : {false, samples_on_card()})
    for (const int parity : {0, 1})
      graphs_.expect(padded({.tokens = 1, .sequences = 1, .rows = 1, .draws = draws, .parity = parity}, 1, capacity));
}

/// The passes that verify the drafts of a lone request, of up to a few pages of text.
void Engine::expect_verification() {
  constexpr std::array<int64_t, 4> kLengths = {256, 512, 1024, 2048};
  const Capacity& capacity = network_.capacity();
  for (int64_t tokens = 2; tokens <= std::min(capacity.drafts + 1, capacity.verified()); tokens++) {
    for (const bool draws : {false, true}) {
      const PassShape shape{.packed = true, .tokens = tokens, .sequences = 1, .draws = draws, .verifies = true};
      for (const int64_t length : kLengths) graphs_.expect(padded(shape, length, capacity));
    }
  }
}

void Engine::check_tokens(std::span<const Token> tokens) const {
  for (size_t i = 0; i < tokens.size(); i++)
    if (tokens[i] < 0 || tokens[i] >= vocabulary())
      refuse("the token id {} at position {} (counting from 0) is out of range. This model's ids go from 0 to {}",
             tokens[i], i, vocabulary() - 1);
}

void Engine::check_room(std::span<const Feed> feeds) const {
  int64_t needed = 0;
  for (const Feed& feed : feeds) {
    const int64_t length = pages_.length(feed.sequence) + feed.count();
    needed += pages_.needed(feed.sequence, feed.count());
    if (length > network_.context() || needed > pages_.whole().available())
      refuse("a sequence of {} tokens does not fit the context of {}. Shorten it, or raise -c", length,
             network_.context());
  }
}

bool Engine::can_run_ahead() const {
  const auto is_plain = [](const Row& row) { return row.draw.is_plain(); };
  if (flights_.size() != 1) return flights_.empty();
  return !flights_[0].shape.verifies && (samples_on_card() || std::ranges::all_of(flights_[0].rows, is_plain));
}

void Engine::start(std::span<const Feed> feeds) {
  ensure(can_run_ahead(), "a pass starts too early");
  check_room(feeds);
  PassShape shape = shape_of(feeds, pages_, network_.capacity(), samples_on_card());
  ensure(!shape.verifies || flights_.empty(), "drafts follow a token that the host has not seen");
  // A pass that verifies has the card to itself, so one record and one graph serve it.
  shape.parity = shape.verifies ? 0 : 1 - shape_.parity;

  std::vector<Pages::Growth> growths;
  for (const Feed& feed : feeds)
    growths.push_back({.sequence = feed.sequence,
                       .tokens = feed.count(),
                       .checkpoint = feed.checkpoint,
                       .tentative = feed.tentative});
  const std::vector<Pages::Move> moves = pages_.extend(growths);
  table_ = Table(shape, feeds, moves, pages_, network_.capacity());
  place_ids(feeds, shape);
  shape_ = shape;
  run();

  Flight flight{.shape = shape};
  lengths_.clear();
  for (const Feed& feed : feeds) {
    lengths_.push_back(pages_.length(feed.sequence));
    if (feed.draw)
      flight.rows.push_back(
          {.draw = *feed.draw, .position = lengths_.back() - 1, .newest = feed.earlier_row ? -1 : feed.tokens.back()});
    // Only the card draws in such a pass, so the host needs no more than this.
    for (const Draft& draft : feed.drafts) flight.rows.push_back({.draw = {.alternatives = draft.draw.alternatives}});
  }
  await(std::move(flight));
}

/// The host writes the ids that it knows, and the card copies the others from the picks of the pass before.
void Engine::place_ids(std::span<const Feed> feeds, const PassShape& shape) {
  struct Run {
    int64_t row;
    int64_t token;
    int64_t count;
  };
  std::vector<Token> ids;
  std::vector<Run> runs;
  for (const Feed& feed : feeds) {
    ids.insert(ids.end(), feed.tokens.begin(), feed.tokens.end());
    for (const Draft& draft : feed.drafts) ids.push_back(draft.token);
    if (!feed.earlier_row) continue;
    const Run* last = runs.empty() ? nullptr : &runs.back();
    if (!last || last->row + last->count != *feed.earlier_row || last->token + last->count != std::ssize(ids))
      runs.push_back({.row = *feed.earlier_row, .token = std::ssize(ids), .count = 0});
    runs.back().count++;
    ids.push_back(0);
  }
  const Card& last = last_card();
  const bool one_card = network_.cards().size() == 1;
  const bool same_rows = runs.size() == 1 && runs[0].row == 0 && runs[0].count == std::ssize(ids);
  if (same_rows && one_card && samples_on_card()) return;

  const auto picks_of = [&](const Run& run) { return last.picks(shape_.parity) + run.row * 4; };
  for (const Run& run : one_card ? std::vector<Run>() : runs)
    last.read(picks_of(run), &ids[run.token], run.count * 4, last.stream());
  ids.resize(shape.tokens);
  for (const Card& card : network_.cards()) card.write(card.ids(), ids.data(), shape.tokens * 4);
  for (const Run& run : one_card ? runs : std::vector<Run>())
    last.copy(last.ids() + run.token * 4, picks_of(run), run.count * 4);
}

void Engine::upload(const Table& table) {
  for (const Card& card : network_.cards())
    card.write(card.table(), table.words().data(), std::ssize(table.words()) * 4);
  table_on_card_ = {};
}

void Engine::restore_table() { upload(table_); }

/// Through the host, which works between any two cards. It waits for the first one's pass.
void Engine::hand_over(const Card& from, const Card& to) {
  staging_.resize(to.input_bytes(shape_));
  from.read(from.output(shape_), staging_.data(), std::ssize(staging_), from.stream());
  to.write(to.input(shape_), staging_.data(), std::ssize(staging_));
}

void Engine::run() {
  const std::shared_ptr<const Graphs::Replay> replay = graphs_.use(shape_);
  if (!replay) cold_passes_++;
  // A decode pass leaves the next one's table behind, unless a page ends. Kernels read the table as const, which the
  // ends of graphs allow; beside plain launches the copy does that.
  if (!replay || table_.words() != table_on_card_.words()) upload(table_);
  const std::deque<Card>& cards = network_.cards();
  for (size_t i = 0; i < cards.size(); i++) {
    const Card& card = cards[i];
    if (i > 0) hand_over(cards[i - 1], card);
    if (!replay) {
      card.enqueue(shape_, Card::Stages::kAll, card.stream());
      continue;
    }
    (*replay)[i].launch(card.stream());
    if (!shape_.is_replayed_whole()) card.enqueue(shape_, Card::Stages::kAfterLayers, card.stream());
  }
  if (!replay || !shape_.is_decode()) return;
  table_on_card_ = table_;
  table_on_card_.advance();
}

void Engine::await(Flight flight) {
  picked_[flight.shape.parity].record(last_card().stream());
  flights_.push_back(std::move(flight));
}

RowPick Engine::pick_of(const Flight& flight, size_t index) const {
  const Row& row = flight.rows[index];
  RowPick pick{.token = record_->best[index], .logit = record_->best_logits[index]};
  if (flight.shape.verifies) pick.accepted = record_->accepted[index];
  if (!std::isfinite(pick.logit)) return pick;
  if (!samples_on_card() && !row.draw.is_plain()) {
    std::vector<float> logits(vocabulary());
    read_logits(static_cast<int64_t>(index), 1, logits.data());
    return draw_on_host(logits, row.draw, row.newest, row.position);
  }
  if (!row.draw.alternatives) return pick;
  LogProbabilities& result = pick.log_probabilities.emplace(LogProbabilities{.chosen = record_->best_values[index]});
  const size_t each = alternatives_of(vocabulary());
  for (size_t i = index * each; i < index * each + std::min<size_t>(*row.draw.alternatives, each); i++)
    result.likeliest.push_back({.token = record_->likeliest[i], .value = record_->likeliest_values[i]});
  return pick;
}

std::vector<RowPick> Engine::collect() {
  const Flight flight = std::move(flights_.front());
  flights_.pop_front();
  const PassShape& shape = flight.shape;
  reader_.wait(picked_[shape.parity]);
  last_card().read(last_card().picks(shape.parity), record_.get(), PickRecord::filled_bytes(shape), reader_);
  std::vector<RowPick> picks;
  while (picks.size() < flight.rows.size()) picks.push_back(pick_of(flight, picks.size()));
  return picks;
}

std::string Engine::fault_of(const RowPick& pick) const {
  if (std::isfinite(pick.logit)) return "";
  return strf(
      "the logit of token {} is {}, so generation stops. The weights of {} may be damaged: download or quantise it "
      "again",
      pick.token, pick.logit, model_.files.name());
}

std::vector<RowPick> Engine::collect_finite() {
  std::vector<RowPick> picks = collect();
  for (const RowPick& pick : picks) {
    if (std::isfinite(pick.logit)) continue;
    discard();
    fail(Fault::kInvalidArtifact, "{}", fault_of(pick));
  }
  return picks;
}

void Engine::discard() {
  flights_.clear();
  table_on_card_ = {};
  for (const Card& card : network_.cards()) card.stream().synchronize();
}

void Engine::read_logits(int64_t row, int64_t count, float* to) const {
  const Card& card = last_card();
  card.read(card.logits() + row * vocabulary() * 4, to, count * vocabulary() * 4, card.stream());
}

Token Engine::prefill(SequenceId sequence, std::span<const Token> tokens) {
  check_tokens(tokens);
  check_room({{{.sequence = sequence, .tokens = tokens}}});
  while (!tokens.empty()) {
    Feed feed{.sequence = sequence, .tokens = tokens.first(std::min(std::ssize(tokens), network_.chunk()))};
    tokens = tokens.subspan(feed.tokens.size());
    if (tokens.empty()) feed.draw.emplace();
    start({&feed, 1});
    if (flights_.size() > 1) collect();
  }
  return collect_finite().at(0).token;
}

/// Of some tokens of the latest pass.
void Engine::score_rows(int64_t first, int64_t count, float* logits) {
  PassShape shape = shape_;
  shape.rows = count;
  upload(Table(shape, first, network_.capacity()));
  last_card().enqueue(shape, Card::Stages::kAfterLayers, last_card().stream());
  await({.shape = shape, .rows = std::vector<Row>(count)});
  collect_finite();
  read_logits(0, count, logits);
}

void Engine::score(std::span<const Token> tokens, const std::function<void(int64_t, std::span<const float>)>& take) {
  constexpr SequenceId kOwn = -1;
  const std::shared_ptr<void> forget(nullptr, [&](void*) { pages_.release(kOwn); });
  check_tokens(tokens);
  check_room({{{.sequence = kOwn, .tokens = tokens}}});
  const int64_t most_rows = network_.capacity().rows();
  std::vector<float> logits(most_rows * vocabulary());
  for (int64_t first = 0; first < std::ssize(tokens); first += network_.chunk()) {
    const int64_t count = std::min(network_.chunk(), std::ssize(tokens) - first);
    start({{{.sequence = kOwn, .tokens = tokens.subspan(first, count)}}});
    collect();
    for (int64_t row = 0; row < count; row++) {
      if (row % most_rows == 0) score_rows(row, std::min(most_rows, count - row), logits.data());
      take(first + row, std::span(logits).subspan(row % most_rows * vocabulary(), vocabulary()));
    }
  }
}

}  // namespace kgen
