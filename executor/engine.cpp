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
      pages_(ceil_div(network_.context(), kPageTokens)),
      stream_(network_.device()),
      reader_(network_.device()),
      picked_{Event(network_.device()), Event(network_.device())} {}

Engine::~Engine() { kgen_stream_synchronize(nullptr, stream_); }

void Engine::check_tokens(std::span<const Token> tokens) const {
  for (size_t i = 0; i < tokens.size(); i++)
    if (tokens[i] < 0 || tokens[i] >= model_.vocabulary)
      refuse("the token id {} at position {} (counting from 0) is out of range. This model's ids go from 0 to {}",
             tokens[i], i, model_.vocabulary - 1);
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

  const TableLayout t(shape);
  table_.assign(t.size, -1);
  const auto put = [&](int64_t at, int64_t value) { table_[at] = static_cast<int32_t>(value); };
  int64_t token = 0;
  int64_t row = 0;
  keys_ = 0;
  for (int64_t b = 0; b < shape.sequences; b++) {
    const Feed& feed = feeds[b];
    const int64_t before = pages_.length(feed.sequence);
    pages_.resize(feed.sequence, before + std::ssize(feed.tokens));
    put(t.starts + b, token);
    put(t.lengths + b, pages_.length(feed.sequence));
    keys_ += pages_.length(feed.sequence);
    std::ranges::copy(pages_.table(feed.sequence), table_.begin() + t.pages + b * shape.pages);
    for (int64_t i = 0; i < std::ssize(feed.tokens); i++, token++) {
      put(t.positions + token, before + i);
      put(t.slots + token, pages_.slot(feed.sequence, before + i));
      if (!decode) put(t.ids + token, feed.tokens[i]);
    }
    if (feed.picks) put(t.rows + row, token - 1), put(t.row_starts + row, row * model_.vocabulary), row++;
  }
  shape_ = shape;
  run();
  await_picks(shape);
}

void Engine::upload_table(const std::vector<int32_t>& table) {
  network_.write("table", table.data(), std::ssize(table) * 4, stream_);
  table_on_card_ = table;
}

void Engine::restore_table() { upload_table(table_); }

void Engine::run() {
  const auto enqueue = [&] {
    for (const Call& call : network_.calls(shape_)) network_.enqueue(call, stream_);
  };
  if (replays_.size() >= kMostGraphs && !replays_.contains(shape_))
    replays_.erase(std::ranges::min_element(replays_, {}, [](const auto& entry) { return entry.second.used; }));
  Replay& replay = replays_[shape_];
  // A prompt's last chunk has a length that may never come again.
  const bool recurs = std::exchange(replay.used, ++passes_) != 0 || shape_.decode;
  if (!replay.graph) cold_passes_++;
  if (options_.graphs && recurs && !replay.graph) {
    try {
      replay.graph = std::make_unique<Graph>(stream_, enqueue);
    } catch (const Exception& error) {
      if (error.status() == KGEN_DEVICE_LOST) throw;
      options_.warn(strf("capturing a graph failed, so kernels are launched one by one: {}", error.what()));
      options_.graphs = false;
    }
  }
  // A decode pass leaves the next one's table behind, unless a page ends. Kernels read the table as const, which the
  // end of a graph allows; between plain launches the copy does that.
  if (table_ != table_on_card_ || !replay.graph) upload_table(table_);
  replay.graph ? replay.graph->launch(stream_) : enqueue();
  for (int64_t i = 0; shape_.decode && i < TableLayout(shape_).starts; i++) table_on_card_[i]++;
}

void Engine::await_picks(const PassShape& shape) {
  if (shape.rows == 0) return;
  picked_[shape.parity].record(stream_);
  uncollected_.push_back(shape);
}

void Engine::start_prefill(std::span<const Feed> feeds) { start(feeds, false); }

void Engine::start_decode(std::span<const SequenceId> sequences, std::span<const Token> tokens) {
  static constexpr std::array<Token, 1> kOnTheCard = {0};
  ensure(tokens.empty() ? shape_.rows == std::ssize(sequences) : uncollected_.empty(), "decode has the wrong picks");
  std::vector<Feed> feeds;
  for (const SequenceId sequence : sequences) feeds.push_back({sequence, kOnTheCard, true});
  if (!tokens.empty()) network_.write(Network::picks(shape_.parity), tokens.data(), std::ssize(tokens) * 4, stream_);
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
  network_.read(Network::picks(shape.parity), 0, &picks, sizeof picks, reader_);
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
  stream_.synchronize();
}

void Engine::read_logits(int64_t row, int64_t count, float* to) const {
  network_.read("logits", row * model_.vocabulary * 4, to, count * model_.vocabulary * 4, stream_);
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
  const TableLayout t(shape);
  std::vector<int32_t> table(t.size);
  for (int32_t row = 0; row < count; row++) {
    table[t.rows + row] = static_cast<int32_t>(first + row);
    table[t.row_starts + row] = static_cast<int32_t>(row * model_.vocabulary);
  }
  upload_table(table);
  for (const Call& call : network_.calls(shape, false)) network_.enqueue(call, stream_);
  await_picks(shape);
  collect();
  read_logits(0, count, logits);
}

void Engine::score(std::span<const Token> tokens, const std::function<void(int64_t, std::span<const float>)>& take) {
  constexpr SequenceId kOwn = -1;
  const std::shared_ptr<void> forget(nullptr, [&](void*) { truncate(kOwn, 0); });
  check_tokens(tokens);
  check_room({{{kOwn, tokens, false}}});
  std::vector<float> logits(network_.rows() * model_.vocabulary);
  for (int64_t first = 0; first < std::ssize(tokens); first += network_.chunk()) {
    const int64_t count = std::min(network_.chunk(), std::ssize(tokens) - first);
    start_prefill({{{kOwn, tokens.subspan(first, count), false}}});
    for (int64_t row = 0; row < count; row++) {
      if (row % network_.rows() == 0) score_rows(row, std::min(network_.rows(), count - row), logits.data());
      take(first + row, std::span(logits).subspan(row % network_.rows() * model_.vocabulary, model_.vocabulary));
    }
  }
}

}  // namespace kgen
