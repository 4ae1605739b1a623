#include "test/unit/executor/chat_model.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

namespace kgen {
namespace {

/// As GGUF numbers the types of its values.
enum ValueType : uint8_t { kInt32 = 5, kString = 8, kArray = 9 };

class Bytes {
 public:
  template <class T>
  void number(T value) {
    all.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void text(std::string_view value) {
    number<uint64_t>(value.size());
    all += value;
  }
  void key(std::string_view name, ValueType type) {
    text(name);
    number<uint32_t>(type);
  }
  void list_key(std::string_view name, ValueType type, size_t count) {
    key(name, kArray);
    number<uint32_t>(type);
    number<uint64_t>(count);
  }

  std::string all = "GGUF";
};

std::unique_ptr<const GgufFiles> vocabulary_file(const std::vector<std::string>& controls) {
  constexpr int kBytes = 256;
  constexpr uint32_t kVersion = 3;
  constexpr uint64_t kTensors = 0;
  constexpr uint64_t kKeys = 4;
  Bytes file;
  file.number(kVersion);
  file.number(kTensors);
  file.number(kKeys);
  file.key("tokenizer.ggml.model", kString);
  file.text("gemma4");
  file.list_key("tokenizer.ggml.merges", kString, 0);
  file.list_key("tokenizer.ggml.tokens", kString, kBytes + controls.size());
  for (int byte = 0; byte < kBytes; byte++) file.text(strf("<0x{:02X}>", byte));
  for (const std::string& control : controls) file.text(control);
  file.list_key("tokenizer.ggml.token_type", kInt32, kBytes + controls.size());
  for (size_t i = 0; i < kBytes + controls.size(); i++)
    file.number<int32_t>(i < kBytes ? Vocabulary::kByte : Vocabulary::kControl);

  const std::string path = strf("{}kgen-vocabulary-{}.gguf", testing::TempDir(), getpid());
  write_file(path, file.all);
  auto files = std::make_unique<const GgufFiles>(path);
  std::filesystem::remove(path);
  return files;
}

}  // namespace

ChatModel::ChatModel(const std::string& source, const std::vector<std::string>& controls)
    : files(vocabulary_file(controls)), tokenizer(*files), format(*files, tokenizer, source) {}

Json test_tools() {
  return Json::parse(R"([
    {"type": "function", "function": {"name": "now", "description": "Tells the time",
                                      "parameters": {"type": "object", "properties": {}}}},
    {"type": "function", "function": {"name": "weather", "description": "Tells the weather", "parameters": {
      "type": "object",
      "$defs": {"Grade": {"enum": ["1", "2"]}},
      "properties": {
        "city": {"type": "string", "description": "Where"},
        "days": {"type": "integer", "description": "How far ahead"},
        "brief": {"type": "boolean", "description": "In one line"},
        "hours": {"type": "array", "description": "When", "items": {"type": "number"}},
        "style": {"type": "object", "description": "How", "properties": {}},
        "zip": {"anyOf": [{"type": "string"}, {"type": "null"}], "description": "The postcode"},
        "grade": {"$ref": "#/$defs/Grade", "description": "How exact"}}}}}])");
}

nlohmann::json parse_reply(const ChatFormat& format, std::string_view prompt, const Json& tools,
                           const std::vector<std::string_view>& pieces) {
  ReplyParser parser(format, prompt, tools);
  nlohmann::json reply = nlohmann::json::object();
  std::string reasoning;
  std::string content;
  const auto take = [&](const ReplyPiece& piece) {
    reasoning += piece.reasoning;
    content += piece.content;
    for (const ToolCall& call : piece.calls)
      reply["calls"].push_back({{call.name, nlohmann::json::parse(call.arguments)}});
  };
  for (const std::string_view piece : pieces) take(parser.add(piece));
  take(parser.finish());
  if (!reasoning.empty()) reply["reasoning"] = reasoning;
  if (!content.empty()) reply["content"] = content;
  return reply;
}

}  // namespace kgen
