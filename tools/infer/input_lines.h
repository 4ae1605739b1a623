// The lines of standard input, as they arrive.
#pragma once

#include <optional>
#include <string>

namespace kgen {

class InputLines {
 public:
  /// It keeps no more than `longest` bytes of a line.
  explicit InputLines(size_t longest) : longest_(longest) {}

  struct Line {
    std::string text;  ///< Without its LF or CRLF, or a byte order mark. Empty if it is too long.
    size_t number = 0;
    bool is_too_long = false;
  };
  /// The next line that is not blank. Nothing at the end of the input, or if no whole line has come and not `waits`.
  std::optional<Line> next(bool waits);

 private:
  /// Moves what has come into the line. True if the line is then whole.
  bool extend_line();
  Line take_line();
  /// False if nothing has come.
  bool read_more(bool waits);

  size_t longest_;
  std::string buffer_;
  size_t taken_ = 0;  ///< Of the buffer.
  Line line_ = {.number = 1};
  bool has_ended_ = false;
};

}  // namespace kgen
