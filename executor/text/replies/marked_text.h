// Finds marks in a text that arrives in pieces, with the same result wherever it is cut.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace kgen {

constexpr std::string_view kWhiteSpace = " \t\r\n";

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

class MarkedText {
 public:
  /// An empty one is never found. None may be the start of another.
  using Marks = std::initializer_list<std::string_view>;

  /// Ends the life of the views that the other methods gave.
  void append(std::string_view text);
  /// No more will come, so the start of a mark is ordinary text.
  void close() { is_closed_ = true; }

  struct Run {
    std::string_view text;
    std::string_view mark;  ///< That which follows the text. Empty if nothing more can be taken for now.
  };
  /// Takes all up to the first mark, and the mark. It leaves what may yet become one.
  Run take_until(Marks marks);
  std::string_view take_space();
  /// Takes the mark if it comes next.
  bool take(std::string_view mark);

  bool starts_with(std::string_view mark) const { return !mark.empty() && rest().starts_with(mark); }
  /// Whether it takes more text to tell if one of the marks comes next.
  bool is_undecided(Marks marks) const;

 private:
  std::string_view rest() const { return std::string_view(text_).substr(taken_); }

  std::string text_;
  size_t taken_ = 0;
  bool is_closed_ = false;
};

}  // namespace kgen
