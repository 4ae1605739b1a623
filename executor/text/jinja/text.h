// A template's strings. As in Python they are made of characters, and each also remembers whether a user typed it.
#pragma once

#include <string_view>

#include "executor/text/jinja/budget.h"

namespace kgen::jinja {

/// A bit above the largest code point. It travels with its character through every copy, and no comparison sees it.
constexpr char32_t kTyped = 1 << 30;
constexpr char32_t code_of(char32_t c) { return c & ~kTyped; }

struct TextTraits : std::char_traits<char32_t> {
  static constexpr bool eq(char32_t a, char32_t b) { return code_of(a) == code_of(b); }
  static constexpr bool lt(char32_t a, char32_t b) { return code_of(a) < code_of(b); }
  /// Both of these spend the budget.
  static int compare(const char32_t* a, const char32_t* b, size_t count);
  static const char32_t* find(const char32_t* text, size_t count, char32_t wanted);
};

using Text = std::basic_string<char32_t, TextTraits, Metered<char32_t>>;
using TextView = std::basic_string_view<char32_t, TextTraits>;

/// `mark` is kTyped or 0.
Text text_from(std::string_view utf8, char32_t mark = 0);
std::string utf8_of(TextView text);

// As Python has them.
bool is_space(char32_t c);
bool is_printable(char32_t c);
bool is_cased(char32_t c);
Text upper(TextView text);
Text lower(TextView text);
/// The first character in upper case, and the others in lower.
Text capitalised(TextView text);

enum class Ends : uint8_t { kLeft, kRight, kBoth };
/// Without `characters` it strips white space.
TextView stripped(TextView text, Ends ends, const Text* characters = nullptr);
Vector<TextView> lines_of(TextView text, bool keep_ends);
/// With the characters that HTML gives a meaning to as entities.
Text escaped(TextView text);

}  // namespace kgen::jinja
