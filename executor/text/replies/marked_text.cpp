#include "executor/text/replies/marked_text.h"

#include <algorithm>
#include <utility>

namespace kgen {

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
}

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

void MarkedText::append(std::string_view text) {
  text_.erase(0, std::exchange(taken_, 0));
  text_ += text;
}

MarkedText::Run MarkedText::take_until(Marks marks) {
  const std::string_view all = rest();
  size_t size = 0;
  for (; size < all.size() && !is_undecided(marks); size++) {
    for (const std::string_view mark : marks)
      if (take(mark)) return {.text = all.substr(0, size), .mark = mark};
    taken_++;
  }
  return {.text = all.substr(0, size)};
}

std::string_view MarkedText::take_space() {
  const std::string_view space = rest().substr(0, rest().find_first_not_of(kWhiteSpace));
  taken_ += space.size();
  return space;
}

bool MarkedText::take(std::string_view mark) {
  if (!starts_with(mark)) return false;
  taken_ += mark.size();
  return true;
}

bool MarkedText::is_undecided(Marks marks) const {
  const auto may_come = [&](std::string_view mark) { return rest().size() < mark.size() && mark.starts_with(rest()); };
  return !is_closed_ && (rest().empty() || std::ranges::any_of(marks, may_come));
}

}  // namespace kgen
