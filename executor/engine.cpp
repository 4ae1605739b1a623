#include "executor/engine.h"

#include <bit>
#include <cmath>
#include <utility>

namespace kgen {
namespace {

constexpr size_t kMostGraphs = 48;
/// A page table is at least this wide, so that short sequences share one graph.
constexpr int64_t kFewestPages = 4;

}  // namespace

Engine::Engine(const Model& model, const ModelOptions& options)
    : model_(model),
      options_(options),
      network_(model, options),
      pages_(network_.capacity()),
      reader_(last_card().device()),
      picked_{Event(last_card().device()), Event(last_card().device())} {}

Engine::~Engine() {
  for (const Card& card : network_.cards()) kgen_stream_synchronize(nullptr, card.stream());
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
    const int64_t length = pages_.length(feed.sequence) + std::ssize(feed.tokens);
    needed += pages_.needed(feed.sequence, std::ssize(feed.tokens));
    if (length > network_.context() || needed > pages_.free_pages())
      refuse("a sequence of {} tokens does not fit the context of {}. Shorten it, or raise -c", length,
             network_.context());
  }
}

void Engine::start(std::span<const Feed> feeds, bool decode) {
  check_room(feeds);
  PassShape shape{.decode = decode, .sequences = std::ssize(feeds), .parity = shape_.parity};
  for (const Feed& feed : feeds) {
    shape.tokens += std::ssize(feed.tokens);
    shape.rows += feed.picks ? 1 : 0;
    shape.pages = std::max(shape.pages, ceil_div(pages_.length(feed.sequence) + std::ssize(feed.tokens), kPageTokens));
  }
  const int64_t fewest = std::min(kFewestPages, ceil_div(network_.context(), kPageTokens));
  shape.pages = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(shape.pages, fewest)));
  shape.parity ^= shape.rows > 0 ? 1 : 0;
  ensure(shape.tokens <= network_.chunk() && shape.sequences <= options_.sequences && uncollected_.size() < 2,
         "a pass is too large or too early");

  shape_ = shape;
  fill_table(feeds);
  run();
  await_picks(shape);
}

void Engine::fill_table(std::span<const Feed> feeds) {
  std::vector<Pages::Growth> growths;
  for (const Feed& feed : feeds) growths.push_back({.sequence = feed.sequence, .tokens = std::ssize(feed.tokens)});
  const std::vector<Pages::Move> moves = pages_.extend(growths);

  const int64_t pools = std::ssize(network_.capacity().windows);
  const TableLayout layout(shape_, pools);
  table_.assign(layout.size(), -1);
  lengths_.clear();
  const auto put = [&](int64_t at, int64_t value) { table_[at] = static_cast<int32_t>(value); };
  int64_t token = 0;
  int64_t row = 0;
  for (int64_t b = 0; b < shape_.sequences; b++) {
    const Feed& feed = feeds[b];
    const int64_t length = lengths_.emplace_back(pages_.length(feed.sequence));
    put(layout.starts() + b, token);
    put(layout.lengths() + b, length);
    put(layout.from() + b, moves[b].from);
    put(layout.to() + b, moves[b].to);
    for (int64_t pool = 0; pool < pools; pool++)
      std::ranges::copy(pages_.table(feed.sequence, pool), table_.begin() + layout.pages(pool) + b * shape_.pages);
    for (int64_t i = 0; i < std::ssize(feed.tokens); i++, token++) {
      const int64_t position = length - std::ssize(feed.tokens) + i;
      put(TableLayout::positions() + token, position);
      for (int64_t pool = 0; pool < pools; pool++)
        put(layout.slots(pool) + token, pages_.slot(feed.sequence, pool, position));
      if (!shape_.decode) put(layout.ids() + token, feed.tokens[i]);
    }
    if (!feed.picks) continue;
    put(layout.rows() + row, token - 1);
    put(layout.row_starts() + row, row * vocabulary());
    row++;
  }
}

void Engine::upload_table(const std::vector<int32_t>& table) {
  for (const Card& card : network_.cards()) card.write(card.table(), table.data(), std::ssize(table) * 4);
  table_on_card_ = table;
}

void Engine::restore_table() { upload_table(table_); }

/// Through the host, which works between any two cards. It waits for the first one's pass.
void Engine::hand_over(const Card& from, const Card& to) {
  staging_.resize(to.input_bytes(shape_));
  from.read(from.output(shape_), staging_.data(), std::ssize(staging_), from.stream());
  to.write(to.input(shape_), staging_.data(), std::ssize(staging_));
}

void Engine::run() {
  const std::deque<Card>& cards = network_.cards();
  const auto enqueue = [&](const Card& card) {
    for (const Call& call : card.calls(shape_)) card.enqueue(call);
    if (shape_.decode) card.enqueue(card.advance_call(shape_));
  };
  if (replays_.size() >= kMostGraphs && !replays_.contains(shape_))
    replays_.erase(std::ranges::min_element(replays_, {}, [](const auto& entry) { return entry.second.used; }));
  Replay& replay = replays_[shape_];
  // A prompt's last chunk has a length that may never come again.
  const bool recurs = std::exchange(replay.used, ++passes_) != 0 || shape_.decode;
  if (replay.graphs.empty()) cold_passes_++;
  if (options_.graphs && recurs && replay.graphs.empty()) {
    try {
      for (const Card& card : cards) replay.graphs.emplace_back(card.stream(), [&] { enqueue(card); });
    } catch (const Exception& error) {
      replay.graphs.clear();
      if (error.status() == KGEN_DEVICE_LOST) throw;
      options_.warn(strf("capturing a graph failed, so kernels are launched one by one: {}", error.what()));
      options_.graphs = false;
    }
  }
  // A decode pass leaves the next one's table behind, unless a page ends. Kernels read the table as const, which the
  // end of a graph allows; between plain launches the copy does that.
  if (table_ != table_on_card_ || replay.graphs.empty()) upload_table(table_);
  for (size_t i = 0; i < cards.size(); i++) {
    if (i > 0) hand_over(cards[i - 1], cards[i]);
    replay.graphs.empty() ? enqueue(cards[i]) : replay.graphs[i].launch(cards[i].stream());
  }
  const int64_t counters = TableLayout(shape_, std::ssize(network_.capacity().windows)).counters();
  for (int64_t i = 0; shape_.decode && i < counters; i++) table_on_card_[i]++;
}

