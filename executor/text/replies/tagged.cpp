// Reads a reply that is one text, with tags around its reasoning and its calls:
//
//     <think>I need the weather.</think> Let me look. <tool_call>{"name": "weather", "arguments": {}}</tool_call>
//
// The white space next to those tags is layout, and is dropped. All other text is kept as it is.
#include <utility>

#include "executor/text/replies/calls.h"
#include "executor/text/replies/reader.h"

namespace kgen {
namespace {

/// Enough of a syntax to find where a call starts and ends.
struct CallMarks {
  std::string_view start;
  std::string_view lead;  ///< What a call has next. Without it, the start is only a mention.
  std::string_view end;   ///< Empty for a JSON object that needs no tags, and ends with its last brace.
  /// No mark counts between these two.
  std::string_view string_start;
  std::string_view string_end;
  CallReader read = nullptr;

  bool is_bare() const { return read != nullptr && end.empty(); }
  bool is_json() const { return lead == "{"; }
};

CallMarks marks_of(CallSyntax syntax) {
  switch (syntax) {
    case CallSyntax::kHermes:
      return {.start = "<tool_call>",
              .lead = "{",
              .end = "</tool_call>",
              .string_start = "\"",
              .string_end = "\"",
              .read = read_hermes_call};
    case CallSyntax::kParameters:
      return {.start = "<tool_call>",
              .lead = "<function=",
              .end = "</tool_call>",
              .string_start = "<parameter=",
              .string_end = "</parameter>",
              .read = read_parameters_call};
    case CallSyntax::kLlama:
      return {
          .start = "<|python_tag|>", .lead = "{", .string_start = "\"", .string_end = "\"", .read = read_llama_call};
    case CallSyntax::kGemma:
      return {.start = "<|tool_call>",
              .lead = "call:",
              .end = "<tool_call|>",
              .string_start = kGemmaQuote,
              .string_end = kGemmaQuote,
              .read = read_gemma_call};
    default: return {};
  }
}

/// The reasoning or the content. It holds white space back until it is known whether text or a tag follows.
class Prose {
 public:
  void add(std::string_view text, std::string& out) {
    if (follows_tag_ && is_empty_) text = without_leading_space(text);
    const std::string_view words = without_trailing_space(text);
    if (!words.empty()) {
      out += std::exchange(space_, {});
      out += words;
      is_empty_ = false;
      follows_tag_ = false;
    }
    space_ += text.substr(words.size());
  }

  void note_tag() {
    space_.clear();
    follows_tag_ = true;
  }

  void finish(std::string& out) {
    if (!follows_tag_) out += std::exchange(space_, {});
  }

 private:
  std::string space_;
  bool is_empty_ = true;
  bool follows_tag_ = false;
};

class TaggedReader final : public ReplyReader {
 public:
  TaggedReader(const ReplyFormat& format, std::string_view prompt, Tools tools)
      : reasoning_start_(format.reasoning_start),
        reasoning_end_(format.reasoning_end),
        reasons_anywhere_(format.reasons_anywhere),
        marks_(marks_of(tools.empty() ? CallSyntax::kUnknown : format.calls)),
        tools_(std::move(tools)),
        prompt_opens_reasoning_(!reasoning_start_.empty() &&
                                without_trailing_space(prompt).ends_with(reasoning_start_)) {}

  void read(MarkedText& text, ReplyPiece& piece) override {
    while ((this->*state_)(text, piece)) {
    }
  }

  void finish(ReplyPiece& piece) override {
    content_.add(std::exchange(call_, {}), piece.content);
    content_.finish(piece.content);
  }

 private:
  /// A state reads what it can. It returns false when it needs more text.
  using State = bool (TaggedReader::*)(MarkedText&, ReplyPiece&);

  bool enter(State state) {
    state_ = state;
    return true;
  }

  bool at_start(MarkedText& text, ReplyPiece& piece) {
    content_.add(text.take_space(), piece.content);
    if (text.is_undecided({reasoning_start_})) return false;
    // A model may repeat the tag that its prompt ends with.
    if (text.take(reasoning_start_) || prompt_opens_reasoning_) return start_reasoning();
    return enter(&TaggedReader::before_content);
  }

  bool start_reasoning() {
    reasoning_.note_tag();
    content_.note_tag();
    return enter(&TaggedReader::in_reasoning);
  }

