// Finds an earlier place in a text that ends as the text now does, so that what followed it can serve as a guess.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "executor/token.h"

namespace kgen {

/// It takes constant time for each token, on average, whatever the text's length.
class NgramIndex {
 public:
  /// `text` starts with that of the call before.
  void extend(std::span<const Token> text);
  /// How many of the text's last tokens also come before that place. 0 if there is none.
  int64_t matched() const { return matched_; }
  /// What followed there. A guess that runs past the end of the text goes on with itself, as a loop would.
  std::vector<Token> guess(std::span<const Token> text, int64_t count) const;

 private:
  size_t slot_of(std::span<const Token> ngram) const;
  void insert(std::span<const Token> text);
  void look_up(std::span<const Token> text);

  /// By the hash of an n-gram, where it last ended. A later one replaces it, so each is checked against the text.
  std::vector<int32_t> ends_;
  int64_t inserted_ = 0;  ///< The n-grams of so many tokens are in `ends_`.
  int64_t size_ = 0;      ///< Of the text.
  int64_t source_ = 0;    ///< The place, as the index of the token that followed it.
  int64_t matched_ = 0;
};

}  // namespace kgen
