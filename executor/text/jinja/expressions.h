// Expressions, which are compiled into closures by recursive descent.
#pragma once

#include <unordered_map>

#include "executor/text/jinja/scanner.h"

namespace kgen::jinja {

/// The variables of the template, of one turn of a loop, or of one call of a macro.
struct Scope : std::enable_shared_from_this<Scope> {
  using Variable = std::pair<const std::string_view, Value>;

  std::shared_ptr<Scope> outer;
  std::unordered_map<std::string_view, Value, std::hash<std::string_view>, std::equal_to<>, Metered<Variable>>
      variables;

  std::shared_ptr<Scope> inner();
  /// The innermost variable of this name, else a function of the library, else undefined.
  Value find(std::string_view name) const;
};

class Expression {
 public:
  Expression() = default;
  template <class Closure>
  explicit Expression(Closure closure) : closure_(std::allocate_shared<Body>(Metered<Body>(), std::move(closure))) {}

  explicit operator bool() const { return closure_ != nullptr; }
  Value operator()(Scope& scope) const {
    const Budget::Level level;
    return (*closure_)(scope);
  }

 private:
  using Body = std::function<Value(Scope&)>;
  std::shared_ptr<const Body> closure_;
};

/// One expression. Without `conditional` it stops before an `if`.
Expression read_expression(Scanner& in, bool conditional = true);
/// The same, or several with commas between them, which make a tuple.
Expression read_tuple(Scanner& in, bool conditional = true);
/// A chain such as `trim | upper`, applied to `subject`.
Expression read_filters(Scanner& in, const Expression& subject);

}  // namespace kgen::jinja
