// Tokens of both levels of the language.
#pragma once

#include "ir/source.h"

namespace kgen {

struct Token {
  enum Kind : uint8_t { kEnd, kName, kNumber, kString, kPunctuation };

  Kind kind = kEnd;
  std::string_view text;
  Location at;
  bool starts_line = false;
  int line = 0;  ///< Counted from where the lexer started.
};

/// A stream of tokens with two of look-ahead.
class Lexer {
 public:
  /// A function's body is read from its `offset`, within the `depth` of nesting that its call has reached.
  explicit Lexer(const Source& source, size_t offset = 0, int depth = 0);

  const Source& source() const { return source_; }
  int depth() const { return depth_; }
  const Token& peek() const { return current_; }
  const Token& peek_second() const { return second_; }
  bool at(std::string_view text) const { return current_.text == text; }
  Token next();
  bool accept(std::string_view text);
  /// `purpose` completes "expected 'text' ...".
  Token expect(std::string_view text, std::string_view purpose);
  /// A plain identifier; `what` says what it names.
  Token expect_name(std::string_view what);
  /// A whole number from `lowest` to `highest`.
  int64_t expect_integer(std::string_view what, int64_t lowest, int64_t highest);
  /// From `first` to the end of the last token taken.
  Location since(Location first) const { return {first.offset, last_end_ - first.offset}; }

  /// Calls `item` for each entry of a comma-separated list, and takes the closing bracket.
  template <class Item>
  void list(std::string_view close, Item item) {
    while (!accept(close)) {
      item();
      if (!at(close) && !accept(",")) unexpected(strf("',' or '{}'", close), "separate the items with commas");
    }
  }

  [[noreturn]] void error(Location where, std::string_view message, std::string_view hint) const {
    source_.error(where, message, hint);
  }
  [[noreturn]] void unexpected(std::string_view wanted, std::string_view hint) const;

  /// Counts one level of a recursive rule for as long as it lives.
  class Nested {
   public:
    explicit Nested(Lexer& lexer);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { lexer_.depth_--; }

   private:
    Lexer& lexer_;
  };

 private:
  Token scan();
  bool skip_blanks();

  const Source& source_;
  std::string_view text_;
  size_t position_ = 0;
  uint32_t last_end_ = 0;
  int depth_ = 0;
  int line_ = 1;
  Token current_;
  Token second_;
};

}  // namespace kgen
