// Python's two ways of filling values into a pattern.
#include <cmath>
#include <cstdio>

#include "executor/text/jinja/operators.h"
#include "executor/text/jinja/printing.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

constexpr int kWidest = 999;
constexpr int kFieldCost = 2000;

/// What follows a percent sign, such as -8.3f.
struct Field {
  std::string flags;
  int width = 0;
  int precision = -1;
  char32_t letter = 0;
};

int take_number(TextView& rest) {
  int number = 0;
  for (; !rest.empty() && code_of(rest[0]) >= '0' && code_of(rest[0]) <= '9'; rest.remove_prefix(1)) {
    number = number * 10 + static_cast<int>(code_of(rest[0]) - '0');
    if (number > kWidest) reject(strf("a field of a format is wider than {}", kWidest));
  }
  return number;
}

Field take_field(TextView& rest) {
  Budget::spend(kFieldCost);
  Field field;
  const size_t flags = std::min(rest.find_first_not_of(U"-+ 0#"), rest.size());
  field.flags = utf8_of(rest.substr(0, flags));
  rest.remove_prefix(flags);
  field.width = take_number(rest);
  if (rest.starts_with('.')) {
    rest.remove_prefix(1);
    field.precision = take_number(rest);
  }
  if (rest.empty()) reject("a format ends within a field");
  field.letter = code_of(rest[0]);
  rest.remove_prefix(1);
  return field;
}

template <class Number>
Text printed(const Field& field, std::string_view conversion, Number number) {
  Budget::spend(100 * int64_t{field.precision + 1});
  std::array<char, size_t{2} * kWidest> buffer{};
  const std::string pattern = strf("%{}*.*{}", field.flags, conversion);
  std::snprintf(buffer.data(), buffer.size(), pattern.c_str(), field.width, field.precision, number);
  return text_from(buffer.data());
}

Text filled(const Field& field, const Value& value) {
  const std::string letter = utf8_of({&field.letter, 1});
  if (letter == "d" || letter == "i")
    return value.is_whole() ? printed(field, "jd", intmax_t{value.whole()})
                            : printed({field.flags, field.width, 0}, "f", std::trunc(value.real()) + 0.0);
  if (letter.find_first_of("eEfFgG") == 0) return printed(field, letter, value.real());
  if (letter.find_first_of("xX") == 0 && value.whole() >= 0)
    return printed(field, "j" + letter, intmax_t{value.whole()});
  if (letter != "s" && letter != "r") reject(strf("kgen lacks the format '%{}' for this value", printable(letter)));
  const Text text =
      (letter == "s" ? str(value) : repr(value)).substr(0, field.precision < 0 ? Text::npos : field.precision);
  const Text padding(std::max<int64_t>(field.width - std::ssize(text), 0), ' ');
  return field.flags.find('-') == std::string::npos ? padding + text : text + padding;
}

/// The text before the first of these characters, which it removes.
TextView take_until(TextView& rest, TextView characters) {
  const TextView run = rest.substr(0, rest.find_first_of(characters));
  rest.remove_prefix(run.size());
  return run;
}

}  // namespace

Text percent_format(TextView pattern, const Value& values) {
  const bool tuple = values.list() && values.list()->kind == List::kTuple;
  const Values given = tuple ? values.list()->items : Values{values};
  size_t used = 0;
  Text out;
  for (out += take_until(pattern, U"%"); !pattern.empty(); out += take_until(pattern, U"%")) {
    pattern.remove_prefix(1);
    if (pattern.starts_with('%')) {
      out += pattern[0];
      pattern.remove_prefix(1);
    } else if (pattern.starts_with('(')) {
      const Value* named = values.dict() ? values.dict()->find(take_until(pattern, U")").substr(1)) : nullptr;
      if (!named || pattern.empty()) reject("a format names a value that it is not given");
      pattern.remove_prefix(1);
      out += filled(take_field(pattern), *named);
    } else {
      if (used == given.size()) reject("a format has more fields than values");
      out += filled(take_field(pattern), given[used++]);
    }
  }
  if (used < given.size() && !values.is_mapping()) reject("a format has more values than fields");
  return out;
}

Text brace_format(TextView pattern, const Arguments& arguments) {
  size_t next = 0;
  Text out;
  for (out += take_until(pattern, U"{}"); !pattern.empty(); out += take_until(pattern, U"{}")) {
    if (pattern.starts_with(U"{{") || pattern.starts_with(U"}}")) {
      out += pattern[0];
      pattern.remove_prefix(2);
      continue;
    }
    const std::string field = utf8_of(take_until(pattern, U"}"));
    if (field.empty() || pattern.empty()) reject("a format has a lone brace");
    pattern.remove_prefix(1);
    const std::string name = field.substr(1);
    const size_t position = name.empty() ? next++ : parse_integer(name).value_or(-1);
    const Value value = arguments.get(position, name, Undefined{});
    if (value.is_undefined() && position >= arguments.positional.size())
      reject(strf("kgen cannot fill the field '{}}}' of a format", printable(field)));
    out += str(value);
  }
  return out;
}

}  // namespace kgen::jinja
