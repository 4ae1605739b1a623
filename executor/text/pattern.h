// Regular expressions over UTF-8, and the facts of Unicode that come with them, from PCRE2.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace kgen {

class Pattern {
 public:
  explicit Pattern(std::string_view expression);

  /// Gives `take` the matches and the text between them, in order, until it returns false. The text must be UTF-8.
  bool cut(std::string_view text, const std::function<bool(std::string_view)>& take) const;
  bool matches(char32_t character) const;
  /// The first match is replaced. In `replacement`, $0 is the match, and \U and \L change the case of what follows.
  std::string replace(std::string_view text, std::string_view replacement) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace kgen
