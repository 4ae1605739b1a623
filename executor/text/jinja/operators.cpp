#include "executor/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "executor/text/jinja/library.h"
#include "executor/text/jinja/printing.h"
#include "support/arithmetic.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

bool are_alike_lists(const Value& a, const Value& b) {
  return a.list() && b.list() && (a.list()->kind == List::kTuple) == (b.list()->kind == List::kTuple);
}

[[noreturn]] void reject_operands(std::string_view op, const Value& a, const Value& b) {
  reject(strf("it applies {} to {} and {}", op, a.description(), b.description()));
}

[[noreturn]] void reject_overflow() { reject("it makes a whole number past 64 bits"); }

int64_t whole_power(int64_t base, int64_t exponent) {
  if (base >= -1 && base <= 1) exponent = exponent == 0 ? 0 : 2 - exponent % 2;
  int64_t result = 1;
  for (; exponent > 0; exponent--)
    if (__builtin_mul_overflow(result, base, &result)) reject_overflow();
  return result;
}

/// Python's quotient rounds down, and so its remainder has the divisor's sign.
int64_t whole_result(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 0;
  if (op == "**") return whole_power(a, b);
  if (op == "//" || op == "%") {
    if (b == -1) return op == "%" ? 0 : whole_result("-", 0, a);
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    return op == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
  }
  const bool overflows = op == "+"   ? __builtin_add_overflow(a, b, &result)
                         : op == "-" ? __builtin_sub_overflow(a, b, &result)
                                     : __builtin_mul_overflow(a, b, &result);
  if (overflows) reject_overflow();
  return result;
}

double real_result(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  if (op == "**") return std::pow(a, b);
  const double rest = std::fmod(a, b);
  const double remainder = rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
  return op == "%" ? remainder : std::round((a - remainder) / b);
}

Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) reject_operands(op, a, b);
  if (b.real() == 0 && (op == "/" || op == "//" || op == "%")) reject("it divides by zero");
  const bool whole = a.is_whole() && b.is_whole() && op != "/" && (op != "**" || b.whole() >= 0);
  return whole ? Value(whole_result(op, a.whole(), b.whole())) : Value(real_result(op, a.real(), b.real()));
}

template <class Sequence>
Sequence repeated(const Sequence& items, int64_t times) {
  Sequence result;
  if (items.empty() || times <= 0) return result;
  // The allocator refuses far less than this, and the container itself would fail on more.
  constexpr int64_t kMost = int64_t{1} << 40;
  result.reserve(std::min(saturating_product(std::ssize(items), times), kMost));
  for (int64_t i = 0; i < times; i++) result.insert(result.end(), items.begin(), items.end());
  return result;
}

Value joined_texts(const Value& a, const Value& b) {
  if (!a.is_markup() && !b.is_markup()) return a.text() + b.text();
  const auto as_markup = [](const Value& part) { return part.is_markup() ? part.text() : escaped(part.text()); };
  return {as_markup(a) + as_markup(b), true};
}

std::optional<Value> own_item(const Value& subject, const Value& key) {
  if (subject.is_undefined()) subject.reject_as(strf("something that has '{}'", printable(utf8_of(str(key)))));
  if (subject.dict()) {
    const Value* found = subject.dict()->find(key);
    return found ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_whole() || (!subject.is_text() && !subject.list())) return std::nullopt;
  const int64_t index = key.whole() + (key.whole() < 0 ? length(subject) : 0);
  if (index < 0 || index >= length(subject)) return std::nullopt;
  return subject.list() ? subject.list()->items[index] : Value(subject.text().substr(index, 1));
}

std::optional<Value> bound_method(const Value& subject, std::string_view name) {
  const Filter method = find_method(subject, name);
  if (!method) return std::nullopt;
  return Value::function([=](const Arguments& arguments) { return method(subject, arguments); });
}

template <class Sequence>
Sequence sliced(const Sequence& all, const Value& from, const Value& to, const Value& step) {
  const int64_t size = std::ssize(all);
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.whole(), -size - 1, size + 1);
  if (stride == 0) reject("a slice has the step 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto place = [&](const Value& given, int64_t fallback) {
    return given.is_none() ? fallback : std::clamp(given.whole() + (given.whole() < 0 ? size : 0), lowest, highest);
  };
  const int64_t end = place(to, stride > 0 ? highest : lowest);
  Sequence part;
  for (int64_t i = place(from, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end; i += stride)
    part.push_back(all[i]);
  return part;
}

}  // namespace

