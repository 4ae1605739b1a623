#include "ir/text/lexer.h"

#include <algorithm>
#include <cctype>

namespace kgen {
namespace {

constexpr size_t kMaxTokenLength = 200;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word(char c) { return c == '_' || (static_cast<unsigned char>(c) < 0x80 && std::isalnum(c) != 0); }

/// Names may hold dots, as in `load.global`; numbers may hold an exponent's sign.
size_t word_length(std::string_view text, bool number) {
  size_t n = 1;
  const auto exponent_sign = [&] {
    return number && !text.starts_with("0x") && (text[n] == '-' || text[n] == '+') && (text[n - 1] | 0x20) == 'e';
  };
  while (n < text.size() && (is_word(text[n]) || text[n] == '.' || exponent_sign())) n++;
  return n;
}

}  // namespace

Lexer::Lexer(const Source& source, size_t offset, int depth)
    : source_(source), text_(source.text()), position_(offset), depth_(depth), current_(scan()), second_(scan()) {}

/// Returns whether a line ended.
bool Lexer::skip_blanks() {
  bool new_line = position_ == 0;
  for (;;) {
    const std::string_view rest = text_.substr(position_);
    if (rest.starts_with("//")) {
      position_ += std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      const size_t end = rest.find("*/", 2);
      if (end == std::string_view::npos)
        error({static_cast<uint32_t>(position_), 2}, "this comment is never closed", "end it with */");
      position_ += end + 2;
    } else if (rest.starts_with("\xc2\xa0")) {  // A no-break space, as pasted from a web page.
      position_ += 2;
    } else if (rest.starts_with("\xef\xbb\xbf")) {  // The byte order mark of a concatenated file.
      position_ += 3;
    } else if (!rest.empty() && std::isspace(static_cast<unsigned char>(rest[0])) != 0) {
      new_line |= rest[0] == '\n';
      position_++;
    } else {
      return new_line;
    }
  }
}

Token Lexer::scan() {
  Token token;
  const size_t before = position_;
  token.starts_line = skip_blanks();
  line_ += static_cast<int>(std::ranges::count(text_.substr(before, position_ - before), '\n'));
  token.line = line_;
  const std::string_view rest = text_.substr(position_);
  token.at.offset = static_cast<uint32_t>(position_);
  if (rest.empty()) return token;

  size_t length = 1;
  if (is_digit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && is_digit(rest[1]))) {
    token.kind = Token::kNumber;
    length = word_length(rest, true);
  } else if (is_word(rest[0])) {
    token.kind = Token::kName;
    length = word_length(rest, false);
  } else if (rest[0] == '"') {
    token.kind = Token::kString;
    const size_t end = rest.find_first_of("\"\n", 1);
    if (end == std::string_view::npos || rest[end] != '"')
      error(token.at, "this quotation mark is never closed", "end the text with \" on the same line");
    length = end + 1;
  } else if (std::string_view("()[]{},:;=+-*/%<>!&|^~@.").find(rest[0]) != std::string_view::npos) {
    token.kind = Token::kPunctuation;
    for (const std::string_view pair : {"->", "<=", ">=", "==", "!=", "&&", "||", "<<", ">>", "**"})
      if (rest.starts_with(pair)) length = 2;
  } else {
    error(token.at, strf("unexpected character '{}'", printable(rest.substr(0, 1))),
          rest[0] == '#' ? "comments start with //" : "remove it; outside comments the language is plain ASCII");
  }
  token.text = rest.substr(0, length);
  token.at.length = static_cast<uint32_t>(length);
  if (length > kMaxTokenLength && token.kind != Token::kString)
    error(token.at, strf("this word is longer than the limit of {} characters", kMaxTokenLength), "shorten it");
  position_ += length;
  return token;
}

Token Lexer::next() {
  const Token taken = current_;
  last_end_ = taken.at.offset + taken.at.length;
  current_ = second_;
  second_ = scan();
  return taken;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

Token Lexer::expect(std::string_view text, std::string_view purpose) {
  if (!at(text)) unexpected(strf("'{}' {}", text, purpose), strf("add '{}' here", text));
  return next();
}

Token Lexer::expect_name(std::string_view what) {
  if (!is_identifier(current_.text)) unexpected(what, "a name is letters, digits and _, and starts with no digit");
  return next();
}

int64_t Lexer::expect_integer(std::string_view what, int64_t lowest, int64_t highest) {
  const std::optional<int64_t> value = parse_integer(current_.text);
  if (!value || *value < lowest || *value > highest)
    unexpected(what, strf("write a whole number from {} to {}", lowest, highest));
  next();
  return *value;
}

void Lexer::unexpected(std::string_view wanted, std::string_view hint) const {
  if (current_.kind == Token::kEnd) error({last_end_, 0}, strf("expected {}, but the file ends", wanted), hint);
  error(current_.at, strf("expected {}, found '{}'", wanted, current_.text), hint);
}

Lexer::Nested::Nested(Lexer& lexer) : lexer_(lexer) {
  if (lexer.depth_ == kMaxNesting)
    lexer.error(lexer.peek().at, strf("nesting is deeper than the limit of {}", kMaxNesting),
                "give the inner parts names of their own");
  lexer.depth_++;
}

}  // namespace kgen
