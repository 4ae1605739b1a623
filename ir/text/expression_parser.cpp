// Operators, numbers and names.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "ir/text/body_parser.h"

namespace kgen {
namespace {

constexpr int kComparison = 1;

/// Python's, so that NumPy's expressions keep their meaning. Anything else that is no operator has 0.
int strength_of(const Token& token) {
  static const std::map<std::string_view, int> kStrengths = {
      {"<", 1}, {"<=", 1}, {">", 1},  {">=", 1}, {"==", 1}, {"!=", 1}, {"|", 2}, {"^", 3},
      {"&", 4}, {"<<", 5}, {">>", 5}, {"+", 6},  {"-", 6},  {"*", 7},  {"/", 7}, {"%", 7}};
  const auto found = kStrengths.find(token.text);
  return found == kStrengths.end() ? 0 : found->second;
}

/// What to write in the place of syntax from other languages; empty for any other text.
std::string_view replacement_for(std::string_view text) {
  static const std::map<std::string_view, std::string_view> kReplacements = {
      {"@", "use matmul(a, b), or linear(x, w) for x times the transpose of w"},
      {"**", "use pow(x, y)"},
      {"&&", "use &, as in (a < b) & (c < d)"},
      {"||", "use |, as in (a < b) | (c < d)"},
      {"!", "use ~, as in ~(a < b)"},
      {"[", "use slice(x, axis, from, to) for a range, or embed(table, ids) for rows by their ids"}};
  const auto found = kReplacements.find(text);
  return found == kReplacements.end() ? "" : found->second;
}

std::string replacement_for_member(std::string_view object, std::string_view member) {
  if (member == "T" || member == "mT" || member == "t") return strf("use transpose({}, [1, 0])", object);
  if (member == "shape" || member == "size") return strf("use size({0}, axis), or shape({0}) in a reshape", object);
  if (member == "view") return strf("use reshape({}, [dims])", object);
  if (member == "permute") return strf("use transpose({}, [axes])", object);
  if (member == "astype" || member == "to" || member == "float") return strf("use cast({}, type)", object);
  return find_op(member) ? strf("ops are plain calls: write {}(x, ...)", member) : "ops are plain calls, as in sum(x)";
}

/// A mask of bits reads best in hexadecimal.
std::optional<int64_t> parse_whole_number(std::string_view text) {
  if (!text.starts_with("0x")) return parse_integer(text);
  int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + 2, end, number, 16);
  return error == std::errc() && stop == end && number >= 0 ? std::optional(number) : std::nullopt;
}

}  // namespace

Parsed BodyParser::build(Node call, std::vector<Parsed> operands, Location start) {
  const Location at = lexer_.since(start);
  operands.resize(call.operands.size());
  std::ranges::transform(operands, call.operands.begin(), &Parsed::id);
  try {
    // A quotient of dimensions is real, except where it meets integers.
    const NumberExpressions& numbers = builder_.numbers();
    const auto is_tensor = [&](NodeId id) { return id != kAbsent && !numbers.contains(id); };
    const bool meets_tensor = std::ranges::any_of(call.operands, is_tensor);
    for (size_t i = 0; meets_tensor && i < operands.size(); i++) {
      const std::optional<Dim>& dim = operands[i].dim;
      if (dim && !numbers.is_whole(operands[i].id) && is_integer(numbers.type_met(call, i, builder_.kernel())))
        call.operands[i] = builder_.extent(*dim);
    }
    return {builder_.add(std::move(call)), at};
  } catch (const RuleError& rule) {
    const bool blamed =
        rule.operand >= 0 && rule.operand < std::ssize(operands) && operands[rule.operand].at.length > 0;
    lexer_.error(blamed ? operands[rule.operand].at : at, rule.message, rule.hint);
  }
}

Parsed BodyParser::single(const Results& results, Location at) const {
  if (results.empty()) lexer_.error(at, "this gives no value", "write it as a statement of its own");
  if (results.size() > 1)
    lexer_.error(at, strf("this gives {} values", results.size()),
                 "name each of them, as in `values, ids = topk(x, k)`");
  Parsed value = results[0];
  value.at = at;
  return value;
}

Parsed BodyParser::as_node(Parsed value) const {
  if (value.id == kAbsent)
    lexer_.error(value.at, strf("this is {}, where a tensor or a number is needed", value.text ? "a text" : "none"),
                 "give one here");
  return value;
}

Results BodyParser::values() {
  if (lexer_.peek().kind != Token::kName || lexer_.peek_second().text != "(") return {any_expression()};
  const Lexer::Nested nested(lexer_);
  const Location start = lexer_.peek().at;
  Results results = call();
  for (Parsed& result : results) result.at = lexer_.since(start);
  refuse_foreign_syntax();
  if (strength_of(lexer_.peek()) == 0) return results;
  return {binary(single(results, lexer_.since(start)), kComparison)};
}

Parsed BodyParser::any_expression() { return binary(unary(), kComparison); }

