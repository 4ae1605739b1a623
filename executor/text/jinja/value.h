// A template's values, which behave as Python's do. Copies of a list or a dict are the same object.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <variant>

#include "executor/text/jinja/text.h"

namespace kgen::jinja {

class Value;
class Dict;
struct List;
struct Arguments;
using Values = Vector<Value>;
using Function = std::function<Value(const Arguments&)>;

struct Undefined {
  std::string_view name = "a value";
};
struct None {};
struct String {
  std::shared_ptr<const Text> text;
  bool markup = false;  ///< It has been through `safe`, so what is added to it gets escaped.
};

class Value {
 public:
  // NOLINTBEGIN(google-explicit-constructor): these are the values of the language.
  Value(Undefined undefined = {}) : data_(undefined) {}
  Value(None none) : data_(none) {}
  Value(bool truth) : data_(truth) {}
  template <std::integral T>
  Value(T whole) : data_(static_cast<int64_t>(whole)) {}
  Value(double real) : data_(real) {}
  Value(Text text, bool markup = false);
  Value(TextView text) : Value(Text(text)) {}
  Value(const char* utf8) : Value(text_from(utf8)) {}
  Value(List list);
  Value(Dict dict);
  // NOLINTEND(google-explicit-constructor)
  static Value function(Function body);

  /// Null for a value of another kind.
  template <class T>
  const T* get() const {
    return std::get_if<T>(&data_);
  }
  List* list() const { return get<List*>() ? *get<List*>() : nullptr; }
  Dict* dict() const { return get<Dict*>() ? *get<Dict*>() : nullptr; }

  bool is_undefined() const { return get<Undefined>() != nullptr; }
  bool is_none() const { return get<None>() != nullptr; }
  bool is_text() const { return get<String>() != nullptr; }
  bool is_markup() const { return is_text() && get<String>()->markup; }
  /// As in Python, a bool is a whole number too.
  bool is_whole() const { return get<int64_t>() != nullptr || get<bool>() != nullptr; }
  bool is_number() const { return is_whole() || get<double>() != nullptr; }
  bool is_mapping() const;

  // Each rejects a value of another kind.
  const Text& text() const;
  int64_t whole() const;
  double real() const;

  bool truth() const;
  /// Such as "a list", or "'x', which is undefined".
  std::string description() const;
  [[noreturn]] void reject_as(std::string_view wanted) const;

 private:
  std::variant<Undefined, None, bool, int64_t, double, String, List*, Dict*, const Function*> data_;
};

struct List {
  /// Jinja's filters give generators, which are true even when they are empty.
  enum Kind : uint8_t { kList, kTuple, kGenerator };

  Values items;
  Kind kind = kList;
};

/// It keeps the order in which its keys came.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  /// Null for a key that it lacks.
  const Value* find(const Value& key) const;
  void set(const Value& key, const Value& value);
  const Vector<Entry>& entries() const { return entries_; }
  Value& value_at(size_t position) { return entries_[position].second; }

  bool is_object = false;  ///< A namespace or a loop, which has attributes and is no mapping.

 private:
  struct KeyOrder {
    bool operator()(const Value& a, const Value& b) const;
  };

  Vector<Entry> entries_;
  std::map<Value, size_t, KeyOrder, Metered<std::pair<const Value, size_t>>> positions_;
};

struct Arguments {
  Values positional;
  Vector<std::pair<std::string_view, Value>> named;

  /// The argument at this position, else that of this name, else the fallback.
  Value get(size_t position, std::string_view name, const Value& fallback) const;
  Value required(size_t position, std::string_view name) const;
  /// The positional ones from `first` on, and all the named.
  Arguments from(size_t first) const;
};

/// While it lives, it owns its thread's lists, dicts and functions. They may form cycles, or chains too long to free
/// recursively, so they all go at the end.
class Heap {
 public:
  Heap();
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  ~Heap();

 private:
  friend class Value;

  std::deque<List, Metered<List>> lists_;
  std::deque<Dict, Metered<Dict>> dicts_;
  std::deque<Function, Metered<Function>> functions_;
};

}  // namespace kgen::jinja
