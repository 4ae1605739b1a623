#include "executor/text/jinja/text.h"

#include <algorithm>
#include <cctype>

#include "executor/text/pattern.h"
#include "executor/text/utf8.h"

namespace kgen::jinja {
namespace {

/// Of asking PCRE2 about one character.
constexpr int kLookUpCost = 400;
constexpr char32_t kLastAscii = 127;

bool is_in(const Pattern& pattern, char32_t c) {
  Budget::spend(kLookUpCost);
  return pattern.matches(code_of(c));
}

char32_t in_other_case(char32_t c, bool to_upper) {
  static const Pattern kAny("(?s).");
  Budget::spend(code_of(c) <= kLastAscii ? 4 : kLookUpCost);
  const auto code = static_cast<int>(code_of(c));
  if (code_of(c) <= kLastAscii) return (to_upper ? std::toupper(code) : std::tolower(code)) | (c & kTyped);
  const std::string changed = kAny.replace(utf8_of({&c, 1}), to_upper ? R"(\U$0)" : R"(\L$0)");
  std::string_view rest = changed;
  return take_character(rest) | (c & kTyped);
}

bool is_line_end(char32_t c) {
  return std::u32string_view(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029").find(code_of(c)) != std::u32string_view::npos;
}

}  // namespace

int TextTraits::compare(const char32_t* a, const char32_t* b, size_t count) {
  const auto [left, right] = std::mismatch(a, a + count, b, eq);
  Budget::spend(left - a + 4);
  if (left == a + count) return 0;
  return lt(*left, *right) ? -1 : 1;
}

const char32_t* TextTraits::find(const char32_t* text, size_t count, char32_t wanted) {
  const char32_t* found = std::find_if(text, text + count, [&](char32_t c) { return eq(c, wanted); });
  Budget::spend(found - text + 4);
  return found == text + count ? nullptr : found;
}

Text text_from(std::string_view utf8, char32_t mark) {
  Text text;
  text.reserve(utf8.size());
  while (!utf8.empty()) text += take_character(utf8) | mark;
  return text;
}

std::string utf8_of(TextView text) {
  Budget::spend(4 * std::ssize(text));
  std::string utf8;
  for (const char32_t c : text) append_character(utf8, code_of(c));
  return utf8;
}

bool is_space(char32_t c) {
  static const Pattern kSpace(R"([\x{85}\p{Z}])");
  const char32_t code = code_of(c);
  Budget::spend(2);
  if (code <= kLastAscii) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  return is_in(kSpace, c);
}

bool is_printable(char32_t c) {
  static const Pattern kHidden(R"([\p{C}\p{Z}])");
  return code_of(c) <= kLastAscii ? code_of(c) >= ' ' && code_of(c) < kLastAscii : !is_in(kHidden, c);
}

bool is_cased(char32_t c) {
  static const Pattern kCased(R"(\p{L&})");
  return code_of(c) <= kLastAscii ? std::isalpha(static_cast<int>(code_of(c))) != 0 : is_in(kCased, c);
}

Text upper(TextView text) {
  Text result;
  for (const char32_t c : text) {
    if (code_of(c) == U'ß') {
      result += text_from("SS", c & kTyped);
    } else {
      result += in_other_case(c, true);
    }
  }
  return result;
}

Text lower(TextView text) {
  Text result;
  for (size_t i = 0; i < text.size(); i++) {
    const char32_t mark = text[i] & kTyped;
    if (code_of(text[i]) == U'İ') {
      result += text_from("i\u0307", mark);
    } else if (code_of(text[i]) == U'Σ') {
      const bool ends_word = i > 0 && is_cased(text[i - 1]) && (i + 1 == text.size() || !is_cased(text[i + 1]));
      result += (ends_word ? U'ς' : U'σ') | mark;
    } else {
      result += in_other_case(text[i], false);
    }
  }
  return result;
}

Text capitalised(TextView text) {
  if (text.empty()) return {};
  const Text first = upper(text.substr(0, 1));
  return first.substr(0, 1) + lower(first).substr(1) + lower(text).substr(lower(text.substr(0, 1)).size());
}

TextView stripped(TextView text, Ends ends, const Text* characters) {
  const auto goes = [&](char32_t c) { return characters ? characters->find(c) != Text::npos : is_space(c); };
  while (ends != Ends::kRight && !text.empty() && goes(text.front())) text.remove_prefix(1);
  while (ends != Ends::kLeft && !text.empty() && goes(text.back())) text.remove_suffix(1);
  return text;
}

Vector<TextView> lines_of(TextView text, bool keep_ends) {
  Budget::spend(8 * std::ssize(text));
  Vector<TextView> lines;
  while (!text.empty()) {
    const size_t length = std::ranges::find_if(text, is_line_end) - text.begin();
    const size_t next = std::min(length + (text.substr(length).starts_with(U"\r\n") ? 2 : 1), text.size());
    lines.push_back(text.substr(0, keep_ends ? next : length));
    text.remove_prefix(next);
  }
  return lines;
}

Text escaped(TextView text) {
  Text result;
  for (const char32_t c : text) {
    switch (code_of(c)) {
      case '&': result += text_from("&amp;", c & kTyped); break;
      case '<': result += text_from("&lt;", c & kTyped); break;
      case '>': result += text_from("&gt;", c & kTyped); break;
      case '"': result += text_from("&#34;", c & kTyped); break;
      case '\'': result += text_from("&#39;", c & kTyped); break;
      default: result += c;
    }
  }
  return result;
}

}  // namespace kgen::jinja
