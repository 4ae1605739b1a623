#include <numeric>

#include "ir/op/typing.h"
#include "ir/text/grammar.h"

namespace kgen {
namespace {

std::vector<std::string> type_names() {
  std::vector<std::string> names;
  for (const TypeInfo& row : all_types()) names.emplace_back(row.name);
  return names;
}

}  // namespace

Header::Header(Lexer& lexer, Defines& defines) : lexer_(lexer), defines_(defines), name_at_(lexer.peek().at) {
  signature_.name = lexer.expect_name("the kernel's name").text;
  lexer.expect("(", "before the parameters");
  lexer.list(")", [&] { parse_parameter(false); });
  if (lexer.accept("->")) {
    lexer.expect("(", "before the outputs");
    lexer.list(")", [&] { parse_parameter(true); });
  }
  declaring_ = false;
  if (lexer.accept("where")) {
    do parse_condition();
    while (lexer.accept(","));
  }
  for (size_t i = 0; i < parameter_at_.size(); i++) {
    try {
      check_tensor(signature_.parameters[i].type, signature_.parameters[i].shape, signature_);
    } catch (const RuleError& rule) {
      lexer.error(parameter_at_[i], rule.message, rule.hint);
    }
  }
  lexer.expect("{", "before the kernel's body");
}

void Header::check_fresh(const Token& name) const {
  if (dims_.contains(name.text) || signature_.find_parameter(name.text))
    lexer_.error(name.at,
                 strf("'{}' already names a {}", name.text, dims_.contains(name.text) ? "dimension" : "parameter"),
                 "choose another name");
}

void Header::parse_parameter(bool output) {
  const Location start = lexer_.peek().at;
  if (signature_.parameters.size() == kMaxParameters)
    lexer_.error(start, strf("a kernel has at most {} parameters", kMaxParameters), "split it into several kernels");
  Parameter p{.role = output ? Parameter::kOutput : Parameter::kInput};
  while (lexer_.peek().kind == Token::kName && lexer_.peek_second().kind == Token::kName) {
    const Token word = lexer_.next();
    if (word.text == "strided") {
      p.strided = true;
    } else if (word.text != "const" && word.text != "inout") {
      lexer_.error(word.at, strf("expected ':' after '{}', or const, inout or strided in its place", word.text),
                   "write a parameter as `x: f32[M, K]` or `const w: q4_k[N, K]`");
    } else if (p.role != Parameter::kInput) {
      lexer_.error(word.at, strf("this parameter cannot also be {}", word.text),
                   "only an input is const or inout, and not both");
    } else {
      p.role = word.text == "const" ? Parameter::kConst : Parameter::kInout;
    }
  }
  const Token name = lexer_.expect_name("a parameter's name");
  check_fresh(name);
  p.name = name.text;
  signature_.parameters.push_back(p);  // Before its shape, so that a dimension cannot take its name.
  lexer_.expect(":", "and a type after the parameter's name");
  p.type = parse_type(lexer_, defines_);
  p.scalar = !lexer_.at("[");
  if (!p.scalar) p.shape = parse_shape();
  if (p.scalar && (p.written() || p.strided || is_block(p.type)))
    lexer_.error(lexer_.since(start), strf("'{}' has no shape, so it is a scalar passed by value", p.name),
                 strf("give it a shape, such as {}[N]", name_of(p.type)));
  if (p.written() && !info(p.type).writable)
    lexer_.error(lexer_.since(start), strf("'{}' is written, but kgen only reads {}", p.name, name_of(p.type)),
                 "give it a type such as q4_k or q8_0");
  signature_.parameters.back() = p;
  parameter_at_.push_back(lexer_.since(start));
}

void Header::parse_condition() {
  const Location start = lexer_.peek().at;
  const Token name = lexer_.expect_name("a dimension's name");
  const std::optional<Dim> dim = find_dim(name.text);
  if (!dim)
    lexer_.error(name.at, strf("unknown dimension '{}'", name.text),
                 suggest(name.text, dim_names(), "the signature has"));
  Symbol condition;
  if (lexer_.accept("<=")) {
    condition.max = lexer_.expect_integer("a bound", 1, kMaxElements);
  } else if (lexer_.accept(">=")) {
    condition.min = lexer_.expect_integer("a bound", 0, kMaxElements);
  } else if (lexer_.accept("%")) {
    condition.multiple = lexer_.expect_integer("a divisor", 1, kMaxElements);
    lexer_.expect("==", "after the divisor");
    lexer_.expect("0", "after '=='");
  } else {
    lexer_.unexpected("'<=', '>=' or '%'", "a condition is `M <= 8`, `M >= 1` or `K % 256 == 0`");
  }
  if (dim->is_fixed()) {
    if (dim->number > condition.max || dim->number < condition.min || dim->number % condition.multiple != 0)
      lexer_.error(lexer_.since(start), strf("-D {}={} breaks this condition", name.text, dim->number),
                   "change one of them");
    return;
  }
  Symbol& symbol = *std::ranges::find(signature_.symbols, name.text, &Symbol::name);
  symbol.max = std::min(symbol.max, condition.max);
  symbol.min = std::max(symbol.min, condition.min);
  symbol.multiple =
      saturating_product(symbol.multiple / std::gcd(symbol.multiple, condition.multiple), condition.multiple);
  if (symbol.multiple > std::min(symbol.max, kMaxElements))
    lexer_.error(lexer_.since(start), strf("only {} = 0 meets these conditions", name.text), "loosen one of them");
  if (round_up(symbol.min, symbol.multiple) > symbol.max)
    lexer_.error(lexer_.since(start), strf("no {} meets these conditions", name.text), "loosen one of them");
}

std::optional<Dim> Header::find_dim(std::string_view name) const {
  const auto found = dims_.find(name);
  return found == dims_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> Header::dim_names() const {
  std::vector<std::string> names;
  names.reserve(dims_.size());
  for (const auto& entry : dims_) names.push_back(entry.first);
  return names;
}

Dim Header::declare_dim(const Token& name) {
  if (const std::optional<Dim> known = find_dim(name.text)) return *known;
  if (!declaring_)
    lexer_.error(name.at, strf("unknown dimension '{}'", name.text),
                 suggest(name.text, dim_names(), "the signature has"));
  check_fresh(name);
  Dim dim = Dim::named(std::string(name.text));
  if (const std::string* value = defines_.find(name.text)) {
    dim = parse_integer(*value).value_or(-1);
    if (dim.number < 0 || dim.number > kMaxElements)
      lexer_.error(name.at, strf("-D {}={} is not a size", name.text, printable(*value)),
                   "give a whole number from 0 to 2^44");
  } else if (signature_.symbols.size() == kMaxSymbols) {
    lexer_.error(name.at, strf("a kernel has at most {} named dimensions", kMaxSymbols), "fix some with -D");
  } else {
    signature_.symbols.push_back({std::string(name.text)});
  }
  return dims_[std::string(name.text)] = dim;
}

std::optional<Dim> combine_dims(std::string_view op, const Dim& a, const Dim& b) {
  std::optional<Dim> result;
  if (op == "+") result = a + b;
  if (op == "-") result = a - b;
  if (op == "*") result = a * b;
  if (op == "/") result = floor_divide(a, b);
  if (!result || result->parts() > kMaxDimParts || result->number == kUnbounded) return std::nullopt;
  return result;
}

namespace {

/// Operands that `next` reads, joined by the operators `first` and `second`.
Dim dim_chain(Lexer& lexer, std::string_view first, std::string_view second, const std::function<Dim()>& next) {
  const Location start = lexer.peek().at;
  Dim dim = next();
  while (lexer.at(first) || lexer.at(second)) {
    const std::string_view op = lexer.next().text;
    const std::optional<Dim> result = combine_dims(op, dim, next());
    if (!result)
      lexer.error(lexer.since(start), "this is not a dimension",
                  op == "/" ? "divide by a number from 1, or by names where neither side has a difference"
                            : strf("it may have at most {} terms and names, and a value up to 2^44", kMaxDimParts));
    dim = *result;
  }
  return dim;
}

}  // namespace

Dim Header::parse_dim() {
  return dim_chain(lexer_, "+", "-", [&] { return parse_dim_term(); });
}

Dim Header::parse_dim_term() {
  return dim_chain(lexer_, "*", "/", [&] { return parse_dim_factor(); });
}

Dim Header::parse_dim_factor() {
  const Lexer::Nested nested(lexer_);
  if (lexer_.peek().kind == Token::kName) return declare_dim(lexer_.expect_name("a dimension"));
  if (!lexer_.accept("(")) return lexer_.expect_integer("a dimension", 0, kMaxElements);
  Dim inner = parse_dim();
  lexer_.expect(")", "to close the bracket");
  return inner;
}

Shape Header::parse_shape() {
  Shape shape;
  lexer_.expect("[", "before a shape");
  lexer_.list("]", [&] { shape.push_back(parse_dim()); });
  return shape;
}

DType parse_type(Lexer& lexer, Defines& defines) {
  const Token name = lexer.expect_name("a type");
  if (const std::optional<DType> type = find_type(name.text)) return *type;
  const std::string* value = defines.find(name.text);
  if (!value) {
    const bool capital =
        name.text[0] >= 'A' && name.text[0] <= 'Z' && name.text.find_first_of("0123456789") == std::string_view::npos;
    lexer.error(name.at, strf("unknown type '{}'", name.text),
                capital ? strf("if it is a named type, fix it with -D {}=TYPE, such as -D {}=f16", name.text, name.text)
                        : suggest(name.text, type_names(), "the types are"));
  }
  const std::optional<DType> type = find_type(*value);
  if (!type)
    lexer.error(name.at, strf("-D {}={} is not a type", name.text, printable(*value)),
                suggest(*value, type_names(), "the types are"));
  return *type;
}

}  // namespace kgen
