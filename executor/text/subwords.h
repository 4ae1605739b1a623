// The schemes that turn plain text, which has no special tokens in it, into tokens and back.
#pragma once

#include <memory>

#include "executor/text/vocabulary.h"

namespace kgen {

/// How SentencePiece and Gemma 4 spell a space.
constexpr std::string_view kSpaceSign = "\xe2\x96\x81";

class Subwords {
 public:
  /// What the file needs and kgen lacks, as the rest of a sentence about the file. Empty if nothing.
  static std::string lack(const GgufFiles& files);
  /// The scheme that 'tokenizer.ggml.model' names, for a file that lacks nothing. Keeps views into both arguments.
  static std::unique_ptr<Subwords> of(const GgufFiles& files, const Vocabulary& vocabulary);
  virtual ~Subwords() = default;

  /// Adds the text's tokens. It may stop early once there are more than `most`. `first` is false after a special token.
  virtual void encode(std::string_view text, bool first, size_t most, std::vector<Token>& tokens) const = 0;
  /// The bytes that a normal token's spelling stands for.
  virtual std::string decode(std::string_view spelling) const = 0;

  bool adds_bos = false;    ///< Whether a sequence starts with BOS.
  bool adds_space = false;  ///< Whether a text gets a space in front.
};

}  // namespace kgen
