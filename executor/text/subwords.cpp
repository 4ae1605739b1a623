#include "executor/text/subwords.h"

#include <algorithm>
#include <array>
#include <queue>
#include <utility>

#include "executor/text/splitter.h"
#include "executor/text/utf8.h"

namespace kgen {
namespace {

constexpr const char* kPrependKey = "tokenizer.ggml.metaspace.prepend_scheme";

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

bool flag(const GgufFiles& files, const char* name, bool usual) {
  return files.integer(strf("tokenizer.ggml.{}", name), 0, 1, usual ? 1 : 0) == 1;
}

std::string replaced(std::string_view text, std::string_view old, std::string_view replacement) {
  std::string result;
  for (size_t at = text.find(old); at != std::string_view::npos; at = text.find(old)) {
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

/// Adds a symbol's token. A symbol that has none is spelt in the tokens <0x00> to <0xFF>.
void add_with_byte_fallback(const Vocabulary& vocabulary, std::string_view symbol, std::vector<Token>& tokens) {
  if (const Token whole = vocabulary.find(symbol); whole >= 0) {
    tokens.push_back(whole);
    return;
  }
  for (const uint8_t byte : symbol) {
    Token token = vocabulary.find(strf("<0x{:02X}>", byte));
    if (token < 0) token = vocabulary.unknown();
    if (token >= 0) tokens.push_back(token);
  }
}

/// The pairs of symbols that BPE joins, the earliest in the file's list first.
class Merges {
 public:
  explicit Merges(const GgufFiles& files) {
    if (!files.has("tokenizer.ggml.merges")) files.reject("tokenizer.ggml.merges", "is missing");
    const auto pairs = files.list<std::string_view>("tokenizer.ggml.merges");
    ranks_.reserve(pairs.size());
    for (const std::string_view pair : pairs) ranks_.emplace(pair, ranks_.size());
  }

  std::vector<std::string_view> symbols_of(std::string_view word) const {
    std::string pair;
    return merge(word, [&](std::string_view left, std::string_view right) {
      const auto found = ranks_.find(pair.assign(left).append(" ").append(right));
      return found == ranks_.end() ? std::nullopt : std::optional<double>(found->second);
    });
  }

 private:
  std::unordered_map<std::string_view, int> ranks_;  ///< By "left right".
};

/// 'llama': over the whole text, joins the neighbours that make the token of the highest score.
class SentencePiece final : public Subwords {
 public:
  SentencePiece(const GgufFiles& files, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        scores_(files.list<double>("tokenizer.ggml.scores")),
        one_space_only_(files.text(kPrependKey, "") == "first") {
    if (scores_.empty()) scores_.assign(vocabulary.size(), 0);
    if (std::ssize(scores_) != vocabulary.size())
      files.reject("tokenizer.ggml.scores", "has not one item for each token");
    adds_bos = flag(files, "add_bos_token", true);
    adds_space = flag(files, "add_space_prefix", true);
  }

  void encode(std::string_view text, bool first, size_t /*most*/, std::vector<Token>& tokens) const override {
    std::string spelt = replaced(text, " ", kSpaceSign);
    if (adds_space && (!one_space_only_ || (first && !spelt.starts_with(kSpaceSign)))) spelt.insert(0, kSpaceSign);
    const auto cost = [&](std::string_view left, std::string_view right) {
      const Token token = vocabulary_.find({left.data(), left.size() + right.size()});
      return token < 0 ? std::nullopt : std::optional(-scores_[token]);
    };
    for (const std::string_view symbol : merge(spelt, cost)) add_with_byte_fallback(vocabulary_, symbol, tokens);
  }

  std::string decode(std::string_view spelling) const override { return replaced(spelling, kSpaceSign, " "); }

 private:
  const Vocabulary& vocabulary_;
  std::vector<double> scores_;
  /// No space is added after a special token, or to a text that starts with one of its own.
  bool one_space_only_;
};

/// 'gpt2': BPE on the bytes of each word that the splitter cuts.
class ByteBpe final : public Subwords {
 public:
  ByteBpe(const GgufFiles& files, const Vocabulary& vocabulary)
      : vocabulary_(vocabulary), merges_(files), splitter_(Splitter::named(splitter_name(files))) {
    adds_bos = flag(files, "add_bos_token", splitter_->usually_adds_bos);
  }

  static std::string splitter_name(const GgufFiles& files) { return files.text("tokenizer.ggml.pre", "default"); }

  void encode(std::string_view text, bool /*first*/, size_t most, std::vector<Token>& tokens) const override {
    // Most words of a text have come before, and to look one up is much quicker than to merge it again.
    constexpr size_t kMostRemembered = 1 << 16;
    struct Place {
      size_t start;
      size_t end;
    };
    std::unordered_map<std::string_view, Place> earlier;
    const std::string valid = as_utf8(text);
    splitter_->split(valid, [&](std::string_view word) {
      if (const auto found = earlier.find(word); found != earlier.end()) {
        for (size_t at = found->second.start; at < found->second.end; at++) tokens.push_back(tokens[at]);
      } else {
        const size_t start = tokens.size();
        encode_word(word, tokens);
        if (earlier.size() < kMostRemembered) earlier.emplace(word, Place{.start = start, .end = tokens.size()});
      }
      return tokens.size() <= most;
    });
  }

  std::string decode(std::string_view spelling) const override {
    std::string bytes;
    for (std::string_view character; !spelling.empty(); spelling.remove_prefix(character.size())) {
      character = spelling.substr(0, first_character(spelling));
      const auto byte = alphabet().bytes.find(character);
      bytes += byte == alphabet().bytes.end() ? character : std::string_view(&byte->second, 1);
    }
    return bytes;
  }

 private:
  /// False if the vocabulary has no such token.
  bool add(std::string_view spelling, std::vector<Token>& tokens) const {
    const Token token = vocabulary_.find(spelling);
    if (token >= 0) tokens.push_back(token);
    return token >= 0;
  }

  void encode_word(std::string_view word, std::vector<Token>& tokens) const {
    std::string spelt;
    for (const uint8_t byte : word) spelt += alphabet().spellings[byte];
    if (splitter_->keeps_whole_words && add(spelt, tokens)) return;
    for (const std::string_view symbol : merges_.symbols_of(spelt)) {
      if (add(symbol, tokens)) continue;
      // A vocabulary may lack some bytes. Those are left out, as its own tokenizer does.
      for (const uint8_t byte : decode(symbol)) add(alphabet().spellings[byte], tokens);
    }
  }

  const Vocabulary& vocabulary_;
  Merges merges_;
  std::unique_ptr<Splitter> splitter_;
};

/// 'gemma4': BPE on the characters of each line and of each run of line ends, in SentencePiece's spellings.
class LineBpe final : public Subwords {
 public:
  LineBpe(const GgufFiles& files, const Vocabulary& vocabulary) : vocabulary_(vocabulary), merges_(files) {
    // The first files of Gemma 4 say otherwise, but the model needs it.
    adds_bos = true;
  }

  void encode(std::string_view text, bool /*first*/, size_t most, std::vector<Token>& tokens) const override {
    while (!text.empty() && tokens.size() <= most) {
      const bool line_ends = text[0] == '\n';
      const std::string_view run = text.substr(0, line_ends ? text.find_first_not_of('\n') : text.find('\n'));
      text.remove_prefix(run.size());
      if (line_ends && vocabulary_.find(run) >= 0) {
        tokens.push_back(vocabulary_.find(run));
        continue;
      }
      const std::string spelt = replaced(as_utf8(run), " ", kSpaceSign);
      for (const std::string_view symbol : merges_.symbols_of(spelt))
        add_with_byte_fallback(vocabulary_, symbol, tokens);
    }
  }

  std::string decode(std::string_view spelling) const override { return replaced(spelling, kSpaceSign, " "); }

 private:
  const Vocabulary& vocabulary_;
  Merges merges_;
};

}  // namespace

std::string Subwords::lack(const GgufFiles& files) {
  const std::string model = files.text("tokenizer.ggml.model", "none");
  if (model == "none" || model == "no_vocab") return "has no tokenizer";
  if (model != "llama" && model != "gpt2" && model != "gemma4")
    return strf("needs the tokenizer '{}', which kgen lacks", printable(model));
  if (model == "gpt2" && !Splitter::named(ByteBpe::splitter_name(files)))
    return strf("needs the splitter '{}' ('tokenizer.ggml.pre'), and kgen has {} and their likes",
                printable(ByteBpe::splitter_name(files)), join(Splitter::names()));
  for (const char* name : {"normalizer.lowercase", "normalizer.strip_accents"})
    if (flag(files, name, false)) return strf("needs 'tokenizer.ggml.{}', which kgen lacks", name);
  // Only the newer files of Qwen's models have this key, and llama.cpp leaves the text as it is for all of them.
  if (model != "gpt2" && flag(files, "normalizer.nfc", false))
    return "needs 'tokenizer.ggml.normalizer.nfc', which kgen lacks";
  const std::string prepend = files.text(kPrependKey, "never");
  if (prepend != "never" && (model != "llama" || (prepend != "first" && prepend != "always")))
    return strf("needs '{}' to be '{}', which kgen lacks for the tokenizer '{}'", kPrependKey, printable(prepend),
                model);
  return "";
}

std::unique_ptr<Subwords> Subwords::of(const GgufFiles& files, const Vocabulary& vocabulary) {
  const std::string model = files.text("tokenizer.ggml.model");
  if (model == "llama") return std::make_unique<SentencePiece>(files, vocabulary);
  if (model == "gemma4") return std::make_unique<LineBpe>(files, vocabulary);
  return std::make_unique<ByteBpe>(files, vocabulary);
}

}  // namespace kgen
