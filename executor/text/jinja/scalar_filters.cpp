// Jinja's filters of one string or number.
#include <algorithm>
#include <cmath>

#include "executor/text/jinja/library.h"
#include "executor/text/jinja/operators.h"
#include "executor/text/jinja/printing.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

/// A string stays the same object, and so stays markup.
Value as_string(const Value& value) { return value.is_text() ? value : Value(str(value)); }

Value by_method(std::string_view name, const Value& value, const Arguments& arguments) {
  const Value result = string_methods().at(name)(as_string(value), arguments);
  return value.is_markup() ? Value(result.text(), true) : result;
}

Value replace(const Value& value, const Arguments& arguments) {
  const Value count = arguments.get(2, "count", None{});
  const Arguments texts{.positional = {str(arguments.required(0, "old")), str(arguments.required(1, "new")),
                                       count.is_none() ? -1 : count}};
  return by_method("replace", str(value), texts);
}

/// Unlike the method, the filter starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& value, const Arguments& /*none*/) {
  const auto separates = [](char32_t c) { return is_space(c) || TextView(U"-({[<").find(c) != Text::npos; };
  const Text text = str(value);
  Text result;
  for (TextView rest = text; !rest.empty();) {
    const size_t size = std::max<size_t>(std::ranges::find_if(rest, separates) - rest.begin(), 1);
    result += upper(rest.substr(0, 1)) + lower(rest.substr(1, size - 1));
    rest.remove_prefix(size);
  }
  return result;
}

Text indentation(const Value& width) { return width.is_text() ? width.text() : calculate("*", " ", width).text(); }

Value indent(const Value& value, const Arguments& arguments) {
  const Text prefix = indentation(arguments.get(0, "width", 4));
  const bool blank_too = arguments.get(2, "blank", false).truth();
  const Text text = value.text() + U"\n";
  const Vector<TextView> lines = lines_of(text, false);
  Text result = arguments.get(1, "first", false).truth() ? prefix : Text();
  result += lines[0];
  for (size_t i = 1; i < lines.size(); i++) {
    result += '\n';
    if (blank_too || !lines[i].empty()) result += prefix;
    result += lines[i];
  }
  return {result, value.is_markup()};
}

Value tojson(const Value& value, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.get(0, "ensure_ascii", false).truth(),
                  .sort_keys = arguments.get(3, "sort_keys", false).truth()};
  if (const Value width = arguments.get(1, "indent", None{}); !width.is_none()) style.indent = indentation(width);
  const Value separators = arguments.get(2, "separators", None{});
  style.between_items = !separators.is_none() ? item(separators, 0).text() : style.indent ? U"," : U", ";
  style.after_key = separators.is_none() ? U": " : item(separators, 1).text();
  return to_json(value, style);
}

Value format(const Value& value, const Arguments& arguments) {
  const Value values = arguments.named.empty() ? List{.items = arguments.positional, .kind = List::kTuple}
                                               : (**find_function("dict").get<const Function*>())(arguments);
  return percent_format(str(value), values);
}

Value or_default(const Value& value, const Arguments& arguments) {
  const bool missing = value.is_undefined() || (arguments.get(1, "boolean", false).truth() && !value.truth());
  return missing ? arguments.get(0, "default_value", "") : value;
}

std::string digits_of(const Value& text) { return utf8_of(stripped(text.text(), Ends::kBoth)); }

std::optional<double> as_real(const Value& value) {
  if (value.is_undefined()) value.reject_as("a number or a string");
  if (value.is_text()) return parse_real(digits_of(value));
  return value.is_number() ? std::optional(value.real()) : std::nullopt;
}

Value to_float(const Value& value, const Arguments& arguments) {
  const std::optional<double> real = as_real(value);
  return real ? Value(*real) : arguments.get(0, "default", 0.0);
}

Value to_int(const Value& value, const Arguments& arguments) {
  if (arguments.get(1, "base", 10).whole() != 10) reject("kgen lacks the filter 'int' for bases other than 10");
  if (value.is_whole()) return value.whole();
  if (const std::optional<int64_t> whole = value.is_text() ? parse_integer(digits_of(value)) : std::nullopt)
    return *whole;
  const std::optional<double> real = as_real(value);
  if (!real || !std::isfinite(*real)) return arguments.get(0, "default", 0);
  if (std::abs(*real) >= 0x1p63) reject("it makes a whole number past 64 bits");
  return static_cast<int64_t>(*real);
}

Value round(const Value& value, const Arguments& arguments) {
  constexpr int64_t kMostDigits = 300;
  const int64_t digits = std::clamp(arguments.get(0, "precision", 0).whole(), -kMostDigits, kMostDigits);
  const Text method = arguments.get(1, "method", "common").text();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (method == U"ceil") return std::ceil(value.real() * scale) / scale;
  if (method == U"floor") return std::floor(value.real() * scale) / scale;
  if (digits < 0) reject("kgen lacks the filter 'round' for a negative precision");
  if (value.is_whole()) return value.whole();
  // Printing rounds the number's exact value, as Python does, where scaling it would round twice.
  Budget::spend(100 * (digits + 10));
  return parse_real(strf("{:.{}f}", value.real(), digits)).value_or(value.real());
}

Value absolute(const Value& value, const Arguments& /*none*/) {
  return calculate(value.real() < 0 ? "-" : "+", 0, value);
}

Value escape(const Value& value, const Arguments& /*none*/) {
  return value.is_markup() ? value : Value(escaped(str(value)), true);
}

}  // namespace

const Filters& scalar_filters() {
  using V = const Value&;
  using A = const Arguments&;
  static const Filters kFilters = {
      {"abs", absolute},
      {"capitalize", [](V x, A given) { return by_method("capitalize", x, given); }},
      {"d", or_default},
      {"default", or_default},
      {"e", escape},
      {"escape", escape},
      {"float", to_float},
      {"format", format},
      {"indent", indent},
      {"int", to_int},
      {"lower", [](V x, A given) { return by_method("lower", x, given); }},
      {"replace", replace},
      {"round", round},
      {"safe", [](V x, A) { return Value(str(x), true); }},
      {"string", [](V x, A) { return as_string(x); }},
      {"title", title},
      {"tojson", tojson},
      {"trim", [](V x, A given) { return by_method("strip", x, given); }},
      {"upper", [](V x, A given) { return by_method("upper", x, given); }},
  };
  return kFilters;
}

}  // namespace kgen::jinja
