#include "executor/pass.h"

#include "formats/model_plan.h"
#include "support/bytes.h"

namespace kgen {
namespace {

/// As a slot, a page or a state it is skipped, as a length it is 0, and as a draft it is never drawn. A table is
/// written again whenever a page ends, so `advance` never raises it by much.
constexpr int32_t kPadding = -(1 << 10);

/// A page table is at least this wide, so that short sequences share one graph.
constexpr int64_t kFewestPages = 4;
constexpr int64_t kFewestPackedPages = 16;
constexpr int64_t kFewestEdits = 16;

/// Up to eight tokens, each count has kernels of its own. Past that a tile has at least eight, and this adds at most
/// an eighth.
int64_t rounded(int64_t count) {
  return count <= 8 ? count : round_up(count, std::max<int64_t>(ceil_power_of_two(count) / 16, 8));
}

/// An empty sequence costs a packed pass little, while each count multiplies the graphs of a busy server.
int64_t coarsely_rounded(int64_t count) { return count <= 32 ? rounded(count) : round_up(count, 32); }

}  // namespace

PassShape padded(PassShape shape, int64_t length, const Capacity& capacity) {
  const int64_t fewest = shape.packed && !shape.verifies ? kFewestPackedPages : kFewestPages;
  shape.pages = std::min(ceil_power_of_two(std::max(ceil_div(length, kPageTokens), fewest)), capacity.table_columns());
  if (shape.edits > 0) shape.edits = std::min(ceil_power_of_two(std::max(shape.edits, kFewestEdits)), capacity.edits());
  if (shape.is_decode()) {
    shape.sequences = std::min(rounded(shape.sequences), capacity.sequences);
    shape.tokens = shape.sequences;
    shape.rows = shape.sequences;
  } else if (shape.verifies) {
    shape.sequences = std::min(ceil_power_of_two(shape.sequences) + 1, capacity.packed_sequences());
    shape.tokens = std::min(ceil_power_of_two(std::max(shape.tokens, kFewestVerified)), capacity.verified());
    shape.rows = shape.tokens;
  } else if (shape.packed && shape.tokens <= kMostPaddedTokens && shape.sequences < capacity.packed_sequences()) {
    shape.sequences = std::min(coarsely_rounded(shape.sequences + 1), capacity.packed_sequences());
    shape.tokens = std::min(rounded(shape.tokens), capacity.chunk);
  }
  return shape;
}

PassShape shape_of(std::span<const Feed> feeds, const Pages& pages, const Capacity& capacity, bool sampling_stages) {
  PassShape shape{.sequences = std::ssize(feeds)};
  int64_t length = 0;
  for (const Feed& feed : feeds) {
    shape.packed |= feed.count() > 1;
    shape.tokens += feed.count();
    length = std::max(length, pages.length(feed.sequence) + feed.count());
    shape.rows += feed.rows();
    shape.verifies |= !feed.drafts.empty();
    if (!feed.draw || !sampling_stages) continue;
    for (int64_t row = 0; row < feed.rows(); row++) shape.edits += std::ssize(feed.draw_of(row).edits);
    shape.draws |= feed.draw->temperature != 0;
    shape.ranks |= feed.draw->alternatives.has_value();
  }
  const int64_t most_tokens = shape.verifies ? capacity.verified() : capacity.chunk;
  ensure(shape.tokens <= most_tokens && shape.sequences <= capacity.sequences && shape.edits <= capacity.edits(),
         "a pass is too large");
  return padded(shape, length, capacity);
}

std::span<int32_t> Table::list(std::string_view field, int64_t pool) {
  return std::span(words_).subspan(layout_.find(field, pool).value());
}

template <class T>
void Table::put(std::string_view field, int64_t index, T value) {
  const std::span<std::byte> bytes = std::as_writable_bytes(list(field));
  write_as(&bytes[index * sizeof value], value);
}

void Table::put_row(int64_t row, int64_t token, const Draw& draw) {
  put(fields::kRows, row, static_cast<int32_t>(token));
  put(fields::kRowStarts, row, static_cast<int32_t>(row * vocabulary_));
  put(fields::kSeeds, row, draw.seed);
  put(fields::kTemperatures, row, draw.temperature);
  put(fields::kTopK, row, draw.top_k);
  put(fields::kTopP, row, draw.top_p);
  put(fields::kMinP, row, draw.min_p);
  put(fields::kRepeatPenalties, row, draw.repeat_penalty);
  put(fields::kPresencePenalties, row, draw.presence_penalty);
  put(fields::kFrequencyPenalties, row, draw.frequency_penalty);
}

void Table::put_edit(int64_t index, int32_t row, const Edit& edit) {
  put(fields::kEditRows, index, row);
  put(fields::kEditTokens, index, edit.token);
  put(fields::kEditCounts, index, edit.count);
  put(fields::kEditBiases, index, edit.bias);
}

Table::Table(const PassShape& shape, const Capacity& capacity)
    : layout_(shape, std::ssize(capacity.windows)),
      vocabulary_(capacity.vocabulary),
      words_(layout_.size(), kPadding) {}

Table::Table(const PassShape& shape, int64_t first, const Capacity& capacity) : Table(shape, capacity) {
  for (int64_t row = 0; row < shape.rows; row++) put_row(row, first + row, {});
}

Table::Table(const PassShape& shape, std::span<const Feed> feeds, std::span<const Pages::Move> moves,
             const Pages& pages, const Capacity& capacity)
    : Table(shape, capacity) {
  const std::span positions = list(fields::kPositions);
  int32_t token = 0;
  int32_t row = 0;
  int64_t edits = 0;
  for (int64_t b = 0; b < std::ssize(feeds); b++) {
    const Feed& feed = feeds[b];
    const auto count = static_cast<int32_t>(feed.count());
    const auto first = static_cast<int32_t>(pages.length(feed.sequence)) - count;
    put(fields::kStarts, b, token);
    put(fields::kLengths, b, first + count);
    put(fields::kFrom, b, moves[b].from);
    put(fields::kTo, b, moves[b].to);
    for (int32_t i = 0; i < count; i++) positions[token + i] = first + i;
    for (int64_t pool = 0; pool < std::ssize(capacity.windows); pool++) {
      const std::vector<int32_t>& own = pages.table(feed.sequence, pool);
      std::ranges::copy(own, list(fields::kPages, pool).begin() + b * shape.pages);
      const std::span slots = list(fields::kSlots, pool).subspan(token);
      for (int32_t i = 0; i < count; i++)
        slots[i] = own[(first + i) / kPageTokens] * kPageTokens + (first + i) % kPageTokens;
    }
    token += count;
    for (int64_t own = 0; own < feed.rows(); own++, row++) {
      const Draw& draw = feed.draw_of(own);
      put_row(row, token - feed.rows() + own, draw);
      if (own < std::ssize(feed.drafts)) put(fields::kDrafts, row, feed.drafts[own].token);
      for (const Edit& edit : shape.edits > 0 ? draw.edits : std::span<const Edit>()) put_edit(edits++, row, edit);
    }
  }
  for (int64_t b = std::ssize(feeds); b < shape.sequences; b++) put(fields::kStarts, b, token);
  for (; row < shape.rows; row++) put_row(row, row, {});
  // An edit of the token 0 in the row -1 lies before the logits, and is skipped.
  std::ranges::fill(list(fields::kEditRows).subspan(edits, shape.edits - edits), -1);
  std::ranges::fill(list(fields::kEditTokens).subspan(edits, shape.edits - edits), 0);
}

void Table::advance() {
  for (int32_t& counter : std::span(words_).first(layout_.counters()))
    if (counter != kPadding) counter++;
}

}  // namespace kgen
