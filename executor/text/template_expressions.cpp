// Expressions, by recursive descent.
#include "executor/text/template.h"
#include "executor/text/utf8.h"
#include "support/error.h"

namespace kgen::jinja {
namespace {

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

Expression constant(const Value& value) {
  return [value = std::make_shared<const Value>(value)](State&) { return *value; };
}

/// Charges for a value by its size, and refuses one that is nested too deeply to copy.
void weigh(State& s, const Value& value, int depth = 0) {
  constexpr int kDeepest = 64;
  if (depth > kDeepest) reject("a value is nested too deeply");
  s.spend(value.is_string() ? value.get_ref<const std::string&>().size() / 8 + 8 : 8);
  if (value.is_structured())
    for (const Value& inner : value) weigh(s, inner, depth + 1);
}

Value charged(State& s, Value value) {
  weigh(s, value);
  return value;
}

}  // namespace

void Reader::fail(const std::string& why) const {
  reject(strf("line {}: {}", std::ranges::count(source_.substr(0, at_), '\n') + 1, why));
}

bool Reader::sees(std::string_view token) {
  at_ = std::min(source_.find_first_not_of(" \t\r\n", at_), source_.size());
  const std::string_view rest = source_.substr(at_);
  if (!rest.starts_with(token)) return false;
  const std::string_view after = rest.substr(token.size());
  if (token.empty() || after.empty()) return true;
  if (is_word(token.back())) return !is_word(after[0]);
  // An operator is not the start of the tag's end.
  return token == "%" ? after[0] != '}'
                      : (token != "-" && token != "+") || (!after.starts_with("%}") && !after.starts_with("}}"));
}

bool Reader::accept(std::string_view token) {
  if (!sees(token)) return false;
  at_ += token.size();
  return true;
}

void Reader::expect(std::string_view token) {
  if (!accept(token)) fail(strf("expected '{}' at '{}'", token, printable(source_.substr(at_), 20)));
}

std::string Reader::name() {
  sees("");
  const size_t start = at_;
  while (at_ < source_.size() && is_word(source_[at_])) at_++;
  if (at_ == start) fail(strf("expected a name at '{}'", printable(source_.substr(at_), 20)));
  return std::string(source_.substr(start, at_ - start));
}

std::string Reader::string() {
  const char quote = source_[at_++];
  std::string result;
  for (; at_ + 1 < source_.size() && source_[at_] != quote; at_++) {
    if (source_[at_] != '\\') {
      result += source_[at_];
    } else if (const size_t known = std::string_view("ntr\\'\"").find(source_[++at_]);
               known != std::string_view::npos) {
      result += "\n\t\r\\'\""[known];
    } else if (source_[at_] == 'u' || source_[at_] == 'x') {
      const size_t digits = source_[at_] == 'u' ? 4 : 2;
      append_character(result,
                       std::strtoul(std::string(source_.substr(at_ + 1, digits)).c_str(), nullptr, 16) & 0xffff);
      at_ = std::min(at_ + digits, source_.size() - 1);
    } else {
      result += source_.substr(at_ - 1, 2);
    }
  }
  expect({&quote, 1});
  return result;
}

/// Bounds the size of one expression, and so the depth of the calls that read and run it.
void Reader::descend() {
  constexpr int kMostNodes = 500;
  if (++nodes_ > kMostNodes) fail("an expression is too long");
}

Expression Reader::expression(bool conditional) {
  Expression value = binary(0);
  if (!conditional || !accept("if")) return value;
  const Expression condition = binary(0);
  return [=, otherwise = accept("else") ? expression() : constant(undefined())](State& s) {
    return truth(condition(s)) ? value(s) : otherwise(s);
  };
}

Expression Reader::binary(int level) {
  static const std::vector<std::vector<std::string_view>> kLevels = {
      {"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">", "in", "not"}, {"+", "-"}, {"~"}, {"*", "//", "/", "%"}};
  if (level == std::ssize(kLevels)) return filtered();
  if (level == 2 && accept("not"))
    return descend(), [inner = binary(level)](State& s) { return Value(!truth(inner(s))); };
  for (Expression left = binary(level + 1);;) {
    const auto found = std::ranges::find_if(kLevels[level], [&](std::string_view op) { return accept(op); });
    if (found == kLevels[level].end()) return left;
    if (*found == "not") expect("in");
    left = [first = std::move(left), second = binary(level + 1), op = *found](State& s) {
      Value a = first(s);
      if (op == "or" || op == "and") return truth(a) == (op == "or") ? a : second(s);
      return charged(s, apply(op, a, second(s)));
    };
  }
}

Expression Reader::filtered() {
  Expression value =
      accept("-") ? [inner = postfix(primary())](State& s) { return apply("-", 0, inner(s)); } : postfix(primary());
  for (;; descend()) {
    if (accept("|")) {
      const std::string which = name();
      value = [which, inner = std::move(value), given = arguments()](State& s) {
        return charged(s, filter(which, inner(s), given(s)));
      };
    } else if (accept("is")) {
      const bool negated = accept("not");
      const std::string which = name();
      const bool bare = sees("'") || sees("\"") ||
                        (at_ < source_.size() && std::isdigit(static_cast<unsigned char>(source_[at_])) != 0);
      const Call given = bare ? [one = primary()](State& s) { return Arguments{{one(s)}}; } : arguments();
      value = [=, inner = std::move(value)](State& s) { return Value(test(which, inner(s), given(s)) != negated); };
    } else {
      return value;
    }
  }
}

Reader::Call Reader::arguments() {
  std::vector<std::pair<std::string, Expression>> all;
  for (const bool open = accept("("); open && !accept(")"); accept(",")) {
    const size_t start = at_;
    std::string key = at_ < source_.size() && is_word(source_[at_]) ? name() : "";
    if (key.empty() || sees("==") || !accept("=")) key.clear(), at_ = start;
    all.emplace_back(key, expression());
  }
  return [all](State& s) {
    Arguments given;
    for (const auto& [key, value] : all) (key.empty() ? given.positional.emplace_back() : given.named[key]) = value(s);
    return given;
  };
}

Expression Reader::subscript(const Expression& subject) {
  const auto part = [&] { return sees(":") || sees("]") ? constant(nullptr) : expression(); };
  const Expression from = part();
  if (accept("]")) return [=](State& s) { return item(subject(s), from(s)); };
  expect(":");
  const Expression to = part();
  const Expression step = accept(":") ? part() : constant(nullptr);
  expect("]");
  return [=](State& s) { return slice(subject(s), from(s), to(s), step(s)); };
}

Expression Reader::postfix(Expression subject) {
  for (;; descend()) {
    if (accept("[")) {
      subject = subscript(subject);
    } else if (!accept(".")) {
      return subject;
    } else if (const std::string member = name(); sees("(")) {
      subject = [member, inner = std::move(subject), given = arguments()](State& s) {
        return charged(s, filter(member, inner(s), given(s)));
      };
    } else {
      subject = [member, inner = std::move(subject)](State& s) {
        return item(inner(s), parse_integer(member) ? Value(*parse_integer(member)) : Value(member));
      };
    }
  }
}

Expression Reader::sequence(std::string_view close, std::vector<Expression> items) {
  for (; !accept(close); accept(",")) {
    items.push_back(expression());
    if (close == "}") expect(":"), items.push_back(expression());
  }
  return [items, keyed = close == "}"](State& s) {
    Value all = keyed ? Value::object() : Value::array();
    for (size_t i = 0; i < items.size(); i += keyed ? 2 : 1)
      (keyed ? all[text(items[i](s))] : all.emplace_back()) = items[keyed ? i + 1 : i](s);
    return charged(s, all);
  };
}

Expression Reader::primary() {
  descend();
  if (sees("'") || sees("\"")) {
    std::string joined;
    while (sees("'") || sees("\"")) joined += string();
    return constant(joined);
  }
  if (accept("[")) return sequence("]", {});
  if (accept("{")) return sequence("}", {});
  if (accept("(")) {
    const Expression first = expression();
    return accept(",") ? sequence(")", {first}) : (expect(")"), first);
  }
  const std::string word = name();
  if (const std::optional<int64_t> whole = parse_integer(word))
    return accept(".") ? constant(parse_real(word + "." + name()).value_or(0)) : constant(*whole);
  if (const std::string low = lower_case(word); low == "true" || low == "false" || low == "none")
    return constant(low == "none" ? Value() : Value(low == "true"));
  if (sees("("))
    return [word, given = arguments()](State& s) {
      return charged(s, s.macros.contains(word) ? s.macros.at(word)(s, given(s)) : call(word, given(s)));
    };
  // Templates ask whether the function is there before they call it.
  return [word](State& s) {
    return s.find(word) ? charged(s, *s.find(word)) : word == "strftime_now" ? Value(word) : undefined();
  };
}

}  // namespace kgen::jinja
