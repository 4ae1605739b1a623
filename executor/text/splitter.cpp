#include "executor/text/splitter.h"

#include <algorithm>

#include "support/text.h"

namespace kgen {
namespace {

struct Family {
  std::vector<std::string> names;
  /// In these, ~ stands for Unicode's White_Space, which PCRE2's \s exceeds by U+180E.
  std::vector<std::string> patterns;
  bool keeps_whole_words = false;
  bool usually_adds_bos = false;
};

constexpr const char* kDigit = R"(\p{N})";
constexpr const char* kThreeDigits = R"(\p{N}{1,3})";
constexpr const char* kContraction = "'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
/// The space or sign that a word takes in front of it.
constexpr const char* kLead = R"([^\r\n\p{L}\p{N}]?)";
constexpr const char* kLineEnds = R"([~]*[\r\n]+)";
/// A run of white space leaves its last character to the word that follows.
constexpr const char* kSpaces = R"([~]+(?![^~])|[~]+)";

std::string either(const std::vector<std::string>& choices) { return join(choices, "|"); }

std::string gpt2_pattern() {
  return either({"'(?:[stmd]|[rv]e|ll)", R"( ?\p{L}+)", R"( ?\p{N}+)", R"( ?[^~\p{L}\p{N}]+)", kSpaces});
}

/// `letters` is the inside of a class.
std::string gpt4_pattern(const char* digits, const char* letters = R"(\p{L})") {
  const std::string word = strf("{}[{}]+", kLead, letters);
  const std::string signs = strf(R"( ?[^~{}\p{{N}}]+[\r\n]*)", letters);
  return either({kContraction, word, digits, signs, kLineEnds, kSpaces});
}

/// Starts a word where the case changes. To llama.cpp, marks and the letters outside ASCII have both cases.
std::string cased_pattern(const char* digits, const std::string& ending) {
  // A class cannot hold "letters and marks, less these", so it lists the other general categories instead.
  const std::string upper = R"([^\p{N}\p{P}\p{S}\p{Z}\p{C}a-z])";
  const std::string lower = R"([^\p{N}\p{P}\p{S}\p{Z}\p{C}A-Z])";
  const std::string word = strf("{}{}*{}+{}", kLead, upper, lower, ending);
  const std::string capitals = strf("{}{}+{}*{}", kLead, upper, lower, ending);
  return either({word, capitals, digits, R"( ?[^~\p{L}\p{N}]+[\r\n/]*)", kLineEnds, kSpaces});
}

/// U+0800 to U+9FA5 and U+AC00 to U+D7FF, less the white space among them, which llama.cpp leaves out.
constexpr const char* kEastAsian = R"([^~\x{0}-\x{7ff}\x{9fa6}-\x{abff}\x{e000}-\x{10ffff}]+)";

std::vector<std::string> deepseek_v2_patterns() {
  // The model lists the letters that have a case, but for these.
  const char* unlisted =
      R"(\x{560}-\x{588}\x{10c7}-\x{10ff}\x{1c80}-\x{1c8f}\x{2d00}-\x{2d2d}\x{a790}-\x{ab6f}\x{10570}-\x{105bf})"
      R"(\x{10d40}-\x{10d8f}\x{16e40}-\x{1dfff})";
  const std::string word = strf(R"([~]?[^\P{{L&}}{}]+)", unlisted);
  const char* signs = R"([~]?[!-/:-\x7e\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3001}\x{3002}]+)";
  // Without the skip, a run that is not at the end would be tried again from each of its characters.
  const char* last_spaces = R"([~]++(*SKIP)\z)";
  return {R"([\r\n])", word, signs, last_spaces, kEastAsian, R"(\p{N}+)"};
}

std::vector<std::string> deepseek_v3_patterns() {
  const char* kana_and_han = R"([\x{3040}-\x{30ff}\x{4e00}-\x{9fa5}]+)";
  const char* sign_and_word = "[[:punct:]][A-Za-z]+";
  const char* word = R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)";
  const char* signs = R"( ?[\p{P}\p{S}]+[\r\n]*)";
  return {kThreeDigits, kana_and_han, either({sign_and_word, word, signs, kLineEnds, kSpaces})};
}

/// The patterns are those of each model's published tokenizer.json, as llama.cpp reads them.
std::vector<Family> families() {
  const std::string gpt2 = gpt2_pattern();
  const auto punctuation = [](const char* more) { return strf(R"([\p{{P}}$+<=>^\x7e|{}]+)", more); };
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0"},
       .patterns = {gpt4_pattern(kThreeDigits)},
       .keeps_whole_words = true,
       .usually_adds_bos = true},
      {.names = {"glm4", "glm5"}, .patterns = {gpt4_pattern(kThreeDigits)}, .keeps_whole_words = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {gpt4_pattern(kThreeDigits)}},
      {.names = {"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"}, .patterns = {gpt4_pattern(kDigit)}},
      {.names = {"qwen35"}, .patterns = {gpt4_pattern(kDigit, R"(\p{L}\p{M})")}},
      {.names = {"tekken", "pixtral"},
       .patterns = {cased_pattern(kDigit, "")},
       .keeps_whole_words = true,
       .usually_adds_bos = true},
      {.names = {"gpt-4o", "llama4"}, .patterns = {cased_pattern(kThreeDigits, strf("(?:{})?", kContraction))}},
      {.names = {"gpt-2", "phi-2", "mpt", "olmo", "trillion", "mellum"}, .patterns = {gpt2}},
      {.names = {"smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b"},
       .patterns = {kDigit, gpt2}},
      {.names = {"deepseek-coder"}, .patterns = {R"([\r\n])", R"([~]?\p{L}+)", R"([~]?\p{P}+)", kEastAsian, kDigit}},
      {.names = {"deepseek-llm"}, .patterns = deepseek_v2_patterns()},
      {.names = {"deepseek-v3"}, .patterns = deepseek_v3_patterns()},
      {.names = {"falcon"}, .patterns = {punctuation("`"), gpt2, "[0-9]{3}"}},
      {.names = {"default", ""}, .patterns = {punctuation(""), gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

std::unique_ptr<Splitter> Splitter::named(const std::string& name) {
  for (const Family& family : families()) {
    if (std::ranges::count(family.names, name) == 0) continue;
    auto splitter = std::make_unique<Splitter>();
    splitter->keeps_whole_words = family.keeps_whole_words;
    splitter->usually_adds_bos = family.usually_adds_bos;
    for (const std::string& pattern : family.patterns) {
      std::string full;
      for (const char c : pattern) full += c == '~' ? R"(\t-\r\x{85}\p{Z})" : std::string(1, c);
      splitter->patterns_.emplace_back(full);
    }
    return splitter;
  }
  return nullptr;
}

std::vector<std::string> Splitter::names() {
  std::vector<std::string> all;
  for (const Family& family : families()) all.push_back(family.names[0]);
  return all;
}

bool Splitter::cut(std::string_view text, size_t pattern, const Take& take) const {
  if (pattern == patterns_.size()) return take(text);
  return patterns_[pattern].cut(text, [&](std::string_view word) { return cut(word, pattern + 1, take); });
}

}  // namespace kgen
