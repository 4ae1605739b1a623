#include "support/text.h"

#include <fmt/format-inl.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>

namespace kgen {
namespace {

/// Edits that turn `a` into `b`, a swap of neighbours counting as one.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older;
  std::vector<size_t> old;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); i++) {
    older = old;
    old = row;
    row[0] = i;
    for (size_t j = 1; j <= b.size(); j++) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] != b[j - 1] ? 1 : 0)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

template <class Number>
std::optional<Number> parse_whole(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (size_t from = 0; from < text.size();) {
    const size_t to = std::min(text.find_first_of(separators, from), text.size());
    if (to > from) pieces.emplace_back(text.substr(from, to - from));
    from = to + 1;
  }
  return pieces;
}

std::optional<int64_t> parse_integer(std::string_view text) { return parse_whole<int64_t>(text); }
std::optional<double> parse_real(std::string_view text) { return parse_whole<double>(text); }

bool is_identifier(std::string_view text) {
  const auto digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto word = [&](char c) { return digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  return !text.empty() && !digit(text[0]) && std::ranges::all_of(text, word);
}

std::string printable(std::string_view text, size_t limit) {
  std::string result;
  for (const char c : text.substr(0, limit)) {
    const auto byte = static_cast<unsigned char>(c);
    result += byte < 0x20 || byte >= 0x7f ? strf("\\x{:02x}", byte) : std::string(1, c);
  }
  return text.size() > limit ? result + "..." : result;
}

std::string suggest(std::string_view word, const std::vector<std::string>& choices, std::string_view listing) {
  constexpr size_t kLongestCompared = 128;
  constexpr size_t kMostListed = 32;
  const std::string typed = lower_case(word.substr(0, kLongestCompared));
  const std::string* best = nullptr;
  size_t best_distance = typed.size() / 3 + 1;
  for (const std::string& choice : choices) {
    const size_t distance = edit_distance(typed, lower_case(choice.substr(0, kLongestCompared)));
    if (distance < best_distance) best = &choice, best_distance = distance;
  }
  if (best) return strf("did you mean '{}'?", printable(*best));
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(choices.size(), kMostListed); i++) shown.push_back(printable(choices[i]));
  if (choices.size() > kMostListed) shown.emplace_back("...");
  return strf("{}: {}", listing, shown.empty() ? "none" : join(shown));
}

}  // namespace kgen
