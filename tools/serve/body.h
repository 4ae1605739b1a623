// What the readers of all bodies share.
#pragma once

#include "executor/json_fields.h"

namespace kgen {

/// A JSON object, without its null fields.
Json parse_body(std::string_view text);
/// Clients write null for a field that is not given.
void drop_nulls(Json& object);
/// Refuses an object that lacks it.
const Json& required_field(const Json& object, const std::string& key);
[[noreturn]] void unknown_field(const std::string& key, const std::vector<std::string>& known);

}  // namespace kgen
