#include "executor/text/tokenizer.h"

#include <algorithm>
#include <charconv>

namespace kgen {

Tokenizer::Tokenizer(const GgufFiles& files) {
  if (const std::string lack = Subwords::lack(files); !lack.empty())
    refuse("{} {}. Give token ids, with --prompt-ids", files.name(), lack);
  vocabulary_ = std::make_unique<Vocabulary>(files);
  subwords_ = Subwords::of(files, *vocabulary_);
  adds_eos_ = files.integer("tokenizer.ggml.add_eos_token", 0, 1, 0) == 1 && eos() >= 0;
  const std::string name = lower_case(files.text("general.name", ""));
  like_phi3_ = name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
  find_specials();
}

void Tokenizer::find_specials() {
  for (Token token = 0; token < vocabulary_->size(); token++) {
    const std::string_view text = vocabulary_->spelling(token);
    const Vocabulary::Kind kind = vocabulary_->kind(token);
    if (text.empty() || kind < Vocabulary::kUnknown || kind > Vocabulary::kUserDefined) continue;
    specials_[text] = token;
    std::vector<size_t>& sizes = special_sizes_[static_cast<uint8_t>(text[0])];
    if (std::ranges::count(sizes, text.size()) == 0)
      sizes.insert(std::ranges::lower_bound(sizes, text.size(), std::greater()), text.size());
  }
}

Token Tokenizer::special_at(std::string_view text, size_t at, const Encoding& how) const {
  for (const size_t size : special_sizes_[static_cast<uint8_t>(text[at])]) {
    const auto found = specials_.find(text.substr(at, size));
    if (found == specials_.end()) continue;
    bool typed = false;
    for (size_t i = at; i < std::min(at + size, how.typed.size()); i++) typed |= how.typed[i];
    if (vocabulary_->kind(found->second) == Vocabulary::kUserDefined || (how.parses_controls && !typed))
      return found->second;
  }
  return -1;
}

/// Phi-3's tokenizer drops the white space after its turn markers. Its files do not say so, and llama.cpp goes by
/// their name.
bool Tokenizer::strips_after(Token special) const {
  const std::string_view text = vocabulary_->spelling(special);
  return like_phi3_ && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
}

/// Each byte takes at least its share of the longest token that holds it.
double Tokenizer::fewest_tokens(std::string_view text) const {
  std::array<size_t, 256> longest{};
  for (Token token = 0; token < vocabulary_->size(); token++) {
    const std::string bytes = piece(token);
    for (const uint8_t byte : bytes) longest[byte] = std::max(longest[byte], bytes.size());
  }
  // Where the vocabulary has a sign for a space, that sign may also be typed.
  if (subwords_->decode(kSpaceSign) == " ")
    for (const uint8_t byte : kSpaceSign) longest[byte] = std::max(longest[byte], longest[' '] * kSpaceSign.size());
  double total = 0;
  for (const uint8_t byte : text) total += longest[byte] == 0 ? 0 : 1 / static_cast<double>(longest[byte]);
  return total;
}

bool Tokenizer::encode_plain(std::string_view text, size_t most, std::vector<Token>& tokens) const {
  // The bound takes a pass over the vocabulary, which is worth it only for a text that would take longer to merge.
  constexpr size_t kLongText = 256 << 10;
  if (text.size() > std::max(most, kLongText) && fewest_tokens(text) > static_cast<double>(most) + 1) return false;
  if (!text.empty()) subwords_->encode(text, tokens.empty(), most, tokens);
  return tokens.size() <= most;
}

std::optional<std::vector<Token>> Tokenizer::encode(std::string_view text, const Encoding& how, size_t most) const {
  if (text.size() > kMaxTextBytes)
    refuse("the text has {} bytes, past the limit of {} MiB. Split it", text.size(), kMaxTextBytes >> 20);
  std::vector<Token> tokens;
  size_t plain = 0;  // Where the text since the last special token starts.
  for (size_t at = 0; at < text.size();) {
    const Token special = special_at(text, at, how);
    if (special < 0) {
      at++;
      continue;
    }
    if (!encode_plain(text.substr(plain, at - plain), most, tokens)) return std::nullopt;
    tokens.push_back(special);
    at += vocabulary_->spelling(special).size();
    if (strips_after(special)) at = std::min(text.find_first_not_of(" \t\n\v\f\r", at), text.size());
    plain = at;
  }
  if (!encode_plain(text.substr(plain), most, tokens)) return std::nullopt;
  if (how.framed && adds_bos() && (tokens.empty() || tokens[0] != bos())) tokens.insert(tokens.begin(), bos());
  if (how.framed && adds_eos_ && (tokens.empty() || tokens.back() != eos())) tokens.push_back(eos());
  return tokens;
}

std::string Tokenizer::piece(Token token) const {
  // A model may have more rows than its vocabulary has tokens.
  if (token < 0 || token >= vocabulary_->size()) return "";
  const std::string_view text = vocabulary_->spelling(token);
  const Vocabulary::Kind kind = vocabulary_->kind(token);
  if (kind == Vocabulary::kUserDefined || vocabulary_->marks_channel(token)) return std::string(text);
  // A byte's token is spelt as in <0x0A>.
  if (uint8_t byte = 0;
      kind == Vocabulary::kByte && text.size() == 6 && std::from_chars(&text[3], &text[5], byte, 16).ec == std::errc())
    return {static_cast<char>(byte)};
  return kind == Vocabulary::kNormal || kind == Vocabulary::kByte ? subwords_->decode(text) : "";
}

}  // namespace kgen
