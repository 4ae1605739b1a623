#include "executor/text/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <queue>
#include <utility>

#include "executor/text/utf8.h"

namespace kgen {
namespace {

constexpr std::string_view kSpace = "\xe2\x96\x81";  // How SentencePiece spells one.
constexpr char kMark = '\xff';                       // In no UTF-8 text.

/// Byte-level BPE spells each byte as a visible character: itself if it is one in Latin-1, else the next from U+0100.
struct ByteAlphabet {
  std::array<std::string, 256> spellings;
  std::unordered_map<std::string_view, char> bytes;

  ByteAlphabet() {
    char32_t spare = 256;
    for (char32_t byte = 0; byte < 256; byte++) {
      append_character(spellings[byte], (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++);
      bytes[spellings[byte]] = static_cast<char>(byte);
    }
  }
};

const ByteAlphabet& alphabet() {
  static const ByteAlphabet kAlphabet;
  return kAlphabet;
}

size_t first_character(std::string_view text) {
  const size_t size = character_bytes(text);
  return size == 0 || size > text.size() ? 1 : size;
}

/// Starts from characters, and keeps joining the neighbours of the lowest cost, the leftmost of equals.
template <class Cost>
std::vector<std::string_view> merge(std::string_view text, Cost cost) {
  // Both by the byte where a symbol starts. One that has been joined to its left has size 0.
  std::vector<uint32_t> sizes(text.size());
  std::vector<uint32_t> previous(text.size());
  using Pair = std::tuple<double, uint32_t, uint32_t>;  // Cost, start and end.
  std::priority_queue<Pair, std::vector<Pair>, std::greater<>> pairs;
  const auto consider = [&](uint32_t left) {
    const uint32_t right = left + sizes[left];
    if (right == text.size()) return;
    previous[right] = left;
    if (const std::optional<double> value = cost(text.substr(left, sizes[left]), text.substr(right, sizes[right])))
      pairs.emplace(*value, left, right + sizes[right]);
  };
  for (uint32_t at = 0; at < text.size(); at += sizes[at]) sizes[at] = first_character(text.substr(at));
  for (uint32_t at = 0; at < text.size(); at += sizes[at]) consider(at);
  while (!pairs.empty()) {
    const auto [value, left, end] = pairs.top();
    pairs.pop();
    const uint32_t right = left + sizes[left];
    if (sizes[left] == 0 || right >= end || right + sizes[right] != end) continue;
    sizes[left] += std::exchange(sizes[right], 0);
    if (left > 0) consider(previous[left]);
    consider(left);
  }
  std::vector<std::string_view> symbols;
  for (size_t at = 0; at < text.size(); at += sizes[at]) symbols.push_back(text.substr(at, sizes[at]));
  return symbols;
}

}  // namespace

bool Tokenizer::is_usable(const GgufFiles& files) {
  const std::string model = files.text("tokenizer.ggml.model", "none");
  return model == "llama" || (model == "gpt2" && Splitter::named(files.text("tokenizer.ggml.pre", "default")));
}

Tokenizer::Tokenizer(const GgufFiles& files)
    : spellings_(files.list<std::string_view>("tokenizer.ggml.tokens")),
      kinds_(files.list<int64_t>("tokenizer.ggml.token_type")),
      scores_(files.list<double>("tokenizer.ggml.scores")) {
  const std::string model = files.text("tokenizer.ggml.model", "none");
  if (model == "none" || model == "no_vocab")
    refuse("{} has no tokenizer. Give token ids, with --prompt-ids", files.name());
  const std::string pre = files.text("tokenizer.ggml.pre", "default");
  if (model != "llama" && model != "gpt2")
    refuse("{} needs the tokenizer '{}', which kgen lacks. Give token ids, with --prompt-ids", files.name(),
           printable(model));
  if (model == "gpt2" && !(splitter_ = Splitter::named(pre)))
    refuse(
        "{} needs the splitter '{}' ('tokenizer.ggml.pre'), and kgen has llama-bpe, qwen2, smollm and gpt-2. Give "
        "token ids, with --prompt-ids",
        files.name(), printable(pre));
  if (spellings_.empty()) files.reject("tokenizer.ggml.tokens", "is missing");
  if (kinds_.empty()) kinds_.assign(spellings_.size(), kNormal);
  if (scores_.empty()) scores_.assign(spellings_.size(), 0);
  if (kinds_.size() != spellings_.size()) files.reject("tokenizer.ggml.token_type", "has not one item for each token");
  if (scores_.size() != spellings_.size()) files.reject("tokenizer.ggml.scores", "has not one item for each token");
  ids_.reserve(spellings_.size());
  for (Token id = 0; id < std::ssize(spellings_); id++) ids_[spellings_[id]] = id;
  if (splitter_ && !files.has("tokenizer.ggml.merges")) files.reject("tokenizer.ggml.merges", "is missing");
  for (const std::string_view pair : files.list<std::string_view>("tokenizer.ggml.merges"))
    merges_.emplace(pair, merges_.size());
  find_specials(files);
}

void Tokenizer::find_specials(const GgufFiles& files) {
  const auto id = [&](const char* name, int usual) {
    return static_cast<Token>(files.integer(strf("tokenizer.ggml.{}_token_id", name), 0, std::ssize(spellings_) - 1,
                                            splitter_ || usual >= std::ssize(spellings_) ? -1 : usual));
  };
  unknown_ = id("unknown", 0), bos_ = id("bos", 1), eos_ = id("eos", 2);
  adds_bos_ = files.integer("tokenizer.ggml.add_bos_token", 0, 1, !splitter_ || splitter_->like_llama3 ? 1 : 0) == 1 &&
              bos_ >= 0;
  adds_space_ = !splitter_ && files.integer("tokenizer.ggml.add_space_prefix", 0, 1, 1) == 1;
  stop_tokens_ = {eos_, id("eot", -1), id("eom", -1)};
  // Files often name only one of the tokens with which their model ends a turn.
  for (const char* end : {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>"})
    if (const Token token = find(end); token >= 0) stop_tokens_.push_back(token), kinds_[token] = kControl;
  std::erase(stop_tokens_, -1);
  for (Token token = 0; token < std::ssize(spellings_); token++) {
    const std::string_view text = spellings_[token];
    if (text.empty() || kinds_[token] < kUnknown || kinds_[token] > kUserDefined) continue;
    specials_[text] = token;
    std::vector<size_t>& sizes = special_sizes_[static_cast<uint8_t>(text[0])];
    if (std::ranges::count(sizes, text.size()) == 0)
      sizes.insert(std::ranges::lower_bound(sizes, text.size(), std::greater()), text.size());
  }
}

Token Tokenizer::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? -1 : found->second;
}

Token Tokenizer::special_at(std::string_view text, bool controls) const {
  for (const size_t size : special_sizes_[static_cast<uint8_t>(text[0])])
    if (const auto found = specials_.find(text.substr(0, size));
        found != specials_.end() && (controls || kinds_[found->second] == kUserDefined))
      return found->second;
  return -1;
}

void Tokenizer::encode_bytes(std::string_view text, std::vector<Token>& tokens) const {
  std::string spelt;
  std::string pair;
  const auto rank = [&](std::string_view left, std::string_view right) {
    const auto found = merges_.find(pair.assign(left).append(" ").append(right));
    return found == merges_.end() ? std::nullopt : std::optional<double>(found->second);
  };
  for (const std::string_view word : splitter_->split(text)) {
    spelt.clear();
    for (const char byte : word) spelt += alphabet().spellings[static_cast<uint8_t>(byte)];
    for (const std::string_view symbol :
         splitter_->like_llama3&& find(spelt) >= 0 ? std::vector<std::string_view>{spelt} : merge(spelt, rank)) {
      if (find(symbol) >= 0) tokens.push_back(find(symbol));
      // A vocabulary may lack some bytes. Those are left out, as its own tokenizer does.
      for (size_t at = 0; find(symbol) < 0 && at < symbol.size(); at += first_character(symbol.substr(at)))
        if (const Token token = find(symbol.substr(at, first_character(symbol.substr(at)))); token >= 0)
          tokens.push_back(token);
    }
  }
}

void Tokenizer::encode_pieces(std::string_view text, bool spaced, std::vector<Token>& tokens) const {
  std::string spelt(spaced ? kSpace : "");
  for (const char& c : text) spelt += c == ' ' ? kSpace : std::string_view(&c, 1);
  const auto cost = [&](std::string_view left, std::string_view right) {
    const Token token = find({left.data(), left.size() + right.size()});
    return token < 0 ? std::nullopt : std::optional(-scores_[token]);
  };
  for (const std::string_view symbol : merge(spelt, cost)) {
    if (find(symbol) >= 0) tokens.push_back(find(symbol));
    for (const char byte : find(symbol) >= 0 ? "" : symbol) {
      const Token token = find(strf("<0x{:02X}>", static_cast<uint8_t>(byte)));
      if (token >= 0 || unknown_ >= 0) tokens.push_back(token >= 0 ? token : unknown_);
    }
  }
}

std::vector<Token> Tokenizer::encode(std::string_view text, bool first, Specials specials) const {
  if (text.size() > kMaxTextBytes)
    refuse("the text has {} bytes, past the limit of {} MiB. Split it", text.size(), kMaxTextBytes >> 20);
  std::vector<Token> tokens;
  std::string plain;
  const auto flush = [&] {
    if (!plain.empty()) splitter_ ? encode_bytes(plain, tokens) : encode_pieces(plain, adds_space_, tokens);
    plain.clear();
  };
  while (!text.empty()) {
    const Token special = special_at(text, specials != Specials::kText);
    if (special >= 0) flush(), tokens.push_back(special);
    if (special < 0 && (specials != Specials::kMarked || text[0] != kMark)) plain += text[0];
    text.remove_prefix(special >= 0 ? spellings_[special].size() : 1);
  }
  flush();
  if (first && adds_bos_ && (tokens.empty() || tokens[0] != bos_)) tokens.insert(tokens.begin(), bos_);
  return tokens;
}

std::string Tokenizer::as_text(std::string_view text) const {
  Utf8Stream stream;
  std::string valid = stream.add(text);
  valid += stream.finish();
  std::string marked;
  for (size_t at = 0; at < valid.size(); at++) {
    marked += valid[at];
    if (const Token token = special_at(std::string_view(valid).substr(at), true);
        token >= 0 && kinds_[token] != kUserDefined)
      marked += kMark;
  }
  return marked;
}

std::string Tokenizer::piece(Token token) const {
  // A model may have more rows than its vocabulary has tokens.
  if (token < 0 || token >= std::ssize(spellings_) ||
      (kinds_[token] != kNormal && kinds_[token] != kUserDefined && kinds_[token] != kByte))
    return "";
  std::string_view text = spellings_[token];
  if (kinds_[token] == kUserDefined) return std::string(text);
  if (uint8_t byte = 0;
      kinds_[token] == kByte && text.size() == 6 && std::from_chars(&text[3], &text[5], byte, 16).ec == std::errc())
    return {static_cast<char>(byte)};
  std::string bytes;
  for (std::string_view character; !text.empty(); text.remove_prefix(character.size())) {
    character = text.substr(0, first_character(text));
    if (const auto byte = alphabet().bytes.find(character); splitter_ && byte != alphabet().bytes.end()) {
      bytes += byte->second;
    } else {
      bytes += !splitter_ && character == kSpace ? " " : character;
    }
  }
  return bytes;
}

}  // namespace kgen
