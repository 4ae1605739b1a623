// What values do: Python's operators, and Jinja's filters, tests and functions.
#include <cmath>
#include <ctime>

#include "executor/text/template.h"
#include "executor/text/utf8.h"
#include "support/error.h"

namespace kgen::jinja {
namespace {

constexpr int64_t kLongestList = 1 << 20;
constexpr size_t kLongestText = size_t{256} << 20;

/// As Python's json.dumps writes it; or, with `python`, as its repr does.
std::string dump(const Value& value, bool python) {
  if (value.is_array()) return "[" + join(value, ", ", [&](const Value& inner) { return dump(inner, python); }) + "]";
  if (value.is_object())
    return "{" +
           join(value.items(), ", ",
                [&](const auto& entry) { return dump(entry.key(), python) + ": " + dump(entry.value(), python); }) +
           "}";
  if (!python) return value.dump(-1, ' ', false, Value::error_handler_t::ignore);
  return value.is_string() ? "'" + text(value) + "'" : text(value);
}

std::vector<std::string> split_at(const std::string& whole, const std::string& separator, int64_t most) {
  if (separator.empty()) reject("it splits at an empty separator");
  std::vector<std::string> parts;
  size_t start = 0;
  for (size_t at = 0; most-- != 0 && (at = whole.find(separator, start)) != std::string::npos;
       start = at + separator.size())
    parts.push_back(whole.substr(start, at - start));
  parts.push_back(whole.substr(start));
  return parts;
}

std::string joined(const std::vector<std::string>& parts, const std::string& separator) {
  if (parts.size() * separator.size() > kLongestText) reject("it makes too long a text");
  return join(parts, separator);
}

Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  const auto x = a.get<double>();
  const auto y = b.get<double>();
  if (y == 0 && op != "+" && op != "-" && op != "*") reject("it divides by zero");
  const double result = op == "+"    ? x + y
                        : op == "-"  ? x - y
                        : op == "*"  ? x * y
                        : op == "/"  ? x / y
                        : op == "//" ? std::floor(x / y)
                                     : x - std::floor(x / y) * y;
  return op == "/" || a.is_number_float() || b.is_number_float() || !(std::abs(result) < 0x1p53)
             ? Value(result)
             : Value(static_cast<int64_t>(result));
}

std::optional<Value> text_filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  std::string s = text(subject);
  const Value first = arguments.get(0, "", nullptr);
  if (name == "trim" || name == "strip" || name == "lstrip" || name == "rstrip") {
    const std::string blank = first.is_null() ? " \t\n\r\f\v" : text(first);
    if (name != "lstrip") s.erase(s.find_last_not_of(blank) + 1);
    return name == "rstrip" ? s : s.erase(0, s.find_first_not_of(blank));
  }
  if (name == "startswith" || name == "endswith")
    return std::ranges::any_of(first.is_array() ? items(first) : std::vector{first}, [&](const Value& end) {
      return name == "startswith" ? s.starts_with(text(end)) : s.ends_with(text(end));
    });
  if (name == "split")
    return first.is_null() ? split(s, " \t\n\r")
                           : split_at(s, text(first), arguments.get(1, "maxsplit", -1).get<int64_t>());
  if (name == "replace")
    return joined(split_at(s, text(first), arguments.get(2, "count", -1).get<int64_t>()),
                  text(arguments.get(1, "new", "")));
  if (name != "upper" && name != "lower" && name != "capitalize" && name != "title")
    return name == "string" ? std::optional<Value>(s) : std::nullopt;
  s = lower_case(s);
  for (size_t i = 0; i < s.size() && name != "lower"; i++)
    if (name == "upper" || i == 0 || (name == "title" && s[i - 1] == ' '))
      s[i] = static_cast<char>(std::toupper(static_cast<unsigned char>(s[i])));
  return s;
}

std::vector<Value> selected(const std::string& name, std::vector<Value> all, const Arguments& arguments) {
  const size_t first = name.ends_with("attr") ? 1 : 0;
  const std::string which = text(arguments.get(first, "", ""));
  const Arguments rest{{arguments.get(first + 1, "", undefined())}};
  std::erase_if(all, [&](const Value& whole) {
    const Value value = first == 1 ? item(whole, arguments.get(0, "", "")) : whole;
    return (which.empty() ? truth(value) : test(which, value, rest)) != name.starts_with("select");
  });
  return all;
}

}  // namespace

