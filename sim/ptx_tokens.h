// PTX as a list of words and punctuation marks.
#pragma once

#include <optional>

#include "sim/statement.h"

namespace kgen::sim {

class Tokens {
 public:
  explicit Tokens(std::string_view text);

  /// Empty at the end.
  std::string_view peek(size_t ahead = 0) const {
    return position + ahead < tokens_.size() ? tokens_[position + ahead].first : "";
  }
  uint32_t line() const { return tokens_.empty() ? 1 : tokens_[std::min(position, tokens_.size() - 1)].second; }
  std::string_view next();
  bool accept(std::string_view text);
  void expect(std::string_view text);
  /// A whole number up to `highest`.
  uint64_t count(uint64_t highest);
  /// An integer or a float, with its sign, if one is next.
  std::optional<Syntax> number();
  void skip_line();
  /// Past the brace that closes the one just taken.
  void skip_braces();

  [[noreturn]] static void reject(const std::string& why) { throw Failure(cu::kInvalidPtx, why); }

  size_t position = 0;

 private:
  std::vector<std::pair<std::string_view, uint32_t>> tokens_;
};

/// A variable or a parameter, as declared after its state space.
struct Declaration {
  std::string_view name;
  Scalar type;
  uint32_t alignment = 1;
  uint32_t bytes = 0;  ///< 0 for an array of open length.

  explicit Declaration(Tokens& in);
  /// Gives it the next place after `used`, which grows.
  uint32_t place(uint32_t& used) const;
};

}  // namespace kgen::sim
