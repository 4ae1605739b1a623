// The knobs of the schedules, which `--schedule KEY=VALUE` pins.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace kgen {

struct Knob {
  std::string_view name;
  int lowest;
  int highest;
  std::string_view meaning;
  std::vector<int> tried = {};  ///< The values that `kgen tune` tries.
};

std::span<const Knob> knobs();

class Choices {
 public:
  Choices() = default;
  /// From "KEY=VALUE" words. Refuses an unknown key, a value out of range, and two values for one key.
  explicit Choices(const std::vector<std::string>& flags);

  /// The pinned value, else the schedule's own.
  int get(std::string_view knob, int fallback) const;
  /// These pins on top of `others`.
  Choices over(const Choices& others) const;
  const std::map<std::string, int, std::less<>>& pins() const { return pinned_; }
  std::string text() const;

 private:
  std::map<std::string, int, std::less<>> pinned_;
};

}  // namespace kgen
