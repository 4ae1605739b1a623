// Turns in OpenAI's shape, through the published templates in $KGEN_TEMPLATE_DIR and through small ones of our own.
#include <gmock/gmock.h>

#include <thread>

#include "test/unit/executor/chat_model.h"

namespace kgen {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kArguments = R"({"brief": true, "city": "8001", "days": 2, "hours": [1, 2.5]})";

Json call(const std::string& id, const std::string& name, const Json& arguments) {
  return {{"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

Json answer(const std::string& id, const std::string& content) {
  return {{"role", "tool"}, {"tool_call_id", id}, {"content", content}};
}

Conversation round_trip(const Json& arguments) {
  const Json turn = {{"role", "assistant"},
                     {"content", nullptr},
                     {"reasoning_content", "MY-REASON"},
                     {"tool_calls", Json::array({call("a", "weather", arguments)})}};
  return {.messages = {Conversation::message("user", "MY-QUESTION"), turn, answer("a", "SUNNY")},
          .tools = test_tools(),
          .variables = {{"enable_thinking", true}}};
}

struct Family {
  const char* file;
  const char* stop;    ///< It ends a turn that has calls.
  const char* ending;  ///< Of the prompt, from the tool's answer on.
  bool reasons = false;
};

constexpr const char* kQwenEnding = "SUNNY\n</tool_response><|im_end|>\n<|im_start|>assistant\n";
constexpr const char* kLlamaEnding = "\"SUNNY\"<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n";
constexpr const char* kGemmaEnding = R"(response:weather{value:<|"|>SUNNY<|"|>}<tool_response|>)";

constexpr auto kFamilies = std::to_array<Family>({
    {.file = "Qwen-Qwen2.5-7B-Instruct", .stop = "<|im_end|>", .ending = kQwenEnding},
    {.file = "Qwen-Qwen3-0.6B", .stop = "<|im_end|>", .ending = kQwenEnding, .reasons = true},
    {.file = "Qwen3-Coder",
     .stop = "<|im_end|>",
     .ending = "SUNNY\n</tool_response>\n<|im_end|>\n<|im_start|>assistant\n"},
    {.file = "Qwen3.5-4B",
     .stop = "<|im_end|>",
     .ending = "SUNNY\n</tool_response><|im_end|>\n<|im_start|>assistant\n<think>\n",
     .reasons = true},
    {.file = "meta-llama-Llama-3.1-8B-Instruct", .stop = "<|eot_id|>", .ending = kLlamaEnding},
    {.file = "meta-llama-Llama-3.2-3B-Instruct", .stop = "<|eot_id|>", .ending = kLlamaEnding},
    {.file = "meta-llama-Llama-3.3-70B-Instruct", .stop = "<|eot_id|>", .ending = kLlamaEnding},
    {.file = "google-gemma-4-31B-it", .stop = "<|tool_response>", .ending = kGemmaEnding, .reasons = true},
    {.file = "google-gemma-4-31B-it-interleaved", .stop = "<|tool_response>", .ending = kGemmaEnding, .reasons = true},
    {.file = "openai-gpt-oss-120b",
     .stop = "<|call|>",
     .ending = "functions.weather to=assistant<|channel|>commentary<|message|>\"SUNNY\"<|end|><|start|>assistant",
     .reasons = true},
});

class PublishedTemplate : public testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("KGEN_TEMPLATE_DIR");
    if (!folder) GTEST_SKIP() << "KGEN_TEMPLATE_DIR does not name a folder of templates";
    model_ = std::make_unique<ChatModel>(read_file(strf("{}/{}.jinja", folder, GetParam().file), kMaxTextBytes));
  }

  const ChatFormat& format() const { return model_->format; }
  std::string render(const Conversation& conversation) const { return format().render(conversation).text; }

 private:
  std::unique_ptr<ChatModel> model_;
};

TEST_P(PublishedTemplate, RendersACallThatTheParserReadsBack) {
  const std::string whole = render(round_trip(kArguments));
  EXPECT_EQ(whole, render(round_trip(Json::parse(kArguments))));
  EXPECT_THAT(whole, EndsWith(GetParam().ending));

  Conversation question = round_trip(kArguments);
  question.messages = Json::array({question.messages[0]});
  const std::string prompt = render(question);
  ASSERT_THAT(whole, testing::StartsWith(prompt));
  const std::string reply = whole.substr(prompt.size(), whole.find(GetParam().stop, prompt.size()) - prompt.size());
  nlohmann::json parts = {{"calls", nlohmann::json::array({{{"weather", nlohmann::json::parse(kArguments)}}})}};
  if (GetParam().reasons) parts["reasoning"] = "MY-REASON";
  EXPECT_EQ(parse_reply(format(), prompt, test_tools(), {reply}), parts) << reply;
}

TEST_P(PublishedTemplate, RendersTwoCallsBesideContentAndThenTheNextTurn) {
  Conversation conversation = round_trip(kArguments);
  Json& turn = conversation.messages[1];
  turn["content"] = "I will look.";
  turn["tool_calls"].insert(turn["tool_calls"].begin(), call("b", "now", "{}"));
  conversation.messages.insert(conversation.messages.begin() + 2, answer("b", "NOON"));
  const std::string whole = render(conversation);
  EXPECT_THAT(whole, EndsWith(GetParam().ending));
  EXPECT_THAT(whole.substr(whole.find("MY-QUESTION")),
              testing::AllOf(HasSubstr("now"), HasSubstr("NOON"), HasSubstr("8001")));

  // This is how OpenAI's client gives back a message that has no calls.
  conversation.messages.push_back(
      {{"role", "assistant"}, {"content", "MY-ANSWER"}, {"tool_calls", nullptr}, {"reasoning_content", nullptr}});
  conversation.messages.push_back(Conversation::message("user", "MY-THANKS"));
  const std::string later = render(conversation);
  EXPECT_THAT(later, testing::ContainsRegex("8001.*SUNNY.*MY-ANSWER.*MY-THANKS"));
  EXPECT_THAT(later.substr(later.find("MY-QUESTION")), Not(HasSubstr("None")));
}

INSTANTIATE_TEST_SUITE_P(Families, PublishedTemplate, testing::ValuesIn(kFamilies));

/// The messages as a template with these marks sees them.
nlohmann::json seen_by(const std::string& marks, const Json& messages) {
  const ChatModel model("{# " + marks + " #}{{ messages | tojson }}");
  return nlohmann::json::parse(model.format.render({.messages = messages}).text);
}

TEST(History, ReachesATemplateOfAnotherFamilyAsItIs) {
  const Json messages = round_trip(kArguments).messages;
  EXPECT_EQ(seen_by("[TOOL_CALLS]", messages), nlohmann::json(messages));
}

TEST(History, HasArgumentsAsTextOnlyForATemplateThatTakesThem) {
  const Json messages = round_trip(kArguments).messages;
  const auto arguments = "/1/tool_calls/0/function/arguments"_json_pointer;
  EXPECT_EQ(seen_by("<tool_call> arguments is string", messages)[arguments], kArguments);
  EXPECT_EQ(seen_by("<tool_call>", messages)[arguments], nlohmann::json::parse(kArguments));
  EXPECT_EQ(seen_by("<tool_call>", messages)[1]["content"], "");
  EXPECT_THAT([] { seen_by("<tool_call>", round_trip("{oops").messages); },
              testing::ThrowsMessage<Error>(HasSubstr("'messages[1].tool_calls[0].function.arguments' is")));
}

TEST(History, PairsEachCallWithItsAnswerWhereAMessageHoldsOne) {
  Json messages = round_trip(kArguments).messages;
  messages[1]["tool_calls"].insert(messages[1]["tool_calls"].begin(), call("b", "now", ""));
  messages.push_back(answer("b", "NOON"));
  std::vector<std::string> order;
  for (const nlohmann::json& message : seen_by("<|channel|><|message|>", messages))
    order.push_back(message.contains("tool_calls") ? message["tool_calls"][0]["function"]["name"] : message["content"]);
  EXPECT_THAT(order, testing::ElementsAre("MY-QUESTION", "now", "NOON", "weather", "SUNNY"));
}

TEST(ChatFormat, ServesSeveralThreadsAtOnce) {
  const ChatModel model("{% for m in messages %}<s>{{ m.content | upper }}{% endfor %}", {"<s>"});
  std::vector<std::jthread> threads;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    threads.emplace_back([&model, letter] {
      const Conversation conversation{.messages = Json::array({Conversation::message("user", std::string(9, letter))})};
      std::vector<Token> tokens(10, letter - 'a' + 'A');
      tokens[0] = model.tokenizer.find("<s>");
      for (int i = 0; i < 100; i++) EXPECT_EQ(model.format.prompt(conversation), tokens);
    });
  }
}

}  // namespace
}  // namespace kgen
