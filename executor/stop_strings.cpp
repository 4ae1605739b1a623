#include "executor/stop_strings.h"

#include <algorithm>
#include <utility>

namespace kgen {

std::string StopStrings::add(std::string_view text) {
  if (found_) return "";
  held_ += text;
  size_t end = std::string::npos;
  for (const std::string& string : strings_) end = std::min(end, held_.find(string));
  found_ = end != std::string::npos;
  if (found_) return std::exchange(held_, "").substr(0, end);

  const auto may_go_on = [&](size_t at) {
    const std::string_view rest = std::string_view(held_).substr(at);
    return std::ranges::any_of(strings_, [&](const std::string& string) { return string.starts_with(rest); });
  };
  end = 0;
  while (end < held_.size() && !may_go_on(end)) end++;
  std::string safe = held_.substr(0, end);
  held_.erase(0, end);
  return safe;
}

std::string StopStrings::finish() { return std::exchange(held_, ""); }

}  // namespace kgen
