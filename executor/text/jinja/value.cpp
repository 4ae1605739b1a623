#include "executor/text/jinja/value.h"

#include <cmath>

#include "support/text.h"

namespace kgen::jinja {
namespace {

thread_local Heap* heap = nullptr;

/// What a function's closure may hold beyond the part that the heap counts.
constexpr size_t kClosureBytes = 128;

bool can_be_key(const Value& value) {
  return value.is_text() || value.is_none() || (value.is_number() && !std::isnan(value.real()));
}

}  // namespace

Heap::Heap() { heap = this; }
Heap::~Heap() { heap = nullptr; }

Value::Value(Text text, bool markup)
    : data_(String{.text = std::allocate_shared<Text>(Metered<Text>(), std::move(text)), .markup = markup}) {}

Value::Value(List list) : data_(&heap->lists_.emplace_back(std::move(list))) {}

Value::Value(Dict dict) : data_(&heap->dicts_.emplace_back(std::move(dict))) {}

Value Value::function(Function body) {
  Budget::take_memory(kClosureBytes);
  Value value;
  value.data_ = &heap->functions_.emplace_back(std::move(body));
  return value;
}

bool Value::is_mapping() const { return dict() && !dict()->is_object; }

const Text& Value::text() const {
  if (!is_text()) reject_as("a string");
  return *get<String>()->text;
}

int64_t Value::whole() const {
  if (!is_whole()) reject_as("a whole number");
  return get<bool>() ? static_cast<int64_t>(*get<bool>()) : *get<int64_t>();
}

double Value::real() const {
  if (!is_number()) reject_as("a number");
  return is_whole() ? static_cast<double>(whole()) : *get<double>();
}

bool Value::truth() const {
  if (is_number()) return real() != 0;
  if (is_text()) return !text().empty();
  if (list()) return list()->kind == List::kGenerator || !list()->items.empty();
  if (is_mapping()) return !dict()->entries().empty();
  return !is_undefined() && !is_none();
}

std::string Value::description() const {
  if (is_undefined()) return strf("'{}', which is undefined", printable(get<Undefined>()->name));
  if (is_none()) return "none";
  if (is_number()) return "a number";
  if (is_text()) return "a string";
  if (list()) return "a list";
  if (dict()) return is_mapping() ? "a dict" : "a namespace";
  return "a function";
}

void Value::reject_as(std::string_view wanted) const {
  reject(strf("it needs {}, and gets {}", wanted, description()));
}

bool Dict::KeyOrder::operator()(const Value& a, const Value& b) const {
  if (a.is_text() && b.is_text()) return a.text() < b.text();
  if (a.is_whole() && b.is_whole()) return a.whole() < b.whole();
  if (a.is_number() && b.is_number()) return a.real() < b.real();
  return std::pair(a.is_text(), a.is_number()) < std::pair(b.is_text(), b.is_number());
}

const Value* Dict::find(const Value& key) const {
  constexpr int kCost = 60;
  Budget::spend(kCost);
  const auto found = can_be_key(key) ? positions_.find(key) : positions_.end();
  return found == positions_.end() ? nullptr : &entries_[found->second].second;
}

void Dict::set(const Value& key, const Value& value) {
  if (!can_be_key(key)) key.reject_as("a string or a number as a key");
  const auto [position, fresh] = positions_.try_emplace(key, entries_.size());
  if (fresh) entries_.emplace_back(key, Value());
  entries_[position->second].second = value;
}

Value Arguments::get(size_t position, std::string_view name, const Value& fallback) const {
  if (position < positional.size()) return positional[position];
  Budget::spend(4 * std::ssize(named));
  for (const auto& [key, value] : named)
    if (key == name) return value;
  return fallback;
}

Value Arguments::required(size_t position, std::string_view name) const { return get(position, name, Undefined{name}); }

Arguments Arguments::from(size_t first) const {
  const auto skipped = static_cast<ptrdiff_t>(std::min(first, positional.size()));
  return {.positional = Values(positional.begin() + skipped, positional.end()), .named = named};
}

}  // namespace kgen::jinja
