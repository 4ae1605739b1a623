#include "executor/text/jinja/expressions.h"

#include <algorithm>

#include "executor/text/jinja/library.h"
#include "executor/text/jinja/operators.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

/// These bound the depth of the calls that read, run and free one expression.
constexpr int kMostNesting = 48;
constexpr int kMostOperators = 1000;
/// Of a closure, which the budget's allocator does not see.
constexpr size_t kClosureBytes = 96;

Expression constant(const Value& value) {
  return Expression([value](Scope&) { return value; });
}

/// A call's arguments, before they are evaluated. Those without a name are positional.
struct ArgumentList {
  Vector<std::pair<std::string_view, Expression>> all;

  Arguments operator()(Scope& scope) const {
    Arguments given;
    for (const auto& [name, expression] : all) {
      if (name.empty()) {
        given.positional.push_back(expression(scope));
      } else {
        given.named.emplace_back(name, expression(scope));
      }
    }
    return given;
  }
};

Value call(const Value& callee, const Arguments& arguments) {
  if (callee.is_undefined())
    reject(strf("kgen lacks the function or method '{}', or this value does", callee.get<Undefined>()->name));
  if (!callee.get<const Function*>()) callee.reject_as("something to call");
  return (**callee.get<const Function*>())(arguments);
}

Expression sequence_of(const Vector<Expression>& items, List::Kind kind) {
  return Expression([=](Scope& scope) {
    List list{.kind = kind};
    for (const Expression& one : items) list.items.push_back(one(scope));
    return Value(std::move(list));
  });
}

class Reader {
 public:
  explicit Reader(Scanner& in) : in_(in) {}

  Expression expression(bool conditional = true) {
    if (++nesting_ > kMostNesting) reject("an expression is too long, or nested too deeply");
    Expression value = either();
    while (conditional && accept_operator({"if"})) {
      const Expression condition = either();
      const Expression otherwise = in_.accept("else") ? expression() : constant(Undefined{});
      value = Expression([=](Scope& scope) { return condition(scope).truth() ? value(scope) : otherwise(scope); });
    }
    nesting_--;
    return value;
  }

  Expression tuple(bool conditional) {
    Vector<Expression> items = {expression(conditional)};
    if (!in_.sees(",")) return items[0];
    while (in_.accept(",") && !in_.sees(")")) items.push_back(expression(conditional));
    return sequence_of(items, List::kTuple);
  }

  Expression filter(const Expression& subject) {
    const std::string_view name = in_.name();
    const ArgumentList given = arguments();
    return Expression([=](Scope& scope) {
      const Value value = subject(scope);
      return apply_filter(name, value, given(scope));
    });
  }

  std::optional<std::string_view> accept_operator(std::initializer_list<std::string_view> operators) {
    const auto* found = std::ranges::find_if(operators, [&](std::string_view op) { return in_.accept(op); });
    if (found == operators.end()) return std::nullopt;
    Budget::take_memory(kClosureBytes);
    if (++operators_ > kMostOperators) reject("an expression is too long");
    return *found;
  }

 private:
  using Level = Expression (Reader::*)();

  /// `and` and `or` give one of their operands, and evaluate the second only if it decides.
  Expression logical(std::string_view op, Level operand) {
    Expression left = (this->*operand)();
    while (accept_operator({op})) {
      left = Expression([left, right = (this->*operand)(), settles = op == "or"](Scope& scope) {
        const Value first = left(scope);
        return first.truth() == settles ? first : right(scope);
      });
    }
    return left;
  }

  Expression arithmetic(std::initializer_list<std::string_view> operators, Level operand) {
    Expression left = (this->*operand)();
    while (const std::optional<std::string_view> op = accept_operator(operators)) {
      left = Expression([left, right = (this->*operand)(), op = *op](Scope& scope) {
        const Value first = left(scope);
        return calculate(op, first, right(scope));
      });
    }
    return left;
  }

  // The levels, from the one that binds least.
  Expression either() { return logical("or", &Reader::both); }
  Expression both() { return logical("and", &Reader::negation); }

  Expression negation() {
    int count = 0;
    while (accept_operator({"not"})) count++;
    Expression inner = comparison();
    if (count == 0) return inner;
    return Expression([=](Scope& scope) { return Value(inner(scope).truth() == (count % 2 == 0)); });
  }

  /// As in Python, a < b < c compares b with both.
  Expression comparison() {
    Expression first = sum();
    Vector<std::pair<std::string_view, Expression>> links;
    while (const std::optional<std::string_view> op =
               accept_operator({"==", "!=", "<=", ">=", "<", ">", "in", "not"})) {
      if (op == "not") in_.expect("in");
      links.emplace_back(*op, sum());
    }
    if (links.empty()) return first;
    return Expression([=](Scope& scope) {
      Value left = first(scope);
      for (const auto& [op, operand] : links) {
        const Value right = operand(scope);
        if (!compare(op, left, right)) return Value(false);
        left = right;
      }
      return Value(true);
    });
  }

  Expression sum() { return arithmetic({"+", "-"}, &Reader::concatenation); }
  Expression concatenation() { return arithmetic({"~"}, &Reader::product); }
  Expression product() { return arithmetic({"*", "//", "/", "%"}, &Reader::power); }
  Expression power() { return arithmetic({"**"}, &Reader::filtered); }

  Expression filtered() {
    Expression value = signed_value();
    while (const std::optional<std::string_view> op = accept_operator({"|", "is"}))
      value = op == "|" ? filter(value) : test(value);
    return value;
  }

