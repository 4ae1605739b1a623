#include "executor/text/splitter.h"

#include <algorithm>

#include "executor/text/utf8.h"
#include "support/text.h"

namespace kgen {
namespace {

struct Family {
  std::vector<std::string> names;
  /// In these, ~ stands for Unicode's White_Space, which PCRE2's \s exceeds by U+180E.
  std::vector<std::string> patterns;
  bool like_llama3 = false;
};

/// The patterns are those of each model's published tokenizer.json, as llama.cpp reads them.
std::vector<Family> families() {
  const std::string digit = R"(\p{N})";
  const std::string spaces = R"([~]+(?![^~])|[~]+)";
  const std::string gpt2 = R"('(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^~\p{L}\p{N}]+|)" + spaces;
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const auto gpt4 = [&](const std::string& digits) {
    return join(std::array<std::string, 6>{"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])", lead + R"(\p{L}+)", digits,
                                           R"( ?[^~\p{L}\p{N}]+[\r\n]*)", R"([~]*[\r\n]+)", spaces},
                "|");
  };
  // Tekken starts a word where the case changes. To llama.cpp, a letter outside ASCII has both cases.
  const std::string tekken = strf(R"({0}{1}*{2}+|{0}{1}+{2}*|{3}| ?[^~\p{{L}}\p{{N}}]+[\r\n/]*|[~]*[\r\n]+|{4})", lead,
                                  R"([^\P{L}a-z])", R"([^\P{L}A-Z])", digit, spaces);
  // U+0800 to U+9FA5 and U+AC00 to U+D7FF, less the white space among them, which llama.cpp leaves out.
  const std::string east_asian = R"([^~\x{0}-\x{7ff}\x{9fa6}-\x{abff}\x{e000}-\x{10ffff}]+)";
  const auto punctuation = [](const char* more) { return strf(R"([\p{{P}}$+<=>^\x7e|{}]+)", more); };
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0"},
       .patterns = {gpt4(R"(\p{N}{1,3})")},
       .like_llama3 = true},
      {.names = {"smaug-bpe", "dbrx"}, .patterns = {gpt4(R"(\p{N}{1,3})")}},
      {.names = {"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"}, .patterns = {gpt4(digit)}},
      {.names = {"tekken"}, .patterns = {tekken}, .like_llama3 = true},
      {.names = {"gpt-2", "phi-2", "mpt", "olmo", "trillion", "mellum"}, .patterns = {gpt2}},
      {.names = {"smollm", "refact", "starcoder", "command-r", "codeshell", "exaone", "minerva-7b"},
       .patterns = {digit, gpt2}},
      {.names = {"deepseek-coder"}, .patterns = {R"([\r\n])", R"([~]?\p{L}+)", R"([~]?\p{P}+)", east_asian, digit}},
      {.names = {"falcon"}, .patterns = {punctuation("`"), gpt2, "[0-9]{3}"}},
      {.names = {"default", ""}, .patterns = {punctuation(""), gpt2, R"(\p{N}+)", "[0-9]{3}"}},
  };
}

}  // namespace

std::unique_ptr<Splitter> Splitter::named(const std::string& name) {
  for (const Family& family : families()) {
    if (std::ranges::count(family.names, name) == 0) continue;
    auto splitter = std::make_unique<Splitter>();
    splitter->like_llama3 = family.like_llama3;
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

bool Splitter::split(std::string_view text, const Take& take) const {
  while (!text.empty()) {
    size_t valid = 0;
    while (valid < text.size()) {
      const size_t size = character_bytes(text.substr(valid));
      if (size == 0 || size > text.size() - valid) break;
      valid += size;
    }
    if (!(valid == 0 ? take(text.substr(0, 1)) : cut(text.substr(0, valid), 0, take))) return false;
    text.remove_prefix(std::max<size_t>(valid, 1));
  }
  return true;
}

}  // namespace kgen