bool equal(const Value& a, const Value& b) {
  const Budget::Level level;
  if (a.is_whole() && b.is_whole()) return a.whole() == b.whole();
  if (a.is_number() && b.is_number()) return a.real() == b.real();
  if (a.is_text() && b.is_text()) return a.text() == b.text();
  if (are_alike_lists(a, b)) return a.list() == b.list() || std::ranges::equal(a.list()->items, b.list()->items, equal);
  if (a.dict() && a.dict() == b.dict()) return true;
  if (a.is_mapping() && b.is_mapping())
    return length(a) == length(b) && std::ranges::all_of(a.dict()->entries(), [&](const Dict::Entry& entry) {
             const Value* other = b.dict()->find(entry.first);
             return other && equal(entry.second, *other);
           });
  return (a.is_none() && b.is_none()) || (a.is_undefined() && b.is_undefined());
}

bool less(const Value& a, const Value& b) {
  const Budget::Level level;
  if (a.is_whole() && b.is_whole()) return a.whole() < b.whole();
  if (a.is_number() && b.is_number()) return a.real() < b.real();
  if (a.is_text() && b.is_text()) return a.text() < b.text();
  if (!are_alike_lists(a, b)) reject_operands("<", a, b);
  const auto [left, right] = std::ranges::mismatch(a.list()->items, b.list()->items, equal);
  return right != b.list()->items.end() && (left == a.list()->items.end() || less(*left, *right));
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is_text()) return whole.text().find(part.text()) != Text::npos;
  if (whole.is_mapping()) return whole.dict()->find(part) != nullptr;
  return std::ranges::any_of(elements(whole), [&](const Value& element) { return equal(element, part); });
}

bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not") return contains(b, a) == (op == "in");
  return (op[0] == '<' ? less(a, b) : less(b, a)) || (op.ends_with('=') && equal(a, b));
}

Value calculate(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return str(a) + str(b);
  if (op == "%" && a.is_text()) return percent_format(a.text(), b);
  if (op == "+" && a.is_text() && b.is_text()) return joined_texts(a, b);
  if (op == "+" && are_alike_lists(a, b)) {
    List both = *a.list();
    both.items.insert(both.items.end(), b.list()->items.begin(), b.list()->items.end());
    return both;
  }
  if (op == "*" && a.is_whole() && (b.is_text() || b.list())) return calculate(op, b, a);
  if (op == "*" && a.is_text()) return repeated(a.text(), b.whole());
  if (op == "*" && a.list()) return List{.items = repeated(a.list()->items, b.whole()), .kind = a.list()->kind};
  return arithmetic(op, a, b);
}

Values elements(const Value& value) {
  if (value.list()) return value.list()->items;
  Values all;
  all.reserve(length(value));
  if (value.is_text())
    for (const char32_t c : value.text()) all.emplace_back(Text(1, c));
  if (value.dict())
    for (const Dict::Entry& entry : value.dict()->entries()) all.push_back(entry.first);
  return all;
}

int64_t length(const Value& value) {
  if (value.is_text()) return std::ssize(value.text());
  if (value.list()) return std::ssize(value.list()->items);
  if (value.is_mapping()) return std::ssize(value.dict()->entries());
  if (!value.is_undefined()) value.reject_as("a list, a dict or a string");
  return 0;
}

Value item(const Value& subject, const Value& key) {
  if (const std::optional<Value> found = own_item(subject, key)) return *found;
  return (key.is_text() ? bound_method(subject, utf8_of(key.text())) : std::nullopt).value_or(Undefined{"an item"});
}

Value attribute(const Value& subject, std::string_view name) {
  if (const std::optional<Value> method = bound_method(subject, name)) return *method;
  return own_item(subject, text_from(name)).value_or(Undefined{name});
}

Value slice(const Value& subject, const Value& from, const Value& to, const Value& step) {
  if (subject.is_text()) return sliced(subject.text(), from, to, step);
  if (subject.is_undefined()) subject.reject_as("a list or a string");
  if (!subject.list()) return Undefined{"a slice"};
  return List{.items = sliced(subject.list()->items, from, to, step), .kind = subject.list()->kind};
}

}  // namespace kgen::jinja