  Expression signed_value() {
    std::optional<int> factor;
    while (const std::optional<std::string_view> sign = accept_operator({"-", "+"}))
      factor = factor.value_or(1) * (sign == "-" ? -1 : 1);
    Expression inner = postfix(primary());
    if (!factor) return inner;
    return Expression([=](Scope& scope) {
      const Value number = inner(scope);
      if (!number.is_number()) number.reject_as("a number");
      return calculate("*", *factor, number);
    });
  }

  Expression test(const Expression& subject) {
    const bool negated = in_.accept("not");
    const std::string_view name = in_.name();
    // One argument may follow with no brackets, as in `x is divisibleby 3`.
    const bool goes_on = in_.sees("and") || in_.sees("or") || in_.sees("else") || in_.sees("if");
    const bool bare = in_.sees_string() || in_.sees_number() || in_.sees("[") || (in_.sees_name() && !goes_on);
    const ArgumentList given = bare ? ArgumentList{{{"", postfix(primary())}}} : arguments();
    return Expression([=](Scope& scope) {
      const Value value = subject(scope);
      return Value(apply_test(name, value, given(scope)) != negated);
    });
  }

  /// Items with commas between them, and perhaps after the last, up to and with `close`.
  void list(std::string_view close, const std::function<void()>& read_item) {
    while (!in_.accept(close)) {
      read_item();
      if (!in_.sees(close)) in_.expect(",");
    }
  }

  ArgumentList arguments() {
    ArgumentList given;
    if (!in_.accept("(")) return given;
    list(")", [&] {
      const size_t start = in_.at;
      std::string_view name = in_.sees_name() ? in_.name() : "";
      if (name.empty() || !in_.accept("=")) {
        name = "";
        in_.at = start;
      }
      given.all.emplace_back(name, expression());
    });
    return given;
  }

  Expression postfix(Expression subject) {
    for (;;) {
      if (in_.sees("(")) {
        if (++operators_ > kMostOperators) reject("an expression is too long");
        subject = Expression([subject, given = arguments()](Scope& scope) {
          const Value callee = subject(scope);
          return call(callee, given(scope));
        });
      } else if (const std::optional<std::string_view> op = accept_operator({".", "["})) {
        subject = op == "." ? member(subject) : subscript(subject);
      } else {
        return subject;
      }
    }
  }

  Expression member(const Expression& subject) {
    const std::string_view name = in_.name();
    if (const std::optional<int64_t> index = parse_integer(name))
      return Expression([=](Scope& scope) { return item(subject(scope), *index); });
    if (!in_.sees("(")) return Expression([=](Scope& scope) { return attribute(subject(scope), name); });
    // A method that is called at once need not become a value, which would stay until the end.
    return Expression([=, given = arguments()](Scope& scope) {
      const Value value = subject(scope);
      const Filter method = find_method(value, name);
      return method ? method(value, given(scope)) : call(attribute(value, name), given(scope));
    });
  }

  Expression subscript(const Expression& subject) {
    const auto part = [&] { return in_.sees(":") || in_.sees("]") ? constant(None{}) : expression(); };
    const Expression from = part();
    if (in_.accept("]")) return Expression([=](Scope& scope) { return item(subject(scope), from(scope)); });
    in_.expect(":");
    const Expression to = part();
    const Expression step = in_.accept(":") ? part() : constant(None{});
    in_.expect("]");
    return Expression([=](Scope& scope) { return slice(subject(scope), from(scope), to(scope), step(scope)); });
  }

  Expression dict() {
    Vector<std::pair<Expression, Expression>> entries;
    list("}", [&] {
      const Expression key = expression();
      in_.expect(":");
      entries.emplace_back(key, expression());
    });
    return Expression([=](Scope& scope) {
      Dict result;
      for (const auto& [key, value] : entries) result.set(key(scope), value(scope));
      return Value(std::move(result));
    });
  }

  Expression primary() {
    Budget::take_memory(kClosureBytes);
    if (in_.sees_string()) return constant(in_.string());
    if (in_.sees_number()) return constant(in_.number());
    if (in_.accept("{")) return dict();
    if (in_.accept("[")) {
      Vector<Expression> items;
      list("]", [&] { items.push_back(expression()); });
      return sequence_of(items, List::kList);
    }
    if (in_.accept("(")) {
      Expression inner = in_.sees(")") ? sequence_of({}, List::kTuple) : tuple(true);
      in_.expect(")");
      return inner;
    }
    if (!in_.sees_name()) in_.unexpected("a value");
    const std::string_view name = in_.name();
    if (name == "true" || name == "True") return constant(true);
    if (name == "false" || name == "False") return constant(false);
    if (name == "none" || name == "None") return constant(None{});
    return Expression([name](Scope& scope) { return scope.find(name); });
  }

  Scanner& in_;
  int nesting_ = 0;
  int operators_ = 0;
};

}  // namespace

std::shared_ptr<Scope> Scope::inner() {
  std::shared_ptr<Scope> scope = std::allocate_shared<Scope>(Metered<Scope>());
  scope->outer = shared_from_this();
  return scope;
}

Value Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope; scope = scope->outer.get()) {
    Budget::spend(20 + std::ssize(name));
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
  }
  return find_function(name);
}

Expression read_expression(Scanner& in, bool conditional) { return Reader(in).expression(conditional); }

Expression read_tuple(Scanner& in, bool conditional) { return Reader(in).tuple(conditional); }

Expression read_filters(Scanner& in, const Expression& subject) {
  Reader reader(in);
  Expression value = reader.filter(subject);
  while (reader.accept_operator({"|"})) value = reader.filter(value);
  return value;
}

}  // namespace kgen::jinja