void Engine::await_picks(const PassShape& shape) {
  if (shape.rows == 0) return;
  picked_[shape.parity].record(last_card().stream());
  uncollected_.push_back(shape);
}

void Engine::start_prefill(std::span<const Feed> feeds) { start(feeds, false); }

void Engine::start_decode(std::span<const SequenceId> sequences, std::span<const Token> tokens) {
  static constexpr std::array<Token, 1> kOnTheCard = {0};
  ensure(tokens.empty() ? shape_.rows == std::ssize(sequences) : uncollected_.empty(), "decode has the wrong picks");
  std::vector<Feed> feeds;
  for (const SequenceId sequence : sequences) feeds.push_back({sequence, kOnTheCard, true});
  const Card& first = network_.cards().front();
  std::vector<Token> picks;
  if (tokens.empty() && &first != &last_card()) {
    picks.resize(sequences.size());
    last_card().read(last_card().picks(shape_.parity), picks.data(), std::ssize(picks) * 4, last_card().stream());
    tokens = picks;
  }
  if (!tokens.empty()) first.write(first.picks(shape_.parity), tokens.data(), std::ssize(tokens) * 4);
  start(feeds, true);
}

std::vector<Token> Engine::collect() {
  const PassShape shape = uncollected_.front();
  uncollected_.pop_front();
  struct {
    std::array<Token, kMostSequences> tokens;
    std::array<float, kMostSequences> logits;
  } picks{};
  reader_.wait(picked_[shape.parity]);
  last_card().read(last_card().picks(shape.parity), &picks, sizeof picks, reader_);
  for (int64_t row = 0; row < shape.rows; row++) {
    if (std::isfinite(picks.logits[row])) continue;
    discard();
    fail(Fault::kInvalidArtifact,
         "the logit of token {} is {}, so generation stops. The weights of {} may be damaged: download or quantise it "
         "again",
         picks.tokens[row], picks.logits[row], model_.files.name());
  }
  return {picks.tokens.begin(), picks.tokens.begin() + shape.rows};
}

void Engine::discard() {
  uncollected_.clear();
  for (const Card& card : network_.cards()) card.stream().synchronize();
}

void Engine::read_logits(int64_t row, int64_t count, float* to) const {
  const Card& card = last_card();
  card.read(card.logits() + row * vocabulary() * 4, to, count * vocabulary() * 4, card.stream());
}

Token Engine::prefill(SequenceId sequence, std::span<const Token> tokens) {
  check_tokens(tokens);
  check_room({{{sequence, tokens, true}}});
  for (; std::ssize(tokens) > network_.chunk(); tokens = tokens.subspan(network_.chunk()))
    start_prefill({{{sequence, tokens.first(network_.chunk()), false}}});
  start_prefill({{{sequence, tokens, true}}});
  return collect()[0];
}

/// Of some tokens of the latest pass.
void Engine::score_rows(int64_t first, int64_t count, float* logits) {
  PassShape shape = shape_;
  shape.rows = count;
  const TableLayout layout(shape, std::ssize(network_.capacity().windows));
  std::vector<int32_t> table(layout.size());
  for (int32_t row = 0; row < count; row++) {
    table[layout.rows() + row] = static_cast<int32_t>(first + row);
    table[layout.row_starts() + row] = static_cast<int32_t>(row * vocabulary());
  }
  upload_table(table);
  for (const Call& call : last_card().calls(shape, network_.plan().layers)) last_card().enqueue(call);
  await_picks(shape);
  collect();
  read_logits(0, count, logits);
}

void Engine::score(std::span<const Token> tokens, const std::function<void(int64_t, std::span<const float>)>& take) {
  constexpr SequenceId kOwn = -1;
  const std::shared_ptr<void> forget(nullptr, [&](void*) { truncate(kOwn, 0); });
  check_tokens(tokens);
  check_room({{{kOwn, tokens, false}}});
  const int64_t most_rows = network_.capacity().rows();
  std::vector<float> logits(most_rows * vocabulary());
  for (int64_t first = 0; first < std::ssize(tokens); first += network_.chunk()) {
    const int64_t count = std::min(network_.chunk(), std::ssize(tokens) - first);
    start_prefill({{{kOwn, tokens.subspan(first, count), false}}});
    for (int64_t row = 0; row < count; row++) {
      if (row % most_rows == 0) score_rows(row, std::min(most_rows, count - row), logits.data());
      take(first + row, std::span(logits).subspan(row % most_rows * vocabulary(), vocabulary()));
    }
  }
}

}  // namespace kgen
