#include "executor/text/jinja/scanner.h"

#include <charconv>

#include "executor/text/utf8.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

constexpr size_t kLongestName = 128;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

}  // namespace

void Scanner::unexpected(std::string_view wanted) const {
  reject(strf("expected {} at '{}'", wanted, printable(source.substr(at), 20)));
}

void Scanner::skip_blanks() { at = std::min(source.find_first_not_of(" \t\n\v\f", at), source.size()); }

void Scanner::skip_digits() {
  while (is_digit(peek()) || (peek() == '_' && is_digit(peek(1)))) at++;
}

bool Scanner::sees(std::string_view token) {
  skip_blanks();
  if (!source.substr(at).starts_with(token)) return false;
  const std::string_view after = source.substr(at + token.size());
  if (is_word(token.back())) return !is_word(peek(token.size()));
  // An operator is not the start of the tag's end, or of a longer operator.
  if (token == "%") return !after.starts_with('}');
  if (token == "-" || token == "+") return !after.starts_with("%}") && !after.starts_with("}}");
  return (token != "*" && token != "/" && token != "=") || !after.starts_with(token);
}

bool Scanner::accept(std::string_view token) {
  if (!sees(token)) return false;
  at += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) unexpected(strf("'{}'", token));
}

bool Scanner::sees_name() { return !sees_number() && is_word(peek()); }

bool Scanner::sees_number() {
  skip_blanks();
  return is_digit(peek());
}

std::string_view Scanner::name() {
  skip_blanks();
  const size_t start = at;
  while (is_word(peek())) at++;
  if (at == start) unexpected("a name");
  if (at - start > kLongestName) reject(strf("a name has more than {} characters", kLongestName));
  return source.substr(start, at - start);
}

Value Scanner::number() {
  const size_t start = at;
  skip_digits();
  const size_t whole_end = at;
  if (peek() == '.' && is_digit(peek(1))) {
    at++;
    skip_digits();
  }
  const size_t sign = peek(1) == '+' || peek(1) == '-' ? 1 : 0;
  if ((peek() == 'e' || peek() == 'E') && is_digit(peek(1 + sign))) {
    at += 1 + sign;
    skip_digits();
  }
  std::string digits(source.substr(start, at - start));
  std::erase(digits, '_');
  if (const std::optional<int64_t> whole = parse_integer(digits)) return *whole;
  const std::optional<double> real = parse_real(digits);
  if (at == whole_end || !real) reject(strf("the number {} is too large", printable(digits, 30)));
  return *real;
}

void Scanner::add_escape(Text& text) {
  const char letter = peek();
  if (const size_t known = std::string_view("ntrabfv\\'\"").find(letter); known != std::string_view::npos) {
    text += U"\n\t\r\a\b\f\v\\'\""[known];
    at++;
    return;
  }
  const bool octal = letter >= '0' && letter <= '7';
  const size_t most = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : octal ? 3 : 0;
  if (letter == '\n') at++;
  if (letter != '\n' && most == 0) text += '\\';
  if (most == 0) return;
  const std::string_view digits = source.substr(at + (octal ? 0 : 1), most);
  uint32_t code = 0;
  const size_t used = std::from_chars(digits.begin(), digits.end(), code, octal ? 8 : 16).ptr - digits.begin();
  if ((!octal && used != most) || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
    unexpected("a character's code");
  text += static_cast<char32_t>(code);
  at += used + (octal ? 0 : 1);
}

Text Scanner::string() {
  Text text;
  while (sees_string()) {
    const char quote = source[at++];
    while (at < source.size() && peek() != quote) {
      std::string_view rest = source.substr(at);
      const char32_t character = take_character(rest);
      at = source.size() - rest.size();
      if (character == '\\') {
        add_escape(text);
      } else {
        text += character;
      }
    }
    expect({&quote, 1});
  }
  return text;
}

}  // namespace kgen::jinja