  bool in_reasoning(MarkedText& text, ReplyPiece& piece) {
    const MarkedText::Run run = text.take_until({reasoning_end_});
    reasoning_.add(run.text, piece.reasoning);
    return !run.mark.empty() && enter(&TaggedReader::before_content);
  }

  /// A call with no tag can only open the content, or follow another.
  bool before_content(MarkedText& text, ReplyPiece& piece) {
    if (!marks_.is_bare()) return enter(&TaggedReader::in_content);
    content_.add(text.take_space(), piece.content);
    if (text.is_undecided({})) return false;
    if (has_called_ && text.take(";")) return start_call(";");
    return text.starts_with(marks_.lead) ? start_call("") : enter(&TaggedReader::in_content);
  }

  bool in_content(MarkedText& text, ReplyPiece& piece) {
    const MarkedText::Run run =
        text.take_until({marks_.start, reasons_anywhere_ ? reasoning_start_ : std::string_view()});
    content_.add(run.text, piece.content);
    if (run.mark.empty()) return false;
    return run.mark == marks_.start ? start_call(run.mark) : start_reasoning();
  }

  bool start_call(std::string_view mark) {
    // GCC 12 gives a false warning for a plain assignment here.
    call_.clear();
    call_ += mark;
    return enter(&TaggedReader::before_call);
  }

  bool before_call(MarkedText& text, ReplyPiece& piece) {
    call_ += text.take_space();
    if (text.is_undecided({marks_.lead})) return false;
    if (!text.starts_with(marks_.lead)) return give_up_call(piece);
    body_start_ = call_.size();
    open_braces_ = 0;
    return enter(&TaggedReader::in_call);
  }

  bool in_call(MarkedText& text, ReplyPiece& piece) {
    const MarkedText::Run run = marks_.is_bare() ? text.take_until({marks_.start, marks_.string_start, "{", "}"})
                                                 : text.take_until({marks_.start, marks_.string_start, marks_.end});
    call_ += run.text;
    if (run.mark.empty()) return false;
    if (run.mark == marks_.start) return give_up_call(piece) && start_call(run.mark);
    call_ += run.mark;
    if (run.mark == marks_.string_start) return enter(&TaggedReader::in_string);
    if (run.mark == "{") open_braces_++;
    if (run.mark == "}") open_braces_--;
    return open_braces_ > 0 || end_call(piece);
  }

  bool in_string(MarkedText& text, ReplyPiece& /*piece*/) {
    // No string of JSON spans lines. Ending it there keeps a lost quote from spoiling the calls that follow.
    const MarkedText::Run run = marks_.is_json() ? text.take_until({marks_.string_end, "\n", R"(\\)", R"(\")"})
                                                 : text.take_until({marks_.string_end});
    call_ += run.text;
    call_ += run.mark;
    if (run.mark.empty()) return false;
    return run.mark.starts_with('\\') || enter(&TaggedReader::in_call);
  }

  bool end_call(ReplyPiece& piece) {
    std::string_view body = std::string_view(call_).substr(body_start_);
    body.remove_suffix(marks_.end.size());
    std::optional<ToolCall> call = marks_.read(body, tools_);
    if (!call) return give_up_call(piece);
    piece.calls.push_back(std::move(*call));
    call_.clear();
    content_.note_tag();
    has_called_ = true;
    return enter(&TaggedReader::before_content);
  }

  bool give_up_call(ReplyPiece& piece) {
    content_.add(std::exchange(call_, {}), piece.content);
    return enter(&TaggedReader::in_content);
  }

  std::string_view reasoning_start_;
  std::string_view reasoning_end_;
  bool reasons_anywhere_;
  CallMarks marks_;
  Tools tools_;
  bool prompt_opens_reasoning_;

  State state_ = &TaggedReader::at_start;
  Prose reasoning_;
  Prose content_;
  std::string call_;       ///< All the text of the call that is being read, with its tags.
  size_t body_start_ = 0;  ///< In `call_`.
  int64_t open_braces_ = 0;
  bool has_called_ = false;
};

}  // namespace

std::unique_ptr<ReplyReader> tagged_reader(const ReplyFormat& format, std::string_view prompt, Tools tools) {
  return std::make_unique<TaggedReader>(format, prompt, std::move(tools));
}

}  // namespace kgen
