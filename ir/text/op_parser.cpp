#include <algorithm>

#include "ir/op/builder.h"
#include "ir/text/grammar.h"

namespace kgen {
namespace {

struct Parsed {
  NodeId id = kAbsent;
  Location at;
};

class OpParser {
 public:
  OpParser(Lexer& lexer, Header& header) : lexer_(lexer), header_(header), builder_(header.signature()) {
    const std::vector<Parameter>& parameters = header.signature().parameters;
    for (size_t i = 0; i < parameters.size(); i++)
      if (parameters[i].role != Parameter::kOutput) scope_[parameters[i].name] = builder_.parameter(i);
  }

  OpKernel parse() {
    while (!lexer_.accept("}")) {
      if (lexer_.peek().kind == Token::kEnd) lexer_.expect("}", "to close the kernel");
      statement();
      lexer_.accept(";");
    }
    if (std::ranges::none_of(header_.signature().parameters, &Parameter::written))
      lexer_.error(header_.name_location(), "this kernel has no output",
                   "add one, as in `-> (y: f32[N])`, or an inout parameter");
    try {
      return builder_.finish();
    } catch (const RuleError& rule) {
      lexer_.error(rule.operand < 0 ? header_.name_location() : header_.parameter_location(rule.operand), rule.message,
                   rule.hint);
    }
  }

 private:
  /// Runs a step of the builder, and points a broken rule at the operand or at the whole.
  template <class Step>
  auto checked(Location whole, const std::vector<Parsed>& operands, Step step) {
    try {
      return step();
    } catch (const RuleError& rule) {
      const bool blamed = rule.operand >= 0 && rule.operand < std::ssize(operands);
      lexer_.error(blamed ? operands[rule.operand].at : whole, rule.message, rule.hint);
    }
  }

  Parsed build(Node node, const std::vector<Parsed>& operands, Location start) {
    for (const Parsed& operand : operands) node.operands.push_back(operand.id);
    const Location at = lexer_.since(start);
    return {checked(at, operands, [&] { return builder_.add(node); }), at};
  }

  void statement() {
    if (lexer_.peek_second().text == "(" && lexer_.peek().kind == Token::kName) {
      const Parsed value = call();
      if (builder_.kernel()[value.id].op != Op::kStore)
        lexer_.error(value.at, "this result is not used", "assign it, as in `y = ...`");
      return;
    }
    const Token name = lexer_.expect_name("a statement");
    lexer_.expect("=", "after the name");
    const Parsed value = sum();
    if (builder_.kernel()[value.id].op == Op::kStore)
      lexer_.error(value.at, "store gives no value", "write it as a statement of its own");
    if (header_.find_dim(name.text))
      lexer_.error(name.at, strf("'{}' names a dimension", name.text), "choose another name");
    NodeId id = value.id;
    if (const std::optional<size_t> index = header_.signature().find_parameter(name.text)) {
      if (header_.signature().parameters[*index].role != Parameter::kOutput)
        lexer_.error(name.at, strf("'{}' is an input and cannot be assigned", name.text),
                     "choose a new name; write an inout parameter with store()");
      checked(value.at, {}, [&] { builder_.assign(*index, id); });
      id = builder_.parameter(*index);
    }
    scope_[std::string(name.text)] = id;
  }

  Parsed sum() {
    Parsed left = term();
    while (lexer_.at("+") || lexer_.at("-")) {
      const Op op = lexer_.next().text == "+" ? Op::kAdd : Op::kSub;
      left = build({.op = op}, {left, term()}, left.at);
    }
    return left;
  }

  Parsed term() {
    Parsed left = factor();
    while (lexer_.at("*") || lexer_.at("/")) {
      const Op op = lexer_.next().text == "*" ? Op::kMul : Op::kDiv;
      left = build({.op = op}, {left, factor()}, left.at);
    }
    return left;
  }

  Parsed factor() {
    const Lexer::Nested nested(lexer_);
    const Location start = lexer_.peek().at;
    if (lexer_.accept("-")) {
      if (lexer_.peek().kind == Token::kNumber) return number(start, "-");
      const Parsed minus_one = {checked(start, {}, [&] { return builder_.integer(-1); }), start};
      return build({.op = Op::kMul}, {minus_one, factor()}, start);
    }
    if (lexer_.accept("(")) {
      const NodeId inner = sum().id;
      lexer_.expect(")", "to close the bracket");
      return {inner, lexer_.since(start)};
    }
    if (lexer_.peek().kind == Token::kNumber) return number(start, "");
    if (lexer_.peek().kind != Token::kName)
      lexer_.unexpected("a value", "write a name, a number or a call such as silu(x)");
    return lexer_.peek_second().text == "(" ? call() : variable();
  }

  Parsed number(Location start, const std::string& sign) {
    const std::string text = sign + std::string(lexer_.next().text);
    const Location at = lexer_.since(start);
    const std::optional<int64_t> whole = parse_integer(text);
    const std::optional<double> real = parse_real(text);
    if (!real) lexer_.error(at, strf("'{}' is not a number", text), "write it like 2, 0.5 or 1e-5, with no suffix");
    return {checked(at, {}, [&] { return whole ? builder_.integer(*whole) : builder_.real(*real); }), at};
  }

