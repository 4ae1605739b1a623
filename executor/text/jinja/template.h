// The part of Jinja that chat templates use, set up as transformers sets it up: with trim_blocks, lstrip_blocks, loop
// controls and its own tojson. What is not here is refused by name, when it is reached.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace kgen::jinja {

struct Rendered {
  std::string text;
  /// For each byte: whether it came from what a user typed, by whatever way through the template.
  std::vector<bool> typed;
};

/// Both are objects of variables. Every string of `typed` counts as typed, but for a "role" that is a plain word, since
/// templates build control tokens around those.
Rendered render(std::string_view source, const nlohmann::ordered_json& trusted, const nlohmann::ordered_json& typed);

}  // namespace kgen::jinja
