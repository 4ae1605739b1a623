#include "executor/json_fields.h"

#include <cmath>

namespace kgen {
namespace {

constexpr int kDeepest = 32;
/// An object finds a key by looking at all the others, so its size costs its square.
constexpr int kMostKeys = 1024;

}  // namespace

Json parse_json(std::string_view text) {
  if (text.size() > kMostRequestBytes)
    refuse("the JSON has {} bytes, past the limit of {} MiB. Shorten it", text.size(), kMostRequestBytes >> 20);
  // A first pass keeps nothing, and refuses what would be slow to keep.
  std::array<int, kDeepest + 2> keys{};
  const auto within_limits = [&](int depth, Json::parse_event_t event, Json&) {
    if (depth > kDeepest) refuse("the JSON is nested more than {} deep. Flatten it", kDeepest);
    if (event == Json::parse_event_t::object_start) keys[depth + 1] = 0;
    if (event == Json::parse_event_t::key && ++keys[depth] > kMostKeys)
      refuse("an object of the JSON has more than {} keys. Use fewer", kMostKeys);
    return false;
  };
  try {
    std::ignore = Json::parse(text, within_limits);
    return Json::parse(text);
  } catch (const Json::exception& error) {
    // The library's message starts with the name of its exception, in brackets.
    const std::string_view why = error.what();
    refuse("this is not JSON: {}", printable(why.substr(why.find("] ") + 2), 300));
  }
}

void wrong(const std::string& key, const Json& value, std::string_view wanted) {
  throw FieldError(key, strf("'{}' is {}. Give {}", printable(key), printable(value.dump(), 40), wanted));
}

int64_t whole_number(const std::string& key, const Json& value, int64_t lowest, int64_t highest) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (!(number >= static_cast<double>(lowest) && number <= static_cast<double>(highest)) ||
      number != std::trunc(number))
    wrong(key, value, strf("a whole number from {} to {}", lowest, highest));
  return static_cast<int64_t>(number);
}

double real_number(const std::string& key, const Json& value, double lowest, double highest) {
  if (!value.is_number() || value < lowest || value > highest)
    wrong(key, value, strf("a number from {} to {}", lowest, highest));
  return value;
}

bool truth_value(const std::string& key, const Json& value) {
  if (!value.is_boolean()) wrong(key, value, "true or false");
  return value;
}

const std::string& string_value(const std::string& key, const Json& value) {
  if (!value.is_string()) wrong(key, value, "a string");
  return value.get_ref<const std::string&>();
}

void expect_objects(const std::string& key, const Json& value) {
  if (!value.is_array() || !std::ranges::all_of(value, &Json::is_object)) wrong(key, value, "a list of objects");
}

}  // namespace kgen
