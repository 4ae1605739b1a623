#include "sim/ptx_tokens.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "support/arithmetic.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

constexpr uint32_t kLargestVariable = 16 << 20;

bool is_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' || c == '.';
}

size_t token_length(std::string_view rest) {
  if (rest[0] == '"') return std::min(rest.find('"', 1), rest.size() - 1) + 1;
  size_t n = 0;
  while (n < rest.size() && (is_word(rest[n]) || (n > 0 && rest.substr(n).starts_with("::"))))
    n += rest[n] == ':' ? 2 : 1;
  return std::max<size_t>(n, 1);
}

}  // namespace

Tokens::Tokens(std::string_view text) {
  uint32_t line = 1;
  while (!text.empty()) {
    size_t length = 1;
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*")) {
      length = std::min(text.find("*/"), text.size() - 2) + 2;
    } else if (std::isspace(static_cast<unsigned char>(text[0])) == 0) {
      length = token_length(text);
      tokens_.emplace_back(text.substr(0, length), line);
    }
    line += std::ranges::count(text.substr(0, length), '\n');
    text.remove_prefix(length);
  }
}

std::string_view Tokens::next() {
  if (position >= tokens_.size()) reject("the module ends too soon");
  return tokens_[position++].first;
}

bool Tokens::accept(std::string_view text) {
  if (peek() != text) return false;
  position++;
  return true;
}

void Tokens::expect(std::string_view text) {
  if (!accept(text)) reject(strf("expected '{}', found '{}'", text, printable(peek())));
}

uint64_t Tokens::count(uint64_t highest) {
  const std::optional<Syntax> value = number();
  if (!value || value->kind != Syntax::kInteger || value->bits > highest)
    reject(strf("expected a whole number up to {}", highest));
  return value->bits;
}

std::optional<Syntax> Tokens::number() {
  const bool negative = peek() == "-";
  std::string_view word = peek(negative ? 1 : 0);
  if (word.empty() || std::isdigit(static_cast<unsigned char>(word[0])) == 0) return std::nullopt;
  position += negative ? 2 : 1;
  const char prefix = word.size() > 2 && word[0] == '0' ? static_cast<char>(word[1] | 0x20) : ' ';
  const bool hex = prefix == 'x' || prefix == 'f' || prefix == 'd';
  if (!hex && word.find('.') != std::string_view::npos) {
    const std::optional<double> real = parse_real(word);
    if (!real) reject(strf("'{}' is not a number", printable(word)));
    return Syntax{.kind = Syntax::kReal, .bits = std::bit_cast<uint64_t>(negative ? -*real : *real)};
  }
  if (word.ends_with('U')) word.remove_suffix(1);
  uint64_t bits = 0;
  const auto [end, error] = std::from_chars(word.data() + (hex ? 2 : 0), word.data() + word.size(), bits,
                                            hex              ? 16
                                            : word[0] == '0' ? 8
                                                             : 10);
  if (error != std::errc() || end != word.data() + word.size()) reject(strf("'{}' is not a number", printable(word)));
  // A float that is written as its bits has the size of its instruction's type, so it can be used as it is.
  return Syntax{.bits = negative ? 0 - bits : bits};
}

void Tokens::skip_line() {
  for (const uint32_t current = line(); position < tokens_.size() && line() == current;) position++;
}

void Tokens::skip_braces() {
  for (int depth = 1; depth > 0;) {
    const std::string_view token = next();
    depth += token == "{" ? 1 : token == "}" ? -1 : 0;
  }
}

Declaration::Declaration(Tokens& in) {
  bool pointer = false;  // After .ptr, an alignment is that of what it points to.
  while (in.peek().starts_with('.')) {
    const std::string_view word = in.next().substr(1);
    pointer |= word.starts_with("ptr");
    if (word.ends_with("align")) {
      const auto value = static_cast<uint32_t>(in.count(1 << 16));
      if (!pointer) alignment = std::max(value, 1U);
    } else if (const std::optional<Scalar> parsed = Scalar::parse(word)) {
      type = *parsed;
    } else if (!pointer) {
      Tokens::reject(strf("the simulator does not know '.{}' in a declaration", printable(word)));
    }
  }
  name = in.next();
  bytes = std::max(type.total_bits() / 8, 1);
  alignment = std::max(alignment, bytes);
  while (in.accept("[")) {
    bytes *= in.peek() == "]" ? 0 : in.count(kLargestVariable / std::max(bytes, 1U));
    in.expect("]");
  }
}

uint32_t Declaration::place(uint32_t& used) const {
  const auto offset = static_cast<uint32_t>(round_up(used, alignment));
  used = offset + bytes;
  if (used > kLargestVariable) Tokens::reject("the function's variables are larger than the simulator holds");
  return offset;
}

}  // namespace kgen::sim
