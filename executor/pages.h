// Which pages of the KV cache each sequence holds.
#pragma once

#include <map>
#include <vector>

#include "formats/model.h"
#include "support/error.h"

namespace kgen {

using Token = int32_t;
using SequenceId = int64_t;

class Pages {
 public:
  explicit Pages(int64_t count) {
    for (int64_t page = count; page-- > 0;) free_.push_back(static_cast<int32_t>(page));
  }

  int64_t free_pages() const { return std::ssize(free_); }
  int64_t length(SequenceId id) const { return sequences_.contains(id) ? sequences_.at(id).length : 0; }
  const std::vector<int32_t>& table(SequenceId id) const { return sequences_.at(id).pages; }
  int32_t slot(SequenceId id, int64_t position) const {
    return table(id)[position / kPageTokens] * kPageTokens + static_cast<int32_t>(position % kPageTokens);
  }
  /// The pages that `tokens` more would take.
  int64_t needed(SequenceId id, int64_t tokens) const {
    return ceil_div(length(id) + tokens, kPageTokens) - ceil_div(length(id), kPageTokens);
  }

  /// A sequence of length 0 takes no room, and is forgotten.
  void resize(SequenceId id, int64_t tokens) {
    ensure(needed(id, tokens - length(id)) <= free_pages(), "the KV cache is full");
    Sequence& s = sequences_[id];
    const auto move_last = [](std::vector<int32_t>& from, std::vector<int32_t>& to) {
      to.push_back(from.back()), from.pop_back();
    };
    while (std::ssize(s.pages) < ceil_div(tokens, kPageTokens)) move_last(free_, s.pages);
    while (std::ssize(s.pages) > ceil_div(tokens, kPageTokens)) move_last(s.pages, free_);
    s.length = tokens;
    if (tokens == 0) sequences_.erase(id);
  }

 private:
  struct Sequence {
    int64_t length = 0;
    std::vector<int32_t> pages;
  };
  std::vector<int32_t> free_;
  std::map<SequenceId, Sequence> sequences_;
};

}  // namespace kgen
