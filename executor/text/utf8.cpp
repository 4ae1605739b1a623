#include "executor/text/utf8.h"

#include <cstdint>
#include <utility>

namespace kgen {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

}  // namespace

size_t character_bytes(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t size = lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
  for (size_t i = 1; i < size && i < text.size(); i++) {
    // The second byte's range rules out long forms, surrogates and codes past U+10FFFF.
    const int lowest = i > 1 ? 0x80 : lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    const int highest = i > 1 ? 0xbf : lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (const auto byte = static_cast<uint8_t>(text[i]); byte < lowest || byte > highest) return 0;
  }
  return size;
}

char32_t take_character(std::string_view& text) {
  const size_t size = character_bytes(text);
  const bool valid = size > 0 && size <= text.size();
  char32_t code = static_cast<uint8_t>(text[0]) & (size == 1 ? 0x7f : 0x7f >> size);
  for (size_t i = 1; valid && i < size; i++) code = code << 6 | (static_cast<uint8_t>(text[i]) & 63);
  text.remove_prefix(valid ? size : 1);
  return valid ? code : U'\ufffd';
}

void append_character(std::string& text, char32_t code) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(more == 0 ? code : (0xff80U >> more & 0xff) | code >> 6 * more);
  for (int i = more; i-- > 0;) text += static_cast<char>(0x80 | (code >> 6 * i & 63));
}

std::string as_utf8(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) append_character(result, take_character(text));
  return result;
}

std::string Utf8Stream::add(std::string_view bytes) {
  const std::string all = std::move(held_) + std::string(bytes);
  std::string_view rest = all;
  std::string whole;
  for (size_t size = 0; !rest.empty() && (size = character_bytes(rest)) <= rest.size();
       rest.remove_prefix(size == 0 ? 1 : size))
    whole += size == 0 ? kReplacement : rest.substr(0, size);
  held_ = rest;
  return whole;
}

std::string Utf8Stream::finish() { return std::exchange(held_, "").empty() ? "" : std::string(kReplacement); }

}  // namespace kgen
