// Each reply is parsed whole, byte by byte, and cut in two at every place.
#include <gmock/gmock.h>

#include "test/unit/executor/chat_model.h"

namespace kgen {
namespace {

// A format is chosen by the marks that a template spells, so these need no more than those.
constexpr const char* kHermes = R"(<think></think><tool_call>{"name": , "arguments": }</tool_call>)";
constexpr const char* kParameters = "<think></think><tool_call><function=><parameter=></tool_call>";
constexpr const char* kLlama = R"(ipython {"name": , "parameters": })";
constexpr const char* kGemma = "<|channel>thought<channel|><|tool_call>call:<tool_call|>";
constexpr const char* kHarmony = "<|start|>assistant<|channel|>final<|message|>";

class Replies {
 public:
  explicit Replies(const std::string& source) : model_(source) {}

  void expect(std::string_view text, std::string_view parts) const { expect_parts(text, nlohmann::json::parse(parts)); }
  void expect_content(std::string_view text) const { expect_parts(text, {{"content", text}}); }
  nlohmann::json byte_by_byte(std::string_view text) const {
    std::vector<std::string_view> bytes;
    for (size_t at = 0; at < text.size(); at++) bytes.push_back(text.substr(at, 1));
    return parse_reply(model_.format, prompt, tools, bytes);
  }

  std::string prompt;
  Json tools = test_tools();

 private:
  void expect_parts(std::string_view text, const nlohmann::json& parts) const {
    ASSERT_EQ(byte_by_byte(text), parts) << text;
    for (size_t at = 0; at <= text.size(); at++)
      ASSERT_EQ(parse_reply(model_.format, prompt, tools, {text.substr(0, at), text.substr(at)}), parts)
          << text << "\ncut at " << at;
  }

  ChatModel model_;
};

std::string repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; i++) all += text;
  return all;
}

TEST(Reasoning, IsPartedFromTheAnswerWithOrWithoutTools) {
  for (const char* source : {kHermes, "a template that has only </think>"}) {
    Replies replies(source);
    for (const Json& tools : {test_tools(), Json()}) {
      replies.tools = tools;
      replies.expect("\n<think>\nIs 1 < 2?\n\nÉh.\n</think>\n\nYes.\n",
                     R"({"reasoning": "Is 1 < 2?\n\nÉh.", "content": "Yes.\n"})");
      replies.expect("<think>\n\n</think>\n\n", "{}");
      replies.expect("<think>cut short </thi", R"({"reasoning": "cut short </thi"})");
      replies.expect_content("  A <think> tag in an answer </think> stays. <");
      replies.expect_content(" \n");
    }
  }
}

TEST(Reasoning, MayBeOpenedOrClosedByThePrompt) {
  Replies replies(kParameters);
  replies.prompt = "assistant\n<think>\n";
  replies.expect("Hm.\n</think>\n\nYes.", R"({"reasoning": "Hm.", "content": "Yes."})");
  replies.expect("<think>Hm.</think>Yes.", R"({"reasoning": "Hm.", "content": "Yes."})");
  replies.prompt = "assistant\n<think>\n\n</think>\n\n";
  replies.expect_content("Yes.");
}

TEST(Reasoning, IsContentForATemplateWithoutIt) { Replies("plain").expect_content("<think>a</think>b"); }

TEST(HermesCalls, FollowReasoningAndContent) {
  const Replies replies(kHermes);
  replies.expect(
      "<think>\nPerhaps <tool_call>{\"name\": \"now\"}</tool_call>\n</think>\n\nI will look.\n"
      "<tool_call>\n{\"name\": \"weather\", \"arguments\": {\"city\": \"Zürich\"}}\n</tool_call>\n"
      "<tool_call>\n{\"name\": \"now\"}\n</tool_call>\n",
      R"({"reasoning": "Perhaps <tool_call>{\"name\": \"now\"}</tool_call>", "content": "I will look.",
          "calls": [{"weather": {"city": "Zürich"}}, {"now": {}}]})");
  replies.expect(R"(<tool_call>{"arguments": {"city": "\"</tool_call>\\"}, "name": "weather"}</tool_call> Done.)",
                 R"({"content": "Done.", "calls": [{"weather": {"city": "\"</tool_call>\\"}}]})");
  replies.expect(R"(<tool_call>{"name": "weather", "arguments": "{\"days\": 2}"}</tool_call>)",
                 R"({"calls": [{"weather": {"days": 2}}]})");
}

