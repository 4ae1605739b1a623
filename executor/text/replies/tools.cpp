#include "executor/text/replies/tools.h"

#include "executor/text/replies/marked_text.h"

namespace kgen {
namespace {

/// Bounds the work on a schema whose references form a cycle.
constexpr int kMostSchemasOfParameter = 64;

/// The schema that a reference such as "#/$defs/Unit" names. Any other kind gives an empty one.
const Json& referred(const Json& reference, const Json& root) {
  for (const std::string key : {"$defs", "definitions"}) {
    const std::string prefix = "#/" + key + "/";
    if (reference.is_string() && reference.get_ref<const std::string&>().starts_with(prefix))
      return member(member(root, key), reference.get<std::string>().substr(prefix.size()));
  }
  static const Json kEmpty = Json::object();
  return kEmpty;
}

std::set<std::string> types_of(const Json& parameter, const Json& root) {
  std::set<std::string> types;
  std::vector<const Json*> schemas = {&parameter};
  for (size_t i = 0; i < schemas.size() && i < kMostSchemasOfParameter; i++) {
    const Json& schema = *schemas[i];
    // A loop over one value takes that value, so this reads both "string" and ["string", "null"].
    for (const Json& type : member(schema, "type"))
      if (type.is_string()) types.insert(type == "integer" ? "number" : type.get<std::string>());
    for (const Json& value : member(schema, "enum")) types.insert(value.type_name());
    if (schema.contains("const")) types.insert(schema["const"].type_name());
    if (schema.contains("$ref")) schemas.push_back(&referred(schema["$ref"], root));
    for (const char* key : {"anyOf", "oneOf", "allOf"})
      for (const Json& choice : member(schema, key)) schemas.push_back(&choice);
  }
  return types;
}

/// Templates print these three as Python does, so models write them that way too.
std::string_view in_json_spelling(std::string_view text) {
  if (text == "True") return "true";
  if (text == "False") return "false";
  if (text == "None") return "null";
  return text;
}

}  // namespace

Tools::Tools(const Json& tools) {
  for (const Json& tool : tools) {
    const Json& function = tool.contains("function") ? tool["function"] : tool;
    const Json& name = member(function, "name");
    if (!name.is_string()) continue;
    std::map<std::string, Types>& parameters = tools_[name.get<std::string>()];
    const Json& root = member(function, "parameters");
    const Json& properties = member(root, "properties");
    if (!properties.is_object()) continue;
    for (const auto& [key, schema] : properties.items()) parameters[key] = types_of(schema, root);
  }
}

Json Tools::value_of(const std::string& tool, const std::string& parameter, std::string_view text) const {
  std::optional<Json> value = try_json(in_json_spelling(without_trailing_space(without_leading_space(text))));
  // A string is written without quotes, so any that it has are its own.
  if (!value || value->is_string()) return text;
  if (has(tool) && tools_.at(tool).contains(parameter)) {
    const Types& types = tools_.at(tool).at(parameter);
    if (types.contains("string") && !types.contains(value->type_name())) return text;
  }
  return std::move(*value);
}

}  // namespace kgen
