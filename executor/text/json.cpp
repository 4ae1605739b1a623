#include "executor/text/json.h"

namespace kgen {

std::optional<Json> try_json(std::string_view text) {
  // The library would take a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  try {
    return std::optional<Json>(std::in_place, parse_json(text));
  } catch (const Error&) {
    return std::nullopt;
  }
}

const Json& member(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

}  // namespace kgen