  Parsed variable() {
    const Token name = lexer_.next();
    if (const auto found = scope_.find(name.text); found != scope_.end()) return {found->second, name.at};
    if (const std::optional<Dim> dim = header_.find_dim(name.text))
      return {checked(name.at, {}, [&] { return builder_.extent(*dim); }), name.at};
    if (header_.signature().find_parameter(name.text))
      lexer_.error(name.at, strf("the output '{}' is read before it is assigned", name.text),
                   "take the old value as an input; the output of an elementwise op may be that input's buffer");
    std::vector<std::string> names;
    names.reserve(scope_.size());
    for (const auto& entry : scope_) names.push_back(entry.first);
    lexer_.error(name.at, strf("unknown name '{}'", name.text), suggest(name.text, names, "defined here"));
  }

  /// The names of all that a call takes: first its values, then its settings.
  static std::vector<std::string> argument_names(Op op) {
    std::vector<std::string> names(info(op).operands.begin(), info(op).operands.end());
    if (op == Op::kCast) names.emplace_back("type");
    if (op == Op::kReshape) names.emplace_back("dims");
    if (op == Op::kSlice) names.insert(names.end(), {"axis", "from", "to"});
    if (!info(op).choice.key.empty()) names.emplace_back(info(op).choice.key);
    if (info(op).kind == OpInfo::kProduct) names.insert(names.end(), {"scale_a", "scale_b"});
    return names;
  }

  void setting(Node& node, const std::string& name, std::vector<Parsed>& scales) {
    const OpInfo::Choice& choice = info(node.op).choice;
    if (name == "type") {
      node.type = header_.parse_type();
    } else if (name == "dims") {
      node.shape = header_.parse_shape();
    } else if (name == "axis") {
      const int64_t sign = lexer_.accept("-") ? -1 : 1;
      node.integer = sign * lexer_.expect_integer("an axis", 0, kMaxRank);
    } else if (name == "from" || name == "to") {
      (name == "from" ? node.from : node.to) = header_.parse_dim();
    } else if (name == choice.key) {
      const std::string word = lower_case(lexer_.peek().text);
      if (word != choice.off && word != choice.on)
        lexer_.unexpected(strf("{} or {}", choice.off, choice.on), strf("write {} = {}", choice.key, choice.on));
      lexer_.next();
      node.choice = word == choice.on;
    } else {
      scales.push_back(sum());
    }
  }

  Parsed call() {
    const Token name = lexer_.next();
    const std::optional<Op> op = find_op(name.text);
    if (!op) lexer_.error(name.at, strf("unknown op '{}'", name.text), suggest(name.text, op_names(), "the ops are"));
    const std::vector<std::string> names = argument_names(*op);
    const bool settings_required = *op == Op::kCast || info(*op).kind == OpInfo::kView;
    const size_t positional = settings_required ? names.size() : *op == Op::kRmsnorm ? 3 : info(*op).required;
    const std::string usage = strf("write {}({})", name.text, join(std::span(names).first(positional)));

    Node node{.op = *op};
    std::vector<Parsed> operands(info(*op).operands.size());
    std::vector<Parsed> scales;
    std::set<size_t> given;
    lexer_.next();
    lexer_.list(")", [&] {
      const Token first = lexer_.peek();
      size_t index = given.size();
      if (first.kind == Token::kName && lexer_.peek_second().text == "=") {
        index = std::ranges::find(names, first.text) - names.begin();
        if (index == names.size())
          lexer_.error(first.at, strf("{} has no argument '{}'", name.text, first.text),
                       suggest(first.text, names, "it takes"));
        lexer_.next(), lexer_.next();
      } else if (index >= positional) {
        lexer_.error(first.at, strf("too many arguments for {}", name.text),
                     positional < names.size()
                         ? strf("{}, and the others by name, as in `{} = ...`", usage, names[positional])
                         : usage);
      }
      if (!given.insert(index).second) lexer_.error(first.at, strf("'{}' is given twice", names[index]), "remove one");
      if (index < operands.size()) {
        operands[index] = sum();
      } else {
        setting(node, names[index], scales);
      }
    });
    if (settings_required && given.size() < names.size())
      lexer_.error(lexer_.since(name.at), strf("too few arguments for {}", name.text), usage);
    Parsed result = build(node, operands, name.at);
    for (const Parsed& scale : scales) result = scaled(result, scale);
    return result;
  }

  /// A product's scales multiply its result, in f32 for an integer product.
  Parsed scaled(Parsed value, const Parsed& scale) {
    if (is_integer(builder_.kernel()[value.id].type))
      value = build({.op = Op::kCast, .type = DType::kF32}, {value}, value.at);
    return build({.op = Op::kMul}, {value, scale}, value.at);
  }

  Lexer& lexer_;
  Header& header_;
  OpBuilder builder_;
  std::map<std::string, NodeId, std::less<>> scope_;
};

}  // namespace

OpKernel parse_op_body(Lexer& lexer, Header& header) { return OpParser(lexer, header).parse(); }

}  // namespace kgen
