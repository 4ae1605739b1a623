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

  struct Encoding {
    /// The text is a whole sequence. It gets BOS and EOS where the model wants them and it has none.
    bool framed = true;
    /// Without this, control tokens are ordinary text.
    bool parses_controls = true;
    /// Empty, or one for each byte. A control token with a typed byte is ordinary text.
    std::vector<bool> typed;
  };
  std::vector<Token> encode(std::string_view text, const Encoding& how) const { return *encode(text, how, SIZE_MAX); }
  /// Gives up as soon as it is clear that there are more than `most` tokens.
  std::optional<std::vector<Token>> encode(std::string_view text, const Encoding& how, size_t most) const;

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
  /// Those that the file says must never be generated.
  const std::vector<Token>& suppressed_tokens() const { return suppressed_tokens_; }

 private:
  /// As 'tokenizer.ggml.token_type' numbers them.
  enum Kind : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  Token find(std::string_view spelling) const;
  void find_specials(const GgufFiles& files);
  void find_stop_tokens(const GgufFiles& files);
  /// The longest special token that starts at byte `at`, or -1.
  Token special_at(std::string_view text, size_t at, const Encoding& how) const;
  bool strips_after(Token special) const;
  /// No encoding of a text without special tokens is shorter than this.
  double fewest_tokens(std::string_view text) const;
  /// Adds the tokens of such a text. False if that would make more than `most`.
  bool encode_plain(std::string_view text, size_t most, std::vector<Token>& tokens) const;
  void encode_word(std::string_view word, std::vector<Token>& tokens) const;
  void encode_pieces(std::string_view text, std::vector<Token>& tokens) const;

  std::vector<std::string_view> spellings_;
  std::vector<int64_t> kinds_;
  std::vector<double> scores_;
  std::unordered_map<std::string_view, Token> ids_;
  std::unordered_map<std::string_view, int> merges_;  ///< "left right" to its rank.
  std::unique_ptr<Splitter> splitter_;                ///< Null for SentencePiece.
  std::unordered_map<std::string_view, Token> specials_;
  std::array<std::vector<size_t>, 256> special_sizes_;  ///< By first byte, longest first.
  Token bos_, eos_, unknown_;
  bool adds_bos_, adds_eos_, adds_space_;
  bool like_phi3_;
  std::vector<Token> stop_tokens_, suppressed_tokens_;
};

}  // namespace kgen
