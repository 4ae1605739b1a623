#include "executor/text/jinja/library.h"

#include <cmath>
#include <ctime>

#include "executor/text/jinja/operators.h"
#include "executor/text/jinja/printing.h"
#include "support/error.h"

namespace kgen::jinja {
namespace {

constexpr int kLookUpCost = 150;

Filter find_in(const Filters& table, std::string_view name) {
  Budget::spend(kLookUpCost);
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

Value dict_get(const Value& dict, const Arguments& arguments) {
  const Value* found = dict.dict()->find(arguments.required(0, "key"));
  return found ? *found : arguments.get(1, "default", None{});
}

Value dict_keys(const Value& dict, const Arguments& /*none*/) { return List{elements(dict)}; }

Value dict_values(const Value& dict, const Arguments& /*none*/) {
  List all;
  for (const auto& [key, value] : dict.dict()->entries()) all.items.push_back(value);
  return all;
}

Value dict_items(const Value& dict, const Arguments& /*none*/) {
  List all;
  for (const auto& [key, value] : dict.dict()->entries())
    all.items.emplace_back(List{.items = {key, value}, .kind = List::kTuple});
  return all;
}

// transformers forbids the next two, but llama.cpp does not, and templates that were written for it use them.
Value list_append(const Value& list, const Arguments& arguments) {
  list.list()->items.push_back(arguments.required(0, "object"));
  return None{};
}

Value list_pop(const Value& list, const Arguments& arguments) {
  Values& items = list.list()->items;
  const int64_t given = arguments.get(0, "index", -1).whole();
  const int64_t index = given + (given < 0 ? std::ssize(items) : 0);
  if (index < 0 || index >= std::ssize(items)) reject("it pops an item that the list lacks");
  Budget::spend(8 * (std::ssize(items) - index));
  Value taken = items[index];
  items.erase(items.begin() + index);
  return taken;
}

bool is_same(const Value& a, const Value& b) {
  if (a.list() || a.dict()) return a.list() == b.list() && a.dict() == b.dict();
  const auto kind = [](const Value& value) { return std::pair(value.get<bool>() != nullptr, value.is_whole()); };
  return !a.is_undefined() && kind(a) == kind(b) && equal(a, b);
}

bool is_iterable(const Value& value) {
  return value.is_text() || value.list() || value.is_mapping() || value.is_undefined();
}

bool has_remainder(const Value& value, const Value& divisor, int remainder) {
  if (!value.is_number()) value.reject_as("a number");
  return equal(calculate("%", value, divisor), remainder);
}

/// The second value is the test's argument, if it has one.
using Test = bool (*)(const Value&, const Value&);

const std::map<std::string_view, Test>& tests() {
  using V = const Value&;
  static const std::map<std::string_view, Test> kTests = {
      {"boolean", [](V x, V) { return x.get<bool>() != nullptr; }},
      {"callable", [](V x, V) { return x.get<const Function*>() != nullptr || x.is_undefined(); }},
      {"defined", [](V x, V) { return !x.is_undefined(); }},
      {"divisibleby", [](V x, V divisor) { return has_remainder(x, divisor, 0); }},
      {"even", [](V x, V) { return has_remainder(x, 2, 0); }},
      {"false", [](V x, V) { return is_same(x, false); }},
      {"float", [](V x, V) { return x.get<double>() != nullptr; }},
      {"integer", [](V x, V) { return x.get<int64_t>() != nullptr; }},
      {"iterable", [](V x, V) { return is_iterable(x); }},
      {"lower", [](V x, V) { return string_methods().at("islower")(str(x), {}).truth(); }},
      {"mapping", [](V x, V) { return x.is_mapping(); }},
      {"none", [](V x, V) { return x.is_none(); }},
      {"number", [](V x, V) { return x.is_number(); }},
      {"odd", [](V x, V) { return has_remainder(x, 2, 1); }},
      {"sameas", is_same},
      {"sequence", [](V x, V) { return is_iterable(x) && !(x.list() && x.list()->kind == List::kGenerator); }},
      {"string", [](V x, V) { return x.is_text(); }},
      {"true", [](V x, V) { return is_same(x, true); }},
      {"undefined", [](V x, V) { return x.is_undefined(); }},
      {"upper", [](V x, V) { return string_methods().at("isupper")(str(x), {}).truth(); }},
  };
  return kTests;
}

Value make_dict(const Arguments& arguments) {
  Dict dict;
  for (const Value& given : arguments.positional) {
    if (!given.is_mapping()) given.reject_as("a dict");
    for (const auto& [key, value] : given.dict()->entries()) dict.set(key, value);
  }
  for (const auto& [name, value] : arguments.named) dict.set(text_from(name), value);
  return dict;
}

Value make_namespace(const Arguments& arguments) {
  Value object = make_dict(arguments);
  object.dict()->is_object = true;
  return object;
}

Value make_range(const Arguments& arguments) {
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t end = arguments.required(from_zero ? 0 : 1, "stop").whole();
  const int64_t step = arguments.get(2, "step", 1).whole();
  if (step == 0) reject("a range has the step 0");
  List all;
  for (int64_t i = from_zero ? 0 : arguments.positional[0].whole(); step > 0 ? i < end : i > end;) {
    all.items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return all;
}

Value raise_exception(const Arguments& arguments) {
  refuse("the model's chat template refuses these messages: {}",
         printable(utf8_of(str(arguments.required(0, "message"))), 300));
}

Value strftime_now(const Arguments& arguments) {
  constexpr int kCost = 5000;
  Budget::spend(kCost);
  const Text& pattern = arguments.required(0, "format").text();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 1024> buffer{};
  const size_t size = std::strftime(buffer.data(), buffer.size(), utf8_of(pattern).c_str(), localtime_r(&now, &local));
  char32_t mark = 0;
  for (const char32_t c : pattern) mark |= c & kTyped;
  return text_from({buffer.data(), size}, mark);
}

}  // namespace

Filter find_method(const Value& subject, std::string_view name) {
  static const Filters kOfDicts = {
      {"get", dict_get}, {"items", dict_items}, {"keys", dict_keys}, {"values", dict_values}};
  static const Filters kOfLists = {{"append", list_append}, {"pop", list_pop}};
  if (subject.is_text()) return find_in(string_methods(), name);
  if (subject.is_mapping()) return find_in(kOfDicts, name);
  return subject.list() ? find_in(kOfLists, name) : nullptr;
}

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  const Budget::Level level;
  Filter filter = find_in(scalar_filters(), name);
  if (!filter) filter = find_in(sequence_filters(), name);
  // Templates that were written for llama.cpp use methods as filters too.
  if (!filter) filter = find_method(subject, name);
  if (!filter) reject(strf("kgen lacks the filter '{}'", printable(name)));
  return filter(subject, arguments);
}

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kComparisons = {
      {"==", "=="}, {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="},         {"<", "<"},
      {"lt", "<"},  {"lessthan", "<"}, {">", ">"},        {"gt", ">"},  {"greaterthan", ">"}, {"<=", "<="},
      {"le", "<="}, {">=", ">="},      {"ge", ">="},      {"in", "in"}};
  Budget::spend(kLookUpCost);
  const Value other = arguments.required(0, "other");
  if (const auto test = tests().find(name); test != tests().end()) return test->second(subject, other);
  if (!kComparisons.contains(name)) reject(strf("kgen lacks the test '{}'", printable(name)));
  return compare(kComparisons.at(name), subject, other);
}

Value find_function(std::string_view name) {
  static const std::map<std::string_view, Value (*)(const Arguments&)> kFunctions = {
      {"dict", make_dict},
      {"namespace", make_namespace},
      {"raise_exception", raise_exception},
      {"range", make_range},
      {"strftime_now", strftime_now}};
  const auto found = kFunctions.find(name);
  return found == kFunctions.end() ? Undefined{name} : Value::function(found->second);
}

}  // namespace kgen::jinja