TEST(HermesCalls, AreContentWhenMalformed) {
  const Replies replies(kHermes);
  replies.expect_content("Write <tool_call> and then </tool_call>. <tool_call> ");
  replies.expect_content("So:\n<tool_call>\n{\"name\": \"now\", \"argu");
  replies.expect_content(
      R"(<tool_call>{"name": 5}</tool_call> <tool_call>{"name": "f", "arguments": [1]}</tool_call>)");
  replies.expect("<tool_call>{\"name\": \"now}\n</tool_call>\n<tool_call>{\"name\": \"now\"}</tool_call>",
                 R"({"content": "<tool_call>{\"name\": \"now}\n</tool_call>", "calls": [{"now": {}}]})");
  replies.expect(R"(<tool_call>{ <tool_call>{"name": "now"}</tool_call>)",
                 R"({"content": "<tool_call>{", "calls": [{"now": {}}]})");
}

TEST(HermesCalls, AreNotLookedForWithoutTools) {
  Replies replies(kHermes);
  replies.tools = Json::array();
  replies.expect_content(R"(<tool_call>{"name": "now"}</tool_call>)");
}

std::string weather_call(const std::vector<std::pair<std::string, std::string>>& parameters) {
  std::string text = "<tool_call>\n<function=weather>\n";
  for (const auto& [key, value] : parameters) text += strf("<parameter={}>\n{}\n</parameter>\n", key, value);
  return text + "</function>\n</tool_call>";
}

TEST(ParameterCalls, TakeTheirTypesFromTheSchema) {
  const Replies replies(kParameters);
  replies.expect(weather_call({{"city", "42"}, {"days", "42"}, {"brief", "True"}, {"hours", "[1, 2.5]"}}),
                 R"({"calls": [{"weather": {"city": "42", "days": 42, "brief": true, "hours": [1, 2.5]}}]})");
  replies.expect(weather_call({{"zip", "8001"}, {"grade", "2"}, {"days", "some"}, {"other", R"({"a": 1})"}}),
                 R"({"calls": [{"weather": {"zip": "8001", "grade": "2", "days": "some", "other": {"a": 1}}}]})");
  replies.expect(weather_call({{"zip", "None"}, {"city", "None"}}),
                 R"({"calls": [{"weather": {"zip": null, "city": "None"}}]})");
}

TEST(ParameterCalls, KeepAStringAsItIs) {
  const Replies replies(kParameters);
  replies.expect("Look.\n\n" + weather_call({{"city", "  \"a\n</tool_call> </parameter> b\n"}, {"zip", ""}}) +
                     "\n<tool_call><function=now></function></tool_call>",
                 R"({"content": "Look.", "calls": [
                       {"weather": {"city": "  \"a\n</tool_call> </parameter> b\n", "zip": ""}}, {"now": {}}]})");
}

TEST(ParameterCalls, AreContentWhenMalformed) {
  const Replies replies(kParameters);
  replies.expect_content("<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</function>\n</tool_call>");
  replies.expect_content("<tool_call><function=now>stray</function></tool_call>");
  replies.expect_content("<tool_call><function=></function></tool_call>");
}

TEST(LlamaCalls, AreBareOrFollowThePythonTag) {
  const Replies replies(kLlama);
  const std::string call = R"({"name": "weather", "parameters": {"city": "}{\""}})";
  const std::string parsed = R"({"weather": {"city": "}{\""}})";
  replies.expect(call, R"({"calls": [)" + parsed + "]}");
  replies.expect("Wait. <|python_tag|>" + call, R"({"content": "Wait.", "calls": [)" + parsed + "]}");
  replies.expect("\n" + call + R"(; {"type": "function", "name": "now", "parameters": {}})",
                 R"({"calls": [)" + parsed + R"(, {"now": {}}]})");
}

TEST(LlamaCalls, AreToldFromAnswersInJson) {
  const Replies replies(kLlama);
  replies.expect_content(R"({"name": "Ada", "parameters": {}} is a person.)");
  replies.expect_content(R"({"name": "weather", "parameters": {}, "note": "a schema"})");
  replies.expect_content(R"(Send {"name": "now", "parameters": {}} to ask.)");
  replies.expect_content(R"({"name": "now", "parameters": {)");
  replies.expect_content("<|python_tag|>print(1)");
}

TEST(GemmaReplies, HaveAThoughtChannelAndTheirOwnValues) {
  const Replies replies(kGemma);
  replies.expect(R"(<|channel>thought
Hm.
<channel|><|tool_call>call:weather{brief:true,city:<|"|>a,"b":<tool_call|>\<|"|>,days:-2,)"
                 R"(hours:[1.5e1, 2],style:{<|"|>a b<|"|>:[],c:None}}<tool_call|><|tool_call>call:now{}<tool_call|>)",
                 R"({"reasoning": "Hm.", "calls": [{"weather": {"brief": true, "city": "a,\"b\":<tool_call|>\\",
                     "days": -2, "hours": [15, 2], "style": {"a b": [], "c": null}}}, {"now": {}}]})");
  replies.expect("One.<|channel>thought\nMore?<channel|> Two.", R"({"reasoning": "More?", "content": "One. Two."})");
  replies.expect_content("<|tool_call>call:weather{city:Oslo}<tool_call|>");
  replies.expect_content(R"(<|tool_call>call:weather{city:<|"|>Oslo}<tool_call|>)");
  replies.expect_content("<|tool_call>call:now<tool_call|>");
}

