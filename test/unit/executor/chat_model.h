// A tokenizer and a chat format to test with, from a GGUF file that holds a vocabulary alone.
#pragma once

#include "executor/text/reply_parser.h"

namespace kgen {

class ChatModel {
 public:
  /// Its tokens are the 256 bytes, and then `controls`.
  explicit ChatModel(const std::string& source, const std::vector<std::string>& controls = {});

  std::unique_ptr<const GgufFiles> files;
  Tokenizer tokenizer;
  ChatFormat format;
};

/// Two tools: `now` has no parameters, and `weather` has one of each kind.
Json test_tools();

/// A whole reply, as {"reasoning": ..., "content": ..., "calls": [{NAME: ARGUMENTS}, ...]} without its empty parts.
nlohmann::json parse_reply(const ChatFormat& format, std::string_view prompt, const Json& tools,
                           const std::vector<std::string_view>& pieces);

}  // namespace kgen
