// UTF-8, as RFC 3629 has it.
#pragma once

#include <string>
#include <string_view>

namespace kgen {

/// The bytes of the character that starts the text: 0 if it is not valid, and more than the text has if it is cut
/// short.
size_t character_bytes(std::string_view text);
/// The first character, which it removes. A byte that starts none gives U+FFFD.
char32_t take_character(std::string_view& text);
void append_character(std::string& text, char32_t code);
/// The text with U+FFFD for each byte that is no part of a character.
std::string as_utf8(std::string_view text);

/// Turns a stream of bytes into whole characters. What is not UTF-8 becomes U+FFFD.
class Utf8Stream {
 public:
  std::string add(std::string_view bytes);
  std::string finish();

 private:
  std::string held_;
};

}  // namespace kgen