TEST(HarmonyReplies, AreSortedByChannel) {
  Replies replies(kHarmony);
  replies.expect(
      "<|channel|>analysis<|message|>One.<|end|><|start|>assistant<|channel|>analysis<|message|>Two.<|end|>"
      "<|start|>assistant<|channel|>final<|message|>Hi, to=you.\n",
      R"({"reasoning": "One.\nTwo.", "content": "Hi, to=you.\n"})");
  replies.expect("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>fi", R"({"reasoning": "Hm."})");
  replies.expect_content(" No header at all.");
  replies.expect_content("<|channel|>final Hello");
  replies.prompt = "<|start|>assistant<|channel|>analysis<|message|>";
  replies.expect("Hm.<|end|>", R"({"reasoning": "Hm."})");
}

TEST(HarmonyReplies, NameTheirRecipientInEitherPlace) {
  const Replies replies(kHarmony);
  replies.expect(R"( to=functions.weather<|channel|>commentary json<|message|>{"days": 2})",
                 R"({"calls": [{"weather": {"days": 2}}]})");
  replies.expect(
      "<|channel|>commentary<|message|>I will look.<|end|><|start|>assistant"
      R"(<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"days": 2}<|call|>)",
      R"({"content": "I will look.", "calls": [{"weather": {"days": 2}}]})");
  replies.expect_content(R"(<|channel|>commentary to=functions.weather<|message|>{"days": )");
  replies.expect_content(R"(<|channel|>analysis to=browser.search<|message|>{})");
}

TEST(ReplyParser, GivesTextAndCallsAsSoonAsTheyAreKnown) {
  const ChatModel model(kHermes);
  ReplyParser parser(model.format, "", test_tools());
  EXPECT_EQ(parser.add("<think>a b <").reasoning, "a b");
  EXPECT_EQ(parser.add("/think>c <tool_call> d").content, "c <tool_call> d");
  EXPECT_EQ(parser.add(R"(<tool_call>{"name": "now"}</tool_call>)").calls.size(), 1);
  EXPECT_EQ(parser.finish().calls.size(), 0);
}

// Work that grew with the square of these lengths would not end, and recursion would overflow the stack.
TEST(ReplyParser, TakesLongAndDeepReplies) {
  constexpr int kMany = 100'000;
  const std::string deep = repeated("[", kMany) + repeated("]", kMany);
  const std::vector<std::pair<const char*, std::string>> cases = {
      {kHermes, R"(<tool_call>{"name": "now", "arguments": {"a": )" + deep + "}}</tool_call>"},
      {kHermes, repeated(" ", kMany) + repeated("<tool_call>{", kMany / 10)},
      {kLlama, repeated(R"({"a":)", kMany / 10) + "1" + repeated("}", kMany / 10)},
      {kGemma, "<|tool_call>call:now{a:" + deep + "}<tool_call|>"},
      {kParameters, "<tool_call><function=now><parameter=a>" + repeated("</parameter> ", kMany / 10) + "</tool_call>"},
      {kHarmony, "<|channel|>commentary to=functions.now<|message|>" + deep}};
  for (const auto& [source, text] : cases)
    EXPECT_TRUE(Replies(source).byte_by_byte(text) == nlohmann::json({{"content", text}})) << text.substr(0, 60);
}

TEST(ReplyParser, KnowsWhichTemplatesItReadsCallsOf) {
  for (const char* source : {kHermes, kParameters, kLlama, kGemma, kHarmony})
    EXPECT_TRUE(ReplyParser::reads_calls(ChatModel(source).format)) << source;
  for (const char* source : {"<think>", "[TOOL_CALLS]", "<tool_call><arg_key>"})
    EXPECT_FALSE(ReplyParser::reads_calls(ChatModel(source).format)) << source;
}

TEST(ReplyParser, NamesTheControlTokensThatItsTextNeeds) {
  const ChatModel model(kGemma, {"<|channel>", "<channel|>", "<|tool_call>", "<|\"|>", "<|turn>"});
  const auto shown = [&](const Json& tools) {
    Detokenizer words(model.tokenizer, true, ReplyParser(model.format, "", tools).marks());
    std::string text;
    for (const Token token : model.tokenizer.encode("<|turn><|channel>a<channel|><|tool_call><|\"|>", {}))
      text += words.add(token);
    return text;
  };
  EXPECT_EQ(shown(test_tools()), "<|channel>a<channel|><|tool_call><|\"|>");
  EXPECT_EQ(shown(Json()), "<|channel>a<channel|>");
}

TEST(StopTokens, EndEachFamilysCalls) {
  const ChatModel model("any", {"<|im_end|>", "<|eom_id|>", "<|eot_id|>", "<|tool_response>", "<|call|>", "<|return|>",
                                "<|end|>", "</tool_call>", "<tool_call|>"});
  std::vector<std::string> stops;
  for (const Token token : model.tokenizer.stop_tokens()) stops.push_back(model.tokenizer.spelling(token));
  EXPECT_THAT(stops, testing::UnorderedElementsAre("<|im_end|>", "<|eom_id|>", "<|eot_id|>", "<|tool_response>",
                                                   "<|call|>", "<|return|>"));
}

}  // namespace
}  // namespace kgen
