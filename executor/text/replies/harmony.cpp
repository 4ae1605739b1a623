// Reads gpt-oss's replies, which are a series of messages, each with a header. The prompt has begun the first header:
//
//     <|channel|>analysis<|message|>I need the weather.<|end|>
//     <|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{"city": "Oslo"}
//
// The recipient may also come before the channel. The last message ends with a stop token, which has no text.
#include <algorithm>
#include <array>
#include <utility>

#include "executor/text/replies/calls.h"
#include "executor/text/replies/reader.h"

namespace kgen {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kRecipient = "to=";
constexpr std::string_view kBody = "<|message|>";
constexpr std::string_view kFunctions = "functions.";

/// The word of a header that follows `key`; empty if it has none.
std::string_view field_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = without_leading_space(header.substr(at + key.size()));
  return rest.substr(0, rest.find_first_of(" \t\r\n<"));
}

/// Whether a header that was cut short holds nothing but the usual marks and names.
bool says_nothing(std::string_view header) {
  constexpr std::array<std::string_view, 6> kParts = {kStart, "assistant", kChannel, "analysis", "commentary", "final"};
  header = without_leading_space(header);
  for (const std::string_view part : kParts) {
    if (part.starts_with(header)) return true;
    if (header.starts_with(part)) header.remove_prefix(part.size());
  }
  return false;
}

/// The reasoning or the content. Each of its messages starts on a new line.
class Channel {
 public:
  void add(std::string_view text, std::string& out) {
    if (text.empty()) return;
    if (std::exchange(needs_line_, false)) out += '\n';
    out += text;
    has_text_ = true;
  }
  void end_message() { needs_line_ = has_text_; }

 private:
  bool has_text_ = false;
  bool needs_line_ = false;
};

class HarmonyReader final : public ReplyReader {
 public:
  HarmonyReader(std::string_view prompt, bool has_tools) : has_tools_(has_tools) {
    // A template may choose the first channel, so that the model answers without reasoning.
    if (const size_t start = prompt.rfind(kStart); start != std::string_view::npos && prompt.ends_with(kBody))
      state_ = body_after(prompt.substr(start));
  }

  void read(MarkedText& text, ReplyPiece& piece) override {
    while (read_some(text, piece)) {
    }
  }

  void finish(ReplyPiece& piece) override { end_message(piece); }

 private:
  enum State : uint8_t { kBetween, kHeader, kReasoning, kContent, kCall };

  static State body_after(std::string_view header) {
    if (!field_of(header, kRecipient).empty()) return kCall;
    // Commentary with no recipient is meant for the user, as the final channel is.
    return field_of(header, kChannel) == "analysis" ? kReasoning : kContent;
  }

  /// Returns false when it needs more text.
  bool read_some(MarkedText& text, ReplyPiece& piece) {
    if (state_ == kBetween) return start_message(text, piece);
    const MarkedText::Run run =
        text.take_until({"<|end|>", "<|call|>", "<|return|>", state_ == kHeader ? kBody : std::string_view()});
    if (state_ == kHeader) header_ += run.text;
    if (state_ == kReasoning) reasoning_.add(run.text, piece.reasoning);
    if (state_ == kContent) content_.add(run.text, piece.content);
    if (state_ == kCall) arguments_ += run.text;
    if (run.mark.empty()) return false;
    if (run.mark == kBody) {
      state_ = body_after(header_);
    } else {
      end_message(piece);
    }
    return true;
  }

  bool start_message(MarkedText& text, ReplyPiece& piece) {
    const MarkedText::Marks openings = {kStart, kChannel, kRecipient, kBody};
    header_ += text.take_space();
    if (text.is_undecided(openings)) return false;
    const bool has_header =
        std::ranges::any_of(openings, [&](std::string_view mark) { return text.starts_with(mark); });
    state_ = has_header ? kHeader : kContent;
    if (!has_header) content_.add(header_, piece.content);
    return true;
  }

  void end_message(ReplyPiece& piece) {
    if (state_ == kHeader && !says_nothing(header_)) content_.add(header_, piece.content);
    if (state_ == kCall) end_call(piece);
    reasoning_.end_message();
    content_.end_message();
    header_.clear();
    arguments_.clear();
    state_ = kBetween;
  }

  void end_call(ReplyPiece& piece) {
    const std::string_view recipient = field_of(header_, kRecipient);
    std::optional<ToolCall> call;
    if (has_tools_ && recipient.starts_with(kFunctions))
      call = make_call(recipient.substr(kFunctions.size()), try_json(arguments_).value_or(Json()));
    if (call) {
      piece.calls.push_back(std::move(*call));
    } else {
      content_.add(header_ + std::string(kBody) + arguments_, piece.content);
    }
  }

  bool has_tools_;
  State state_ = kBetween;
  std::string header_;
  std::string arguments_;
  Channel reasoning_;
  Channel content_;
};

}  // namespace

std::unique_ptr<ReplyReader> harmony_reader(std::string_view prompt, bool has_tools) {
  return std::make_unique<HarmonyReader>(prompt, has_tools);
}

}  // namespace kgen