/// Takes the operators that follow `left`, down to the strength `weakest`.
Parsed BodyParser::binary(Parsed left, int weakest) {
  while (strength_of(lexer_.peek()) >= weakest) {
    const Token op = lexer_.next();
    const Parsed right = binary(unary(), strength_of(op) + 1);
    if (strength_of(op) == kComparison && strength_of(lexer_.peek()) == kComparison)
      lexer_.error(lexer_.peek().at, "comparisons do not chain", "put each in brackets, as in (a < b) & (b < c)");
    if (left.id == kAbsent || right.id == kAbsent) {
      left = combine_texts(op, left, right);
      continue;
    }
    std::optional<Dim> dim = left.dim && right.dim ? combine_dims(op.text, *left.dim, *right.dim) : std::nullopt;
    // Dimensions round down and integers toward zero, so a negative number has no such second reading.
    if (op.text == "/" && dim && left.dim->is_fixed() && left.dim->number < 0) dim.reset();
    left = build(Node::call(op.text), {left, right}, left.at);
    left.dim = node(left).is(ops::kNumber) && is_integer(node(left).type) && !dim ? node(left).integer : dim;
  }
  return left;
}

Parsed BodyParser::unary() {
  const Lexer::Nested nested(lexer_);
  const Location start = lexer_.peek().at;
  if (lexer_.accept("~")) return build(Node::call("~"), {as_node(unary())}, start);
  if (!lexer_.accept("-")) {
    Parsed value = primary();
    refuse_foreign_syntax();
    return value;
  }
  if (lexer_.peek().kind == Token::kNumber) {
    const std::string text = strf("-{}", lexer_.next().text);
    return number(text, lexer_.since(start));
  }
  const Parsed minus_one = of_dim(-1, start);
  const Parsed value = as_node(unary());
  Parsed negated = build(Node::call(ops::kMultiply), {minus_one, value}, start);
  if (value.dim) negated.dim = *value.dim * -1;
  return negated;
}

void BodyParser::refuse_foreign_syntax() const {
  const Token& token = lexer_.peek();
  if (token.text == ".")
    lexer_.error(token.at, "values have no members", replacement_for_member("x", lexer_.peek_second().text));
  const std::string_view replacement = replacement_for(token.text);
  if (!replacement.empty()) lexer_.error(token.at, strf("the language has no '{}' here", token.text), replacement);
}

Parsed BodyParser::primary() {
  const Token first = lexer_.peek();
  if (lexer_.accept("(")) {
    const Parsed inner = any_expression();
    lexer_.expect(")", "to close the bracket");
    return single({inner}, lexer_.since(first.at));
  }
  if (first.kind == Token::kString)
    return {.at = first.at, .text = std::string(lexer_.next().text.substr(1, first.text.size() - 2))};
  if (first.kind == Token::kNumber) return number(std::string(lexer_.next().text), first.at);
  if (first.text == "!") refuse_foreign_syntax();
  if (first.kind != Token::kName) lexer_.unexpected("a value", "write a name, a number or a call such as silu(x)");
  if (lexer_.peek_second().text != "(") return variable();
  const Results results = call();
  return single(results, lexer_.since(first.at));
}

Parsed BodyParser::of_dim(const Dim& dim, Location at) {
  try {
    return {builder_.extent(dim), at, dim};
  } catch (const RuleError& rule) {
    lexer_.error(at, rule.message, rule.hint);
  }
}

Parsed BodyParser::number(const std::string& text, Location at) {
  if (const std::optional<int64_t> whole = parse_whole_number(text)) {
    Parsed value = of_dim(*whole, at);
    if (*whole < -kUnbounded) value.dim.reset();
    return value;
  }
  const std::optional<double> real = parse_real(text);
  if (!real || std::isnan(*real))
    lexer_.error(at, strf("'{}' is not a number", printable(text)),
                 "write it like 2, 0xff, 0.5 or 1e-5, with no suffix");
  return {build(Node::number(*real), {}, at).id, at};
}

/// A source's own names come first, so that a new word of the language breaks none.
Parsed BodyParser::variable() {
  const Token name = lexer_.next();
  const Header* header = context_.header;
  if (const auto found = scope_.find(name.text); found != scope_.end()) return single({found->second}, name.at);
  if (const std::optional<Dim> dim = in_kernel() ? header->find_dim(name.text) : std::nullopt)
    return of_dim(*dim, name.at);
  if (in_kernel() && header->signature().find_parameter(name.text))
    lexer_.error(name.at, strf("the output '{}' is read before it is assigned", name.text),
                 "take the old value as an input; the output of an elementwise op may be that input's buffer");
  if (name.text == "inf") return {build(Node::number(HUGE_VAL), {}, name.at).id, name.at};
  if (name.text == "true" || name.text == "false") return single({truth_value(builder_, name.text == "true")}, name.at);
  if (const size_t dot = name.text.rfind('.'); dot != std::string_view::npos)
    lexer_.error(name.at, "values have no members",
                 replacement_for_member(name.text.substr(0, dot), name.text.substr(dot + 1)));
  if (const std::string* value = context_.defines.find(name.text)) return number(*value, name.at);
  if (name.text == "none") return {.at = name.at};
  std::vector<std::string> names = in_kernel() ? header->dim_names() : std::vector<std::string>();
  for (const auto& entry : scope_) names.push_back(entry.first);
  lexer_.error(name.at, strf("unknown name '{}'", name.text), suggest(name.text, names, "defined here"));
}

}  // namespace kgen
