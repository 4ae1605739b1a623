// JSON in which a fault is no reason to refuse a request: what a model wrote, and the schemas of tools.
#pragma once

#include <optional>

#include "executor/json_fields.h"

namespace kgen {

/// Empty for a text that `parse_json` refuses.
std::optional<Json> try_json(std::string_view text);

/// Null where `object` lacks the key, or is no object.
const Json& member(const Json& object, std::string_view key);

}  // namespace kgen
