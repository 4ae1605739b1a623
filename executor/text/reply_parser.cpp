#include "executor/text/reply_parser.h"

#include "executor/text/replies/reader.h"

namespace kgen {

struct ReplyParser::State {
  std::vector<Token> marks;
  MarkedText text;
  std::unique_ptr<ReplyReader> reader;
};

ReplyParser::ReplyParser(const ChatFormat& format, std::string_view prompt, const Json& tools)
    : state_(std::make_unique<State>()) {
  const ReplyFormat& replies = format.replies();
  Tools known(tools);
  state_->marks = replies.reasoning_tokens;
  if (!known.empty()) std::ranges::copy(replies.call_tokens, std::back_inserter(state_->marks));
  state_->reader = replies.calls == CallSyntax::kHarmony ? harmony_reader(prompt, !known.empty())
                                                         : tagged_reader(replies, prompt, std::move(known));
}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

bool ReplyParser::reads_calls(const ChatFormat& format) { return format.replies().calls != CallSyntax::kUnknown; }

const std::vector<Token>& ReplyParser::marks() const { return state_->marks; }

ReplyPiece ReplyParser::add(std::string_view text) {
  ReplyPiece piece;
  state_->text.append(text);
  state_->reader->read(state_->text, piece);
  return piece;
}

ReplyPiece ReplyParser::finish() {
  ReplyPiece piece;
  state_->text.close();
  state_->reader->read(state_->text, piece);
  state_->reader->finish(piece);
  return piece;
}

}  // namespace kgen