void reject(const std::string& why) {
  refuse("the chat template cannot be used: {}. Give another with --chat-template-file, or use a raw prompt", why);
}

Value undefined() { return Value(Value::value_t::discarded); }

Value Arguments::get(size_t index, const char* name, const Value& fallback) const {
  return index < positional.size() ? positional[index] : named.contains(name) ? named[name] : fallback;
}

bool truth(const Value& value) {
  if (value.is_structured()) return !value.empty();
  return value.is_string()    ? !text(value).empty()
         : value.is_boolean() ? value.get<bool>()
                              : value.is_number() && value != 0;
}

std::string text(const Value& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  return value.is_discarded() ? "" : value.is_null() ? "None" : dump(value, value.is_structured());
}

std::vector<Value> items(const Value& value) {
  if (value.is_array()) return {value.begin(), value.end()};
  std::vector<Value> all;
  if (value.is_object())
    for (const auto& entry : value.items()) all.emplace_back(entry.key());
  const std::string characters = value.is_string() ? text(value) : "";
  for (size_t at = 0, size = 0; at < characters.size(); at += size) {
    size = std::max<size_t>(character_bytes(std::string_view(characters).substr(at)), 1);
    all.emplace_back(characters.substr(at, size));
  }
  return all;
}

Value item(const Value& subject, const Value& key) {
  if (subject.is_discarded()) reject(strf("it asks an undefined value for '{}'", printable(text(key))));
  if (subject.is_object()) return subject.contains(text(key)) ? subject[text(key)] : undefined();
  if (!key.is_number_integer()) return undefined();
  const std::vector<Value> all = items(subject);
  const size_t index = key.get<size_t>() + (key.get<int64_t>() < 0 ? all.size() : 0);
  return index < all.size() ? all[index] : undefined();
}

Value slice(const Value& subject, const Value& from, const Value& to, const Value& step) {
  const std::vector<Value> all = items(subject);
  const int64_t size = std::ssize(all);
  const int64_t stride = step.is_null() ? 1 : std::clamp(step.get<int64_t>(), -size - 1, size + 1);
  if (stride == 0) reject("a slice has the step 0");
  const auto place = [&](const Value& given, bool last) {
    const int64_t index = given.is_null() ? (last == (stride > 0) ? size : -1)
                                          : given.get<int64_t>() + (given.get<int64_t>() < 0 ? size : 0);
    return stride > 0 ? std::clamp<int64_t>(index, 0, size) : std::clamp<int64_t>(index, -1, size - 1);
  };
  std::vector<Value> part;
  for (int64_t i = place(from, false), end = place(to, true); stride > 0 ? i < end : i > end; i += stride)
    part.push_back(all[i]);
  return subject.is_string() ? Value(join(part, "", text)) : Value(part);
}

Value apply(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return (a == b || (a.is_discarded() && b.is_discarded())) == (op == "==");
  if (op[0] == '<' || op[0] == '>') return op == "<" ? a < b : op == ">" ? a > b : op == "<=" ? a <= b : a >= b;
  if (op == "in" || op == "not")
    return (b.is_string() ? text(b).find(a.get<std::string>()) != std::string::npos
                          : std::ranges::count(items(b), a) > 0) == (op == "in");
  if (op == "~" || (op == "+" && a.is_string())) {
    std::string both = text(a) + (op == "~" ? text(b) : b.get<std::string>());
    if (both.size() > kLongestText) reject("it makes too long a text");
    return both;
  }
  if (op == "*" && a.is_string())
    return joined(std::vector<std::string>(std::clamp<int64_t>(b.get<int64_t>(), 0, kLongestList) + 1), text(a));
  if (op != "+" || !a.is_array()) return arithmetic(op, a, b);
  Value all = a;
  for (const Value& more : items(b)) all.push_back(more);
  if (all.size() > kLongestList) reject("it makes too long a list");
  return all;
}

