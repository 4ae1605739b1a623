#include "executor/text/tokenizer.h"

#include <algorithm>
#include <charconv>
#include <queue>
#include <utility>

#include "executor/text/utf8.h"

namespace kgen {
namespace {

constexpr std::string_view kSpace = "\xe2\x96\x81";  // How SentencePiece spells one.

/// Files often name only one of the tokens with which their model ends a turn or an infill, so those are also known by
/// their spellings.
constexpr auto kStopSpellings = std::to_array<std::string_view>({"<|eot_id|>",      "<|eom_id|>",
                                                                 "<|end_of_text|>", "<|im_end|>",
                                                                 "<|endoftext|>",   "<|end|>",
                                                                 "<end_of_turn>",   "<end_of_utterance>",
                                                                 "<EOT>",           "▁<EOT>",
                                                                 "_<EOT>",          "[EOT]",
                                                                 "[EOS]",           "<｜end▁of▁sentence｜>",
                                                                 "<|file_sep|>",    "<|fim_pad|>",
                                                                 "<fim-pad>",       "<fim_pad>",
                                                                 "<PAD>",           "[PAD]",
                                                                 "<|fim_repo|>",    "<|repo_name|>",
                                                                 "<fim-repo>",      "<REPO>",
                                                                 "<reponame>"});

/// The first of the file's keys that asks for a change of the text that kgen lacks; empty if there is none.
std::string missing_normaliser(const GgufFiles& files) {
  for (const char* name : {"nfc", "lowercase", "strip_accents"})
    if (std::string key = strf("tokenizer.ggml.normalizer.{}", name); files.integer(key, 0, 1, 0) == 1) return key;
  return "";
}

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
  if (!missing_normaliser(files).empty()) return false;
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
        "{} needs the splitter '{}' ('tokenizer.ggml.pre'), and kgen has {} and their likes. Give token ids, with "
        "--prompt-ids",
        files.name(), printable(pre), join(Splitter::names()));
  if (const std::string key = missing_normaliser(files); !key.empty())
    refuse("{} needs '{}', which kgen lacks. Give token ids, with --prompt-ids", files.name(), key);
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
  unknown_ = id("unknown", 0);
  bos_ = id("bos", 1);
  eos_ = id("eos", 2);
  adds_bos_ = files.integer("tokenizer.ggml.add_bos_token", 0, 1, !splitter_ || splitter_->like_llama3 ? 1 : 0) == 1 &&
              bos_ >= 0;
  adds_space_ = !splitter_ && files.integer("tokenizer.ggml.add_space_prefix", 0, 1, 1) == 1;
  adds_eos_ = files.integer("tokenizer.ggml.add_eos_token", 0, 1, 0) == 1 && eos_ >= 0;
  const std::string name = lower_case(files.text("general.name", ""));
  like_phi3_ = name.find("phi-3") != std::string::npos || name.find("phi3") != std::string::npos;
  for (const int64_t token : files.list<int64_t>("tokenizer.ggml.suppress_tokens"))
    if (token >= 0 && token < std::ssize(spellings_)) suppressed_tokens_.push_back(static_cast<Token>(token));
  find_stop_tokens(files);
  for (Token token = 0; token < std::ssize(spellings_); token++) {
    const std::string_view text = spellings_[token];
    if (text.empty() || kinds_[token] < kUnknown || kinds_[token] > kUserDefined) continue;
    specials_[text] = token;
    std::vector<size_t>& sizes = special_sizes_[static_cast<uint8_t>(text[0])];
    if (std::ranges::count(sizes, text.size()) == 0)
      sizes.insert(std::ranges::lower_bound(sizes, text.size(), std::greater()), text.size());
  }
}

void Tokenizer::find_stop_tokens(const GgufFiles& files) {
  stop_tokens_ = {eos_};
  for (const char* name : {"eot", "eom", "fim_pad", "fim_rep", "fim_sep"}) {
    // llama.cpp passes over an id that is out of range.
    const int64_t id = files.integer(strf("tokenizer.ggml.{}_token_id", name), INT64_MIN, INT64_MAX, -1);
    if (id >= 0 && id < std::ssize(spellings_)) stop_tokens_.push_back(static_cast<Token>(id));
  }
  for (const std::string_view spelling : kStopSpellings) {
    if (find(spelling) < 0) continue;
    stop_tokens_.push_back(find(spelling));
    kinds_[find(spelling)] = kControl;
  }
  // In some vocabularies these are ordinary text, such as the end of an HTML tag.
  for (const char* spelling : {"</s>", "<eos>"})
    if (find(spelling) >= 0 && kinds_[find(spelling)] == kControl) stop_tokens_.push_back(find(spelling));
  std::erase(stop_tokens_, -1);
}

