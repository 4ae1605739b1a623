#include "tools/serve/body.h"

namespace kgen {

Json parse_body(std::string_view text) {
  Json body = parse_json(text);
  if (!body.is_object()) refuse("the body is a JSON {}. Give an object", body.type_name());
  drop_nulls(body);
  return body;
}

void drop_nulls(Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items())
    if (!value.is_null()) kept[key] = std::move(value);
  object = std::move(kept);
}

const Json& required_field(const Json& object, const std::string& key) {
  if (!object.contains(key)) throw FieldError(key, strf("the body has no '{}'. Add it", key));
  return object[key];
}

void unknown_field(const std::string& key, const std::vector<std::string>& known) {
  throw FieldError(printable(key),
                   strf("unknown field '{}'; {}", printable(key), suggest(key, known, "the fields are")));
}

}  // namespace kgen
