// Source text, and diagnostics that point into it.
#pragma once

#include <string>

#include "support/error.h"

namespace kgen {

constexpr size_t kMaxSourceBytes = size_t{64} << 20;
constexpr int kMaxNesting = 128;

struct Location {
  uint32_t offset = 0;
  uint32_t length = 0;
};

class Source {
 public:
  /// Takes UTF-8 or UTF-16 with a byte order mark, and any line ends.
  Source(std::string name, std::string_view bytes);
  /// "-" is standard input.
  static Source from_file(const std::string& path);

  const std::string& name() const { return name_; }
  const std::string& text() const { return text_; }

  /// `file:line:column: message`, and under it the line and a caret.
  std::string quote(Location at, std::string_view message) const;
  /// Throws `file:line:column: error: message`, the line, a caret and the hint.
  [[noreturn]] void error(Location at, std::string_view message, std::string_view hint) const;

 private:
  std::string name_;
  std::string text_;
};

/// A broken rule of either IR. A parser turns it into a diagnostic; from a builder's caller it is an ordinary error.
class RuleError : public Error {
 public:
  RuleError(std::string message, std::string hint, Location at = {}, int operand = -1)
      : Error(Fault::kInvalidArgument, message + ": " + hint),
        message(std::move(message)),
        hint(std::move(hint)),
        at(at),
        operand(operand) {}

  std::string message;
  std::string hint;
  Location at;
  int operand;  ///< The operand at fault, or -1.
};

}  // namespace kgen
