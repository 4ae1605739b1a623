// Small string helpers.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kgen {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format, compiled once into this library so that no program needs libfmt at run time.
template <class... Args>
std::string strf(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

std::string lower_case(std::string_view text);

/// The non-empty pieces between any of the `separators`.
std::vector<std::string> split(std::string_view text, std::string_view separators);

template <class Range, class Show>
std::string join(const Range& items, std::string_view separator, Show show) {
  std::string text;
  std::string_view between;
  for (const auto& item : items) {
    text += between;
    text += show(item);
    between = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return strf("{}", item); });
}

/// The whole of `text` as a decimal integer.
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);

bool is_identifier(std::string_view text);

/// Text from a file or a command line, made safe and short enough to quote in a message.
std::string printable(std::string_view text, size_t limit = 80);

/// "did you mean 'x'?" for a near miss, else "`listing`: a, b, c".
std::string suggest(std::string_view word, const std::vector<std::string>& choices, std::string_view listing);

}  // namespace kgen
