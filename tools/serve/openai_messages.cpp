#include "tools/serve/openai_messages.h"

#include "tools/serve/body.h"

namespace kgen {
namespace {

/// Both a tool and a call of one have this shape.
void expect_function(const std::string& key, const Json& item) {
  if (const Json type = item.value("type", Json()); !type.is_null() && type != "function")
    wrong(key + ".type", type, R"("function", which is the only kind of tool that kgen has)");
  const Json function = item.value("function", Json());
  if (!function.is_object()) wrong(key + ".function", function, "an object with a name");
  string_value(key + ".function.name", function.value("name", Json()));
}

void check_tools(const Json& tools) {
  expect_objects("tools", tools);
  for (size_t i = 0; i < tools.size(); i++) {
    const std::string key = strf("tools[{}]", i);
    expect_function(key, tools[i]);
    if (const Json strict = tools[i]["function"].value("strict", Json()); !strict.is_null() && strict != false)
      wrong(key + ".function.strict", strict, "false, since kgen cannot hold a reply to a schema");
  }
}

void check_arguments(const std::string& key, const Json& value) {
  Json arguments = value;
  try {
    if (value.is_string()) arguments = parse_json(value.get_ref<const std::string&>());
  } catch (const Error& error) {
    throw FieldError(key, strf("'{}' should hold a JSON object, as text, but {}", key, error.what()));
  }
  if (!arguments.is_object()) wrong(key, value, "a JSON object, as text");
}

/// Arguments that are text stay text here. The chat format makes objects of them for the templates that need that.
void adapt_calls(const std::string& key, Json& calls) {
  expect_objects(key, calls);
  for (size_t i = 0; i < calls.size(); i++) {
    const std::string call_key = strf("{}[{}]", key, i);
    expect_function(call_key, calls[i]);
    Json& arguments = calls[i]["function"]["arguments"];
    if (arguments.is_null() || arguments == Json("")) arguments = Json::object();
    check_arguments(call_key + ".function.arguments", arguments);
  }
}

void adapt_message(const std::string& key, Json& message) {
  static const std::vector<std::string> kRoles = {"system", "developer", "user", "assistant", "tool"};
  drop_nulls(message);
  const Json role = message.value("role", Json());
  if (!role.is_string() || std::ranges::count(kRoles, role.get<std::string>()) == 0)
    wrong(key + ".role", role, "one of " + join(kRoles));
  // Few templates know this role, and those that do take "system" for the same.
  if (role == "developer") message["role"] = "system";
  for (const char* name : {"audio", "images", "function_call"})
    if (message.contains(name)) wrong(strf("{}.{}", key, name), message[name], "only text and tool_calls");
  for (const char* name : {"name", "tool_call_id", "reasoning_content"})
    if (message.contains(name)) string_value(strf("{}.{}", key, name), message[name]);
  if (message.contains("tool_calls")) adapt_calls(key + ".tool_calls", message["tool_calls"]);
  if (role == "assistant" && !message.contains("content")) message["content"] = "";
}

}  // namespace

Conversation read_openai_conversation(const Json& body) {
  Json adapted = {{"messages", required_field(body, "messages")}};
  Json& messages = adapted["messages"];
  expect_objects("messages", messages);
  if (messages.empty()) wrong("messages", messages, "at least one message");
  for (size_t i = 0; i < messages.size(); i++) adapt_message(strf("messages[{}]", i), messages[i]);

  const Json choice = body.value("tool_choice", Json("auto"));
  if (choice != "auto" && choice != "none")
    wrong("tool_choice", choice, R"("auto" or "none", since kgen cannot force a call)");
  const Json tools = body.value("tools", Json::array());
  check_tools(tools);
  if (!tools.empty() && choice == "auto") adapted["tools"] = tools;
  return read_conversation(adapted);
}

}  // namespace kgen
