// The part of Jinja that chat templates use, with trim_blocks and lstrip_blocks on, as they expect. A template is
// compiled into closures. What is not here is refused by name, when it is reached.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>

namespace kgen::jinja {

/// "Discarded" stands for undefined.
using Value = nlohmann::ordered_json;

std::string render(std::string_view source, const Value& variables);

// ---- Between its parts ----

struct Arguments {
  std::vector<Value> positional;
  Value named = Value::object();

  Value get(size_t index, const char* name, const Value& fallback) const;
};

struct State {
  std::vector<Value> scopes;
  std::map<std::string, std::function<Value(State&, const Arguments&)>> macros;
  std::string output;
  enum Jump : uint8_t { kNone, kBreak, kContinue } jump = kNone;
  int64_t work = 0;

  /// Null if it is undefined.
  Value* find(const std::string& name);
  /// Refuses a template that would run for long or fill the memory.
  void spend(size_t amount);
};

using Expression = std::function<Value(State&)>;

/// Reads the inside of one tag.
class Reader {
 public:
  Reader(std::string_view source, size_t& position) : source_(source), at_(position) {}

  /// Takes a word or a symbol if it comes next.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  bool sees(std::string_view token);
  std::string name();
  Expression expression(bool conditional = true);
  [[noreturn]] void fail(const std::string& why) const;

 private:
  using Call = std::function<Arguments(State&)>;

  Expression binary(int level);
  Expression filtered();
  Expression postfix(Expression subject);
  Expression subscript(const Expression& subject);
  Expression primary();
  Expression sequence(std::string_view close, std::vector<Expression> items);
  Call arguments();
  std::string string();
  void descend();

  std::string_view source_;
  size_t& at_;
  int nodes_ = 0;
};

[[noreturn]] void reject(const std::string& why);
Value undefined();
bool truth(const Value& value);
std::string text(const Value& value);
/// What a loop over it visits.
std::vector<Value> items(const Value& value);
Value item(const Value& subject, const Value& key);
Value slice(const Value& subject, const Value& from, const Value& to, const Value& step);
Value apply(std::string_view op, const Value& a, const Value& b);
bool test(const std::string& name, const Value& subject, const Arguments& arguments);
/// Filters and methods share their names.
Value filter(const std::string& name, const Value& subject, const Arguments& arguments);
Value call(const std::string& name, const Arguments& arguments);

}  // namespace kgen::jinja
