// Ends a stream of text before the first of some strings.
#pragma once

#include <string>
#include <vector>

namespace kgen {

class StopStrings {
 public:
  /// None is empty, and all are UTF-8, so that the text is cut only between characters.
  explicit StopStrings(std::vector<std::string> strings) : strings_(std::move(strings)) {}

  /// Returns the text that is now known to come before any of the strings.
  std::string add(std::string_view text);
  bool found() const { return found_; }
  /// Returns what was held back, which has turned out to be no stop string.
  std::string finish();

 private:
  std::vector<std::string> strings_;
  std::string held_;
  bool found_ = false;
};

}  // namespace kgen
