// The two shapes of a reply: one text with tags in it, or harmony's series of messages.
#pragma once

#include "executor/text/replies/marked_text.h"
#include "executor/text/replies/tools.h"
#include "executor/text/reply_parser.h"

namespace kgen {

class ReplyReader {
 public:
  virtual ~ReplyReader() = default;

  /// Takes all of `text` whose meaning is known.
  virtual void read(MarkedText& text, ReplyPiece& piece) = 0;
  /// Gives what it holds, once all of the text has been read.
  virtual void finish(ReplyPiece& piece) = 0;
};

std::unique_ptr<ReplyReader> tagged_reader(const ReplyFormat& format, std::string_view prompt, Tools tools);
std::unique_ptr<ReplyReader> harmony_reader(std::string_view prompt, bool has_tools);

}  // namespace kgen
