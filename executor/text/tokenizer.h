// Text to token ids and back, by the vocabulary of a GGUF file: byte-level BPE or SentencePiece.
#pragma once

#include <unordered_map>

#include "executor/pages.h"
#include "executor/text/splitter.h"

namespace kgen {

constexpr size_t kMaxTextBytes = size_t{256} << 20;

class Tokenizer {
 public:
  /// Keeps views into `files`.
  explicit Tokenizer(const GgufFiles& files);
  /// Whether the file has a tokenizer of a kind that kgen knows.
  static bool is_usable(const GgufFiles& files);

  enum class Specials : uint8_t {
    kText,  ///< Control tokens are ordinary text.
    kParsed,
    kMarked,  ///< Parsed, but for those that `as_text` has been over.
  };
  /// With `first`, the text starts a sequence, and gets BOS if the model wants one and it has none.
  std::vector<Token> encode(std::string_view text, bool first, Specials specials = Specials::kParsed) const;
  /// Marks the control tokens in a user's text, so that they stay text within a chat template.
  std::string as_text(std::string_view text) const;

  /// The bytes that a token stands for; none for a control token.
  std::string piece(Token token) const;
  /// As the vocabulary spells it; empty for -1.
  std::string spelling(Token token) const { return token < 0 ? "" : std::string(spellings_[token]); }

  Token bos() const { return bos_; }
  Token eos() const { return eos_; }
  bool adds_bos() const { return adds_bos_; }
  /// Whether a text's first word gets a space in front, which a reply's first word then has too.
  bool adds_space() const { return adds_space_; }
  const std::vector<Token>& stop_tokens() const { return stop_tokens_; }

 private:
  /// As 'tokenizer.ggml.token_type' numbers them.
  enum Kind : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  Token find(std::string_view spelling) const;
  void find_specials(const GgufFiles& files);
  /// The longest special token that starts the text, or -1.
  Token special_at(std::string_view text, bool controls) const;
  void encode_bytes(std::string_view text, std::vector<Token>& tokens) const;
  void encode_pieces(std::string_view text, bool spaced, std::vector<Token>& tokens) const;

  std::vector<std::string_view> spellings_;
  std::vector<int64_t> kinds_;
  std::vector<double> scores_;
  std::unordered_map<std::string_view, Token> ids_;
  std::unordered_map<std::string_view, int> merges_;  ///< "left right" to its rank.
  std::unique_ptr<Splitter> splitter_;                ///< Null for SentencePiece.
  std::unordered_map<std::string_view, Token> specials_;
  std::array<std::vector<size_t>, 256> special_sizes_;  ///< By first byte, longest first.
  Token bos_, eos_, unknown_;
  bool adds_bos_, adds_space_;
  std::vector<Token> stop_tokens_;
};

}  // namespace kgen
