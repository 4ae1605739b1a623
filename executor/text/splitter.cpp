#include "executor/text/splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

#include "executor/text/utf8.h"
#include "support/error.h"

namespace kgen {

struct Splitter::Pattern {
  /// In `text`, ~ stands for Unicode's White_Space, which PCRE2's \s exceeds by U+180E.
  explicit Pattern(std::string_view text) : code(nullptr, pcre2_code_free) {
    std::string full;
    for (const char c : text) full += c == '~' ? R"(\t-\r\x{85}\p{Z})" : std::string(1, c);
    int error = 0;
    PCRE2_SIZE offset = 0;
    code.reset(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(full.data()), full.size(), PCRE2_UTF, &error, &offset, nullptr));
    ensure(code != nullptr, "a splitter's pattern does not compile");
  }

  /// Both the matches and the text between them are words.
  std::vector<std::string_view> cut(const std::vector<std::string_view>& texts) const {
    const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                    pcre2_match_data_free);
    const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits(
        pcre2_match_context_create(nullptr), pcre2_match_context_free);
    if (!match || !limits) throw std::bad_alloc();
    pcre2_set_match_limit(limits.get(), UINT32_MAX);  // A long run of spaces takes a few steps for each.
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
    std::vector<std::string_view> words;
    for (std::string_view text : texts) {
      while (!text.empty() && character_bytes(text) - 1 < text.size()) {
        const int result = pcre2_match(code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                       PCRE2_NO_UTF_CHECK, match.get(), limits.get());
        if (result == PCRE2_ERROR_NOMATCH) break;
        if (result < 0) refuse("the text has a word too long to split (PCRE2 error {}). Shorten it", result);
        if (found[0] > 0) words.push_back(text.substr(0, found[0]));
        words.push_back(text.substr(found[0], found[1] - found[0]));
        text.remove_prefix(found[1]);
      }
      if (!text.empty()) words.push_back(text);
    }
    return words;
  }

  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code;
};

// The patterns are those of each model's published tokenizer.json.
std::unique_ptr<Splitter> Splitter::named(const std::string& name) {
  const auto is = [&](std::initializer_list<const char*> names) { return std::ranges::count(names, name) > 0; };
  const auto modern = [](const char* digits) {
    return strf(
        R"('(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^~\p{{L}}\p{{N}}]+[\r\n]*|[~]*[\r\n]+|[~]+(?![^~])|[~]+)",
        digits);
  };
  const std::string gpt2 = R"('(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^~\p{L}\p{N}]+|[~]+(?![^~])|[~]+)";
  auto splitter = std::make_unique<Splitter>();
  splitter->like_llama3 = is({"llama3", "llama-v3", "llama-bpe"});
  std::vector<std::string> patterns;
  if (splitter->like_llama3) patterns = {modern(R"(\p{N}{1,3})")};
  if (is({"qwen2", "deepseek-r1-qwen"})) patterns = {modern(R"(\p{N})")};
  if (is({"smollm"})) patterns = {R"(\p{N})", gpt2};
  if (is({"gpt-2"})) patterns = {gpt2};
  for (const std::string& pattern : patterns) splitter->patterns_.push_back(std::make_shared<Pattern>(pattern));
  return patterns.empty() ? nullptr : std::move(splitter);
}

std::vector<std::string_view> Splitter::split(std::string_view text) const {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    size_t valid = 0;
    for (size_t size = 0;
         valid < text.size() && (size = character_bytes(text.substr(valid))) - 1 < text.size() - valid;)
      valid += size;
    words.push_back(text.substr(0, std::max<size_t>(valid, 1)));
    text.remove_prefix(words.back().size());
  }
  for (const auto& pattern : patterns_) words = pattern->cut(words);
  return words;
}

}  // namespace kgen