bool test(const std::string& name, const Value& subject, const Arguments& arguments) {
  const bool iterable = subject.is_structured() || subject.is_string() || subject.is_discarded();
  const std::map<std::string, bool> plain = {{"defined", !subject.is_discarded()},
                                             {"undefined", subject.is_discarded()},
                                             {"none", subject.is_null()},
                                             {"string", subject.is_string()},
                                             {"mapping", subject.is_object()},
                                             {"iterable", iterable},
                                             {"sequence", iterable},
                                             {"number", subject.is_number() || subject.is_boolean()},
                                             {"integer", subject.is_number_integer()},
                                             {"float", subject.is_number_float()},
                                             {"boolean", subject.is_boolean()},
                                             {"true", subject == true},
                                             {"false", subject == false}};
  if (plain.contains(name)) return plain.at(name);
  if (name == "odd" || name == "even") return truth(arithmetic("%", subject, 2)) == (name == "odd");
  const std::map<std::string, std::string_view> operators = {{"equalto", "=="}, {"eq", "=="}, {"==", "=="},
                                                             {"ne", "!="},      {"!=", "!="}, {"in", "in"},
                                                             {"lt", "<"},       {"gt", ">"}};
  if (!operators.contains(name)) reject(strf("kgen lacks the test '{}'", printable(name)));
  return truth(apply(operators.at(name), subject, arguments.get(0, "", undefined())));
}

Value filter(const std::string& name, const Value& subject, const Arguments& arguments) {
  if (name == "default" || name == "d")
    return subject.is_discarded() || (truth(arguments.get(1, "boolean", false)) && !truth(subject))
               ? arguments.get(0, "", "")
               : subject;
  if (name == "safe") return subject;
  if (name == "int") return subject.is_string() ? parse_integer(text(subject)).value_or(0) : subject.get<int64_t>();
  if (name == "get")
    return subject.contains(text(arguments.get(0, "", ""))) ? item(subject, arguments.positional.at(0))
                                                            : arguments.get(1, "", nullptr);
  if (const Value indent = arguments.get(0, "indent", nullptr); name == "tojson")
    return indent.is_number()
               ? subject.dump(std::clamp(indent.get<int>(), 0, 16), ' ', false, Value::error_handler_t::ignore)
               : dump(subject, false);
  if (const std::optional<Value> result = text_filter(name, subject, arguments)) return *result;

  std::vector<Value> all = items(subject);
  if (name == "length" || name == "count") return all.size();
  if (name == "list" || name == "keys") return all;
  if (name == "first" || name == "last") return item(all, name == "first" ? 0 : -1);
  if (name == "reverse") return slice(subject, nullptr, nullptr, -1);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(name, all, arguments);
  if (name == "join") {
    std::vector<std::string> parts(all.size());
    std::ranges::transform(all, parts.begin(), text);
    return joined(parts, text(arguments.get(0, "d", "")));
  }
  if (name != "items" && name != "values" && name != "map")
    reject(strf("kgen lacks the filter or method '{}'", printable(name)));
  for (Value& value : all) {
    if (name == "map")
      value = arguments.positional.empty() ? item(value, arguments.get(0, "attribute", ""))
                                           : filter(text(arguments.positional[0]), value, {});
    if (name != "map") value = name == "items" ? Value::array({value, item(subject, value)}) : item(subject, value);
  }
  return all;
}

Value call(const std::string& name, const Arguments& arguments) {
  if (name == "namespace" || name == "dict") return arguments.named;
  if (name == "raise_exception")
    refuse("the model's chat template refuses these messages: {}",
           printable(text(arguments.get(0, "message", "")), 300));
  if (name == "strftime_now") {
    const std::time_t now = std::time(nullptr);
    std::tm local{};
    std::array<char, 256> buffer{};
    return std::string(buffer.data(),
                       std::strftime(buffer.data(), buffer.size(), text(arguments.get(0, "format", "")).c_str(),
                                     localtime_r(&now, &local)));
  }
  if (name != "range") reject(strf("kgen lacks the function '{}'", printable(name)));
  const auto number = [&](size_t i, int fallback) {
    return std::clamp(arguments.get(i, "", fallback).get<int64_t>(), -kLongestList, kLongestList);
  };
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t end = number(from_zero ? 0 : 1, 0);
  const int64_t step = number(2, 1);
  Value all = Value::array();
  for (int64_t i = from_zero ? 0 : number(0, 0); step > 0 ? i < end : step < 0 && i > end; i += step) all.push_back(i);
  return all;
}

}  // namespace kgen::jinja
