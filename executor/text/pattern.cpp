#include "executor/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "executor/text/utf8.h"
#include "support/error.h"

namespace kgen {
namespace {

template <auto Free, class T>
auto own(T* pointer) {
  if (!pointer) throw std::bad_alloc();
  return std::unique_ptr<T, decltype([](T* p) { Free(p); })>(pointer);
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

struct Pattern::Code {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> code;
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> limits;
};

Pattern::Pattern(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_ = std::make_shared<Code>(
      Code{.code = {pcre2_compile(units(expression), expression.size(), PCRE2_UTF, &error, &offset, nullptr),
                    pcre2_code_free},
           .limits = {pcre2_match_context_create(nullptr), pcre2_match_context_free}});
  ensure(code_->code && code_->limits, "a pattern does not compile");
  // A long run of spaces takes a few steps for each.
  pcre2_set_match_limit(code_->limits.get(), UINT32_MAX);
  // Where the system allows no generated code this fails, and PCRE2 interprets the pattern, with the same results.
  pcre2_jit_compile(code_->code.get(), PCRE2_JIT_COMPLETE);
}

bool Pattern::cut(std::string_view text, const std::function<bool(std::string_view)>& take) const {
  const auto match = own<pcre2_match_data_free>(pcre2_match_data_create(1, nullptr));
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  const auto search = [&](uint32_t options) {
    return pcre2_match(code_->code.get(), units(text), text.size(), 0, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY | options,
                       match.get(), code_->limits.get());
  };
  while (!text.empty()) {
    int result = search(0);
    // Generated code has a small stack, and the interpreter has the heap.
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return take(text);
    if (result < 0) refuse("the text has a word too long to split (PCRE2 error {}). Shorten it", result);
    if (found[0] > 0 && !take(text.substr(0, found[0]))) return false;
    if (!take(text.substr(found[0], found[1] - found[0]))) return false;
    text.remove_prefix(found[1]);
  }
  return true;
}

bool Pattern::matches(char32_t character) const {
  std::string text;
  append_character(text, character);
  const auto match = own<pcre2_match_data_free>(pcre2_match_data_create(1, nullptr));
  return pcre2_match(code_->code.get(), units(text), text.size(), 0, 0, match.get(), nullptr) >= 0;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  // A change of case at most doubles a character's bytes.
  std::string result(2 * (text.size() + replacement.size()) + 1, '\0');
  PCRE2_SIZE size = result.size();
  const int count =
      pcre2_substitute(code_->code.get(), units(text), text.size(), 0, PCRE2_SUBSTITUTE_EXTENDED, nullptr, nullptr,
                       units(replacement), replacement.size(), reinterpret_cast<PCRE2_UCHAR*>(result.data()), &size);
  ensure(count >= 0, "a replacement fails");
  return result.substr(0, size);
}

}  // namespace kgen
