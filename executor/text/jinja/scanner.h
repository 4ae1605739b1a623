// Reads the words, symbols and literals inside a template's tags.
#pragma once

#include "executor/text/jinja/value.h"

namespace kgen::jinja {

class Scanner {
 public:
  explicit Scanner(std::string_view source) : source(source) {}

  /// Whether this word or symbol comes next, after any white space.
  bool sees(std::string_view token);
  bool accept(std::string_view token);
  void expect(std::string_view token);

  bool sees_name();
  bool sees_number();
  bool sees_string() { return sees("'") || sees("\""); }
  std::string_view name();
  Value number();
  /// Neighbouring strings are one.
  Text string();

  [[noreturn]] void unexpected(std::string_view wanted) const;

  const std::string_view source;
  size_t at = 0;

 private:
  char peek(size_t ahead = 0) const { return at + ahead < source.size() ? source[at + ahead] : '\0'; }
  void skip_blanks();
  void skip_digits();
  void add_escape(Text& text);
};

}  // namespace kgen::jinja
