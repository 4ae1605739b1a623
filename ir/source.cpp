#include "ir/source.h"

#include <algorithm>

#include "support/files.h"

namespace kgen {
namespace {

/// The language is ASCII outside comments, so other UTF-16 units need only a stand-in.
std::string from_utf16(std::string_view bytes, size_t low) {
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2)
    text += bytes[i + 1 - low] == 0 && static_cast<unsigned char>(bytes[i + low]) < 0x80 ? bytes[i + low] : '?';
  return text;
}

bool starts_character(char c) { return (static_cast<unsigned char>(c) & 0xc0) != 0x80; }

}  // namespace

Source::Source(std::string name, std::string_view bytes) : name_(std::move(name)) {
  if (bytes.size() > kMaxSourceBytes)
    refuse("'{}' is larger than the limit of {} MiB for a source. Split it", name_, kMaxSourceBytes >> 20);
  std::string narrow;
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    narrow = from_utf16(bytes.substr(2), bytes[0] == '\xff' ? 0 : 1);
    bytes = narrow;
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  text_.reserve(bytes.size());
  for (size_t i = 0; i < bytes.size(); i++)
    if (!bytes.substr(i).starts_with("\r\n")) text_ += bytes[i] == '\r' ? '\n' : bytes[i];
}

Source Source::from_file(const std::string& path) {
  return {path == "-" ? "<stdin>" : path, read_file(path, kMaxSourceBytes)};
}

std::string Source::quote(Location at, std::string_view message) const {
  constexpr size_t kContext = 100;
  const std::string_view text = text_;
  const size_t offset = std::min<size_t>(at.offset, text.size());
  const size_t line_start = text.substr(0, offset).rfind('\n') + 1;
  const size_t line_end = std::min({text.find('\n', offset), text.size(), offset + kContext});
  const auto line = std::ranges::count(text.substr(0, offset), '\n') + 1;
  const auto column = std::ranges::count_if(text.substr(line_start, offset - line_start), starts_character) + 1;

  const size_t from = std::max(line_start, offset - std::min(offset, kContext));
  std::string shown(text.substr(from, line_end - from));
  std::ranges::replace_if(shown, [](char c) { return c != '\t' && static_cast<unsigned char>(c) < 0x20; }, '?');
  std::string marks;
  for (const char c : text.substr(from, offset - from))
    if (starts_character(c)) marks += c == '\t' ? '\t' : ' ';
  marks += '^';
  marks.append(std::max<size_t>(std::min<size_t>(at.length, line_end - offset), 1) - 1, '~');
  return strf("{}:{}:{}: {}\n{}\n{}", name_, line, column, message, shown, marks);
}

void Source::error(Location at, std::string_view message, std::string_view hint) const {
  refuse("{}\nhelp: {}", quote(at, strf("error: {}", message)), hint);
}

}  // namespace kgen
