#include "executor/speculation/ngram_index.h"

#include <algorithm>
#include <array>
#include <bit>

namespace kgen {
namespace {

/// A short n-gram finds a place soon after an edit. A long one tells apart places that start alike, as lines of code
/// do.
constexpr std::array<size_t, 3> kLengths = {2, 4, 8};
/// A match is followed back no further than this, which is proof enough.
constexpr int64_t kLongestCompared = 32;
/// With so many slots for each token, few n-grams are lost to others.
constexpr size_t kSlotsPerToken = 16;
constexpr size_t kFewestSlots = 1 << 14;

/// How many tokens before `end` equal the last ones of the text.
int64_t common_length(std::span<const Token> text, int64_t end) {
  int64_t length = 0;
  while (length < std::min(end, kLongestCompared) && text[end - 1 - length] == text[text.size() - 1 - length]) length++;
  return length;
}

}  // namespace

size_t NgramIndex::slot_of(std::span<const Token> ngram) const {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  uint64_t hash = ngram.size();
  for (const Token token : ngram) hash = (hash + static_cast<uint64_t>(token)) * kOdd;
  // The high bits of a product are the best mixed.
  return hash >> (64 - std::countr_zero(ends_.size()));
}

/// Adds the n-grams that it lacks. The table doubles as the text grows, and is then filled again.
void NgramIndex::insert(std::span<const Token> text) {
  if (ends_.size() < std::max(text.size() * kSlotsPerToken, kFewestSlots)) {
    ends_.assign(std::bit_ceil(std::max(text.size() * kSlotsPerToken, kFewestSlots)), 0);
    inserted_ = 0;
  }
  while (inserted_ < std::ssize(text)) {
    const std::span<const Token> start = text.first(++inserted_);
    for (const size_t length : kLengths)
      if (length <= start.size()) ends_[slot_of(start.last(length))] = static_cast<int32_t>(inserted_);
  }
}

void NgramIndex::look_up(std::span<const Token> text) {
  for (const size_t length : kLengths) {
    if (length > text.size()) break;
    const int64_t end = ends_[slot_of(text.last(length))];
    const int64_t common = common_length(text, end);
    if (common <= matched_) continue;
    source_ = end;
    matched_ = common;
  }
}

void NgramIndex::extend(std::span<const Token> text) {
  if (std::ssize(text) == size_) return;
  for (; size_ < std::ssize(text); size_++)
    matched_ = matched_ > 0 && text[source_++] == text[size_] ? matched_ + 1 : 0;
  // The n-grams at the very end would only find themselves.
  insert(text.first(text.size() - 1));
  if (matched_ < kLongestCompared) look_up(text);
}

std::vector<Token> NgramIndex::guess(std::span<const Token> text, int64_t count) const {
  std::vector<Token> tokens;
  for (int64_t at = source_; at < source_ + count; at++) tokens.push_back(at < size_ ? text[at] : tokens[at - size_]);
  return tokens;
}

}  // namespace kgen
