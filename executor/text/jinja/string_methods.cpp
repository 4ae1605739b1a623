// The methods of Python's strings.
#include <algorithm>

#include "executor/text/jinja/library.h"
#include "executor/text/jinja/operators.h"
#include "executor/text/jinja/printing.h"
#include "executor/text/pattern.h"

namespace kgen::jinja {
namespace {

template <Ends Which>
Value strip(const Value& text, const Arguments& arguments) {
  const Value characters = arguments.get(0, "chars", None{});
  return stripped(text.text(), Which, characters.is_none() ? nullptr : &characters.text());
}

/// The part of the text that the optional `start` and `end` of a search leave.
Value searched_part(const Value& text, const Arguments& arguments) {
  if (arguments.positional.size() < 2) return text;
  return slice(text, arguments.positional[1], arguments.get(2, "end", None{}), None{});
}

template <Ends Which>
Value has_affix(const Value& text, const Arguments& arguments) {
  const Value part = searched_part(text, arguments);
  const Value given = arguments.required(0, "prefix");
  return std::ranges::any_of(given.list() ? given.list()->items : Values{given}, [&](const Value& affix) {
    return Which == Ends::kLeft ? part.text().starts_with(affix.text()) : part.text().ends_with(affix.text());
  });
}

template <Ends Which>
Value remove_affix(const Value& text, const Arguments& arguments) {
  const size_t size = arguments.required(0, "prefix").text().size();
  if (!has_affix<Which>(text, arguments).truth()) return text;
  return text.text().substr(Which == Ends::kLeft ? size : 0, text.text().size() - size);
}

template <Ends From>
Value find(const Value& text, const Arguments& arguments) {
  const Value part = searched_part(text, arguments);
  const Value wanted = arguments.required(0, "sub");
  const size_t at = From == Ends::kLeft ? part.text().find(wanted.text()) : part.text().rfind(wanted.text());
  if (at == Text::npos) return -1;
  return at + length(slice(text, 0, arguments.get(1, "start", 0), None{}));
}

/// At most `most` cuts are made, unless that is negative.
Vector<TextView> cut_at(TextView rest, TextView separator, int64_t most) {
  if (separator.empty()) reject("it splits at an empty separator");
  Vector<TextView> parts;
  for (size_t at = 0; std::ssize(parts) != most && (at = rest.find(separator)) != Text::npos;) {
    parts.push_back(rest.substr(0, at));
    rest.remove_prefix(at + separator.size());
  }
  parts.push_back(rest);
  return parts;
}

Vector<TextView> cut_at_spaces(TextView rest, int64_t most) {
  Vector<TextView> parts;
  while (!(rest = stripped(rest, Ends::kLeft)).empty()) {
    const size_t size = std::ssize(parts) == most ? rest.size() : std::ranges::find_if(rest, is_space) - rest.begin();
    parts.push_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return parts;
}

Value list_of(const Vector<TextView>& parts) { return List{Values(parts.begin(), parts.end())}; }

Value split(const Value& text, const Arguments& arguments) {
  const Value separator = arguments.get(0, "sep", None{});
  const int64_t most = arguments.get(1, "maxsplit", -1).whole();
  return list_of(separator.is_none() ? cut_at_spaces(text.text(), most) : cut_at(text.text(), separator.text(), most));
}

Value reversed(const Value& value) { return value.is_none() ? value : slice(value, None{}, None{}, -1); }

Value split_from_right(const Value& text, const Arguments& arguments) {
  const Arguments mirrored{.positional = {reversed(arguments.get(0, "sep", None{})), arguments.get(1, "maxsplit", -1)}};
  Value parts = reversed(split(reversed(text), mirrored));
  for (Value& part : parts.list()->items) part = reversed(part);
  return parts;
}

Value split_lines(const Value& text, const Arguments& arguments) {
  return list_of(lines_of(text.text(), arguments.get(0, "keepends", false).truth()));
}

Value replace(const Value& text, const Arguments& arguments) {
  const Value old = arguments.required(0, "old");
  const Value replacement = arguments.required(1, "new");
  int64_t left = arguments.get(2, "count", -1).whole();
  TextView rest = text.text();
  Text result;
  for (size_t at = 0; left != 0 && (at = rest.find(old.text())) != Text::npos; left -= left > 0 ? 1 : 0) {
    result += rest.substr(0, at);
    result += replacement.text();
    rest.remove_prefix(at + old.text().size());
    // An empty string is found before each character, and once at the end.
    if (!old.text().empty()) continue;
    if (rest.empty()) break;
    result += rest[0];
    rest.remove_prefix(1);
  }
  result += rest;
  return result;
}

Value count(const Value& text, const Arguments& arguments) {
  const Value part = searched_part(text, arguments);
  const Value wanted = arguments.required(0, "sub");
  return wanted.text().empty() ? part.text().size() + 1 : cut_at(part.text(), wanted.text(), -1).size() - 1;
}

Value join(const Value& separator, const Arguments& arguments) {
  const Values parts = elements(arguments.required(0, "iterable"));
  Text result;
  for (const Value& part : parts) {
    if (&part != parts.data()) result += separator.text();
    result += part.text();
  }
  return result;
}

/// Each run of letters is a word.
Value title(const Value& text, const Arguments& /*none*/) {
  Text result;
  for (TextView rest = text.text(); !rest.empty();) {
    const size_t size = std::max<size_t>(std::ranges::find_if_not(rest, is_cased) - rest.begin(), 1);
    result += capitalised(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return result;
}

Value consists_of(const Value& text, const Pattern& characters) {
  constexpr int kCost = 400;
  return text.truth() && std::ranges::all_of(text.text(), [&](char32_t c) {
           Budget::spend(kCost);
           return characters.matches(code_of(c));
         });
}

Value is_digits(const Value& text, const Arguments& /*none*/) {
  static const Pattern kDigit(R"([\p{Nd}\x{b2}\x{b3}\x{b9}])");
  return consists_of(text, kDigit);
}

Value is_letters(const Value& text, const Arguments& /*none*/) {
  static const Pattern kLetter(R"(\p{L})");
  return consists_of(text, kLetter);
}

Value is_letters_and_digits(const Value& text, const Arguments& /*none*/) {
  static const Pattern kEither(R"([\p{L}\p{N}])");
  return consists_of(text, kEither);
}

template <Text (*Change)(TextView)>
Value is_in_case(const Value& text, const Arguments& /*none*/) {
  return std::ranges::any_of(text.text(), is_cased) && Change(text.text()) == text.text();
}

template <Text (*Change)(TextView)>
Value in_case(const Value& text, const Arguments& /*none*/) {
  return Change(text.text());
}

Value is_blank(const Value& text, const Arguments& /*none*/) {
  return text.truth() && std::ranges::all_of(text.text(), is_space);
}

Value format(const Value& text, const Arguments& arguments) { return brace_format(text.text(), arguments); }

}  // namespace

const Filters& string_methods() {
  static const Filters kMethods = {
      {"capitalize", in_case<capitalised>},
      {"count", count},
      {"endswith", has_affix<Ends::kRight>},
      {"find", find<Ends::kLeft>},
      {"format", format},
      {"isalnum", is_letters_and_digits},
      {"isalpha", is_letters},
      {"isdigit", is_digits},
      {"islower", is_in_case<lower>},
      {"isspace", is_blank},
      {"isupper", is_in_case<upper>},
      {"join", join},
      {"lower", in_case<lower>},
      {"lstrip", strip<Ends::kLeft>},
      {"removeprefix", remove_affix<Ends::kLeft>},
      {"removesuffix", remove_affix<Ends::kRight>},
      {"replace", replace},
      {"rfind", find<Ends::kRight>},
      {"rsplit", split_from_right},
      {"rstrip", strip<Ends::kRight>},
      {"split", split},
      {"splitlines", split_lines},
      {"startswith", has_affix<Ends::kLeft>},
      {"strip", strip<Ends::kBoth>},
      {"title", title},
      {"upper", in_case<upper>},
  };
  return kMethods;
}

}  // namespace kgen::jinja
