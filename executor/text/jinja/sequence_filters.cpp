// Jinja's filters of lists and dicts.
#include <algorithm>

#include "executor/text/jinja/library.h"
#include "executor/text/jinja/operators.h"
#include "executor/text/jinja/printing.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

Value generator(Values items) { return List{.items = std::move(items), .kind = List::kGenerator}; }

/// Follows a path such as "function.name". None is the value itself.
Value follow(Value value, const Value& path) {
  if (!path.is_text()) return path.is_none() ? value : item(value, path);
  for (const Value& step : elements(string_methods().at("split")(path, {.positional = {"."}}))) {
    const std::optional<int64_t> index = parse_integer(utf8_of(step.text()));
    value = item(value, index ? Value(*index) : step);
  }
  return value;
}

/// An element with what it is ordered by.
struct Keyed {
  Value key;
  Value element;
};

LinkedList<Keyed> keyed(const Values& all, const Value& case_sensitive, const Value& path) {
  LinkedList<Keyed> result;
  for (const Value& element : all) {
    const Value key = follow(element, path);
    result.push_back({.key = key.is_text() && !case_sensitive.truth() ? lower(key.text()) : key, .element = element});
  }
  return result;
}

Value sorted(LinkedList<Keyed> all, const Value& reverse) {
  all.sort([&](const Keyed& a, const Keyed& b) { return reverse.truth() ? less(b.key, a.key) : less(a.key, b.key); });
  List result;
  for (const Keyed& one : all) result.items.push_back(one.element);
  return result;
}

Value sort(const Value& value, const Arguments& arguments) {
  return sorted(
      keyed(elements(value), arguments.get(1, "case_sensitive", false), arguments.get(2, "attribute", None{})),
      arguments.get(0, "reverse", false));
}

Value items(const Value& value, const Arguments& /*none*/) {
  if (value.is_undefined()) return generator({});
  if (!value.is_mapping()) value.reject_as("a dict");
  return generator(elements(find_method(value, "items")(value, {})));
}

Value dictsort(const Value& value, const Arguments& arguments) {
  if (!value.is_mapping()) value.reject_as("a dict");
  const int position = arguments.get(1, "by", "key").text() == U"value" ? 1 : 0;
  return sorted(keyed(elements(items(value, {})), arguments.get(0, "case_sensitive", false), position),
                arguments.get(2, "reverse", false));
}

/// For the filters whose arguments are `case_sensitive` and `attribute`.
LinkedList<Keyed> keyed(const Value& value, const Arguments& arguments) {
  return keyed(elements(value), arguments.get(0, "case_sensitive", false), arguments.get(1, "attribute", None{}));
}

template <bool Largest>
Value extreme(const Value& value, const Arguments& arguments) {
  const LinkedList<Keyed> all = keyed(value, arguments);
  if (all.empty()) return Undefined{"the extreme of nothing"};
  return (Largest ? std::ranges::max_element(all, less, &Keyed::key) : std::ranges::min_element(all, less, &Keyed::key))
      ->element;
}

Value unique(const Value& value, const Arguments& arguments) {
  Dict seen;
  Values result;
  for (const auto& [key, element] : keyed(value, arguments)) {
    if (!seen.find(key)) result.push_back(element);
    seen.set(key, true);
  }
  return generator(result);
}

/// Jinja's select, reject and map take any false value, none too, as empty.
Values elements_if_any(const Value& value) { return value.truth() ? elements(value) : Values(); }

template <bool Keeps, bool ByAttribute>
Value choose(const Value& value, const Arguments& arguments) {
  const Arguments test = arguments.from(ByAttribute ? 1 : 0);
  const Arguments rest = test.from(1);
  const std::string name = test.positional.empty() ? "" : utf8_of(test.positional[0].text());
  Values result;
  for (const Value& element : elements_if_any(value)) {
    const Value subject = ByAttribute ? follow(element, arguments.required(0, "attribute")) : element;
    if ((name.empty() ? subject.truth() : apply_test(name, subject, rest)) == Keeps) result.push_back(element);
  }
  return generator(result);
}

Value map(const Value& value, const Arguments& arguments) {
  const Arguments rest = arguments.from(1);
  const Value fallback = arguments.get(SIZE_MAX, "default", None{});
  Values all = elements_if_any(value);
  for (Value& element : all) {
    if (arguments.positional.empty()) {
      element = follow(element, arguments.required(0, "attribute"));
      if (element.is_undefined() && !fallback.is_none()) element = fallback;
    } else {
      element = apply_filter(utf8_of(arguments.positional[0].text()), element, rest);
    }
  }
  return generator(all);
}

Value join(const Value& value, const Arguments& arguments) {
  List parts{elements(value)};
  for (Value& part : parts.items) part = str(follow(part, arguments.get(1, "attribute", None{})));
  return string_methods().at("join")(str(arguments.get(0, "d", "")), {.positional = {parts}});
}

Value sum(const Value& value, const Arguments& arguments) {
  Value total = arguments.get(1, "start", 0);
  for (const Value& element : elements(value))
    total = calculate("+", total, follow(element, arguments.get(0, "attribute", None{})));
  return total;
}

template <int Index>
Value end_of(const Value& value, const Arguments& /*none*/) {
  return item(value.list() || value.is_text() ? value : List{elements(value)}, Index);
}

Value reverse(const Value& value, const Arguments& /*none*/) {
  return slice(value.is_text() ? value : generator(elements(value)), None{}, None{}, -1);
}

Value count(const Value& value, const Arguments& /*none*/) { return length(value); }

Value to_list(const Value& value, const Arguments& /*none*/) { return List{elements(value)}; }

}  // namespace

const Filters& sequence_filters() {
  static const Filters kFilters = {
      {"count", count},
      {"dictsort", dictsort},
      {"first", end_of<0>},
      {"items", items},
      {"join", join},
      {"last", end_of<-1>},
      {"length", count},
      {"list", to_list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", choose<false, false>},
      {"rejectattr", choose<false, true>},
      {"reverse", reverse},
      {"select", choose<true, false>},
      {"selectattr", choose<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return kFilters;
}

}  // namespace kgen::jinja