Token Tokenizer::find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? -1 : found->second;
}

Token Tokenizer::special_at(std::string_view text, size_t at, const Encoding& how) const {
  for (const size_t size : special_sizes_[static_cast<uint8_t>(text[at])]) {
    const auto found = specials_.find(text.substr(at, size));
    if (found == specials_.end()) continue;
    bool typed = false;
    for (size_t i = at; i < std::min(at + size, how.typed.size()); i++) typed |= how.typed[i];
    if (kinds_[found->second] == kUserDefined || (how.parses_controls && !typed)) return found->second;
  }
  return -1;
}

/// Phi-3's tokenizer drops the white space after its turn markers. Its files do not say so, and llama.cpp goes by
/// their name.
bool Tokenizer::strips_after(Token special) const {
  const std::string_view text = spellings_[special];
  return like_phi3_ && text != "<unk>" && text != "<s>" && text != "<|endoftext|>";
}

/// Each byte takes at least its share of the longest token that holds it.
double Tokenizer::fewest_tokens(std::string_view text) const {
  std::array<size_t, 256> longest{};
  for (Token token = 0; token < std::ssize(spellings_); token++) {
    const std::string bytes = piece(token);
    for (const uint8_t byte : bytes) longest[byte] = std::max(longest[byte], bytes.size());
  }
  // In a SentencePiece vocabulary the sign for a space may also be typed.
  for (const uint8_t byte : splitter_ ? "" : kSpace)
    longest[byte] = std::max(longest[byte], longest[' '] * kSpace.size());
  double total = 0;
  for (const uint8_t byte : text) total += longest[byte] == 0 ? 0 : 1 / static_cast<double>(longest[byte]);
  return total;
}

bool Tokenizer::encode_plain(std::string_view text, size_t most, std::vector<Token>& tokens) const {
  // The bound takes a pass over the vocabulary, which is worth it only for a text that would take longer to merge.
  constexpr size_t kLongText = 256 << 10;
  if (text.size() > std::max(most, kLongText) && fewest_tokens(text) > static_cast<double>(most) + 1) return false;
  if (splitter_) {
    return splitter_->split(text, [&](std::string_view word) {
      encode_word(word, tokens);
      return tokens.size() <= most;
    });
  }
  if (!text.empty()) encode_pieces(text, tokens);
  return tokens.size() <= most;
}

void Tokenizer::encode_word(std::string_view word, std::vector<Token>& tokens) const {
  std::string spelt;
  for (const char byte : word) spelt += alphabet().spellings[static_cast<uint8_t>(byte)];
  if (splitter_->like_llama3 && find(spelt) >= 0) {
    tokens.push_back(find(spelt));
    return;
  }
  std::string pair;
  const auto rank = [&](std::string_view left, std::string_view right) {
    const auto found = merges_.find(pair.assign(left).append(" ").append(right));
    return found == merges_.end() ? std::nullopt : std::optional<double>(found->second);
  };
  for (const std::string_view symbol : merge(spelt, rank)) {
    if (find(symbol) >= 0) tokens.push_back(find(symbol));
    // A vocabulary may lack some bytes. Those are left out, as its own tokenizer does.
    for (size_t at = 0; find(symbol) < 0 && at < symbol.size(); at += first_character(symbol.substr(at)))
      if (const Token token = find(symbol.substr(at, first_character(symbol.substr(at)))); token >= 0)
        tokens.push_back(token);
  }
}

void Tokenizer::encode_pieces(std::string_view text, std::vector<Token>& tokens) const {
  std::string spelt(adds_space_ ? kSpace : "");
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
    if (!encode_plain(text.substr(plain, at - plain), most, tokens) || tokens.size() > most) return std::nullopt;
    tokens.push_back(special);
    at += spellings_[special].size();
    if (strips_after(special)) at = std::min(text.find_first_not_of(" \t\n\v\f\r", at), text.size());
    plain = at;
  }
  if (!encode_plain(text.substr(plain), most, tokens)) return std::nullopt;
  if (how.framed && adds_bos_ && (tokens.empty() || tokens[0] != bos_)) tokens.insert(tokens.begin(), bos_);
  if (how.framed && adds_eos_ && (tokens.empty() || tokens.back() != eos_)) tokens.push_back(eos_);
  return tokens;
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
