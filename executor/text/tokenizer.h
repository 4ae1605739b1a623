// Between text and tokens. This finds the special tokens and frames a sequence; Subwords does the text between.
#pragma once

#include <array>

#include "executor/text/subwords.h"

namespace kgen {

constexpr size_t kMaxTextBytes = size_t{256} << 20;

/// Any number of threads may use one at once.
class Tokenizer {
 public:
  /// Keeps views into `files`.
  explicit Tokenizer(const GgufFiles& files);
  /// Whether the file has a tokenizer of a kind that kgen knows.
  static bool is_usable(const GgufFiles& files) { return Subwords::lack(files).empty(); }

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

  /// The bytes that a token stands for; none for a control token, unless it marks a channel of harmony.
  std::string piece(Token token) const;
  /// As the vocabulary spells it; empty for -1.
  std::string spelling(Token token) const { return token < 0 ? "" : std::string(vocabulary_->spelling(token)); }
  /// The token of that spelling, or -1.
  Token find(std::string_view spelling) const { return vocabulary_->find(spelling); }

  Token bos() const { return vocabulary_->bos(); }
  Token eos() const { return vocabulary_->eos(); }
  bool adds_bos() const { return subwords_->adds_bos && bos() >= 0; }
  /// Whether a text's first word gets a space in front, which a reply's first word then has too.
  bool adds_space() const { return subwords_->adds_space; }
  const std::vector<Token>& stop_tokens() const { return vocabulary_->stop_tokens(); }
  /// Those that the file says must never be generated.
  const std::vector<Token>& suppressed_tokens() const { return vocabulary_->suppressed_tokens(); }
  bool is_harmony() const { return vocabulary_->is_harmony(); }

 private:
  void find_specials();
  /// The longest special token that starts at byte `at`, or -1.
  Token special_at(std::string_view text, size_t at, const Encoding& how) const;
  bool strips_after(Token special) const;
  /// No encoding of a text without special tokens is shorter than this.
  double fewest_tokens(std::string_view text) const;
  /// Adds the tokens of such a text. False if that would make more than `most`.
  bool encode_plain(std::string_view text, size_t most, std::vector<Token>& tokens) const;

  std::unique_ptr<const Vocabulary> vocabulary_;  ///< It stays in place for `subwords_` when the tokenizer moves.
  std::unique_ptr<const Subwords> subwords_;
  std::unordered_map<std::string_view, Token> specials_;
  std::array<std::vector<size_t>, 256> special_sizes_;  ///< By first byte, longest first.
  bool adds_eos_;
  bool like_phi3_;
};

}  // namespace kgen
