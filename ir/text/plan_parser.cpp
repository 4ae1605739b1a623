// The body of a `thread kernel`: its workspace, its launches and its functions.
#include <algorithm>

#include "ir/text/grammar.h"

namespace kgen {
namespace {

/// Each operator copies its operands, so this bounds the time that one long expression can take.
constexpr size_t kMaxCopiedTerms = 10'000'000;

class PlanParser {
 public:
  PlanParser(Lexer& lexer, Header& header) : lexer_(lexer), header_(header), names_(Slots::names(header.signature())) {
    kernel_.signature = header.signature();
    kernel_.source = lexer.source().name();
  }

  ThreadKernel parse() {
    while (!lexer_.accept("}")) {
      if (lexer_.accept("function")) {
        function();
      } else if (lexer_.accept("launch")) {
        launch();
      } else if (lexer_.accept("workspace")) {
        workspace();
      } else if (lexer_.accept("alias")) {
        alias();
      } else {
        lexer_.unexpected("function, launch, workspace, alias or '}'", "docs/thread-ir.md has an example");
      }
    }
    if (kernel_.launches.empty())
      lexer_.error(header_.name_location(), "this kernel launches nothing",
                   "add a line such as `launch main(x, y, N) grid((N + 255) / 256)`");
    for (size_t i = 0; i < callees_.size(); i++) resolve(kernel_.launches[i], callees_[i]);
    return std::move(kernel_);
  }

 private:
  void function() {
    ThreadFunction parsed = parse_thread_function(lexer_);
    if (!functions_.emplace(parsed.entry.name, kernel_.functions.size()).second)
      lexer_.error(parsed.at, strf("the function '{}' is defined twice", parsed.entry.name), "rename one of them");
    kernel_.functions.push_back(std::move(parsed));
  }

  void workspace() {
    const Location start = lexer_.peek().at;
    kernel_.workspace_bytes = expression();
    for (const Expr::Term& term : kernel_.workspace_bytes.terms())
      if (term.op == Expr::kName && term.name != kSmCountName && !kernel_.signature.find_symbol(term.name))
        lexer_.error(lexer_.since(start), strf("the workspace's size depends on '{}'", term.name),
                     "use only dimensions and card.sms");
  }

  size_t tensor(bool output) {
    const Token name = lexer_.expect_name("a parameter");
    const std::optional<size_t> index = kernel_.signature.find_parameter(name.text);
    if (!index || kernel_.signature.parameters[*index].role != (output ? Parameter::kOutput : Parameter::kInput))
      lexer_.error(name.at, strf("'{}' is not {}", name.text, output ? "an output" : "a plain input"),
                   "write `alias OUTPUT, INPUT`");
    return *index;
  }

  void alias() {
    const size_t output = tensor(true);
    lexer_.expect(",", "between the output and the input");
    kernel_.signature.parameters[output].may_alias.push_back(static_cast<uint32_t>(tensor(false)));
  }

  void launch() {
    Launch& launch = kernel_.launches.emplace_back();
    callees_.push_back(lexer_.expect_name("a function's name"));
    lexer_.expect("(", "before the arguments");
    lexer_.list(")", [&] {
      if (lexer_.at("map") && lexer_.peek_second().text == "(") {
        tensor_map(launch);
      } else {
        launch.arguments.push_back(expression());
      }
    });
    lexer_.expect("grid", "after the arguments");
    lexer_.expect("(", "before the grid's size");
    size_t axis = 0;
    lexer_.list(")", [&] {
      if (axis == 3) lexer_.unexpected("')'", "a grid has three axes");
      launch.grid[axis++] = expression();
    });
    if (lexer_.accept("reserve")) {
      lexer_.expect("(", "before the bytes to reserve");
      launch.reserved_bytes = expression();
      lexer_.expect(")", "after the bytes to reserve");
    }
    if (lexer_.accept("when")) launch.when = expression();
  }

  /// map(ADDRESS, ELEMENT [swizzled], [SIZE, STRIDE, BOX], ...)
  void tensor_map(Launch& launch) {
    const Token start = lexer_.next();
    lexer_.next();
    TensorMap map{.argument = static_cast<uint32_t>(launch.arguments.size())};
    launch.arguments.push_back(expression());
    lexer_.expect(",", "after the map's address");
    const auto* const element = std::ranges::find(kMapElementNames, lexer_.peek().text);
    if (element == kMapElementNames.end())
      lexer_.unexpected("the map's element", strf("use {}", join(kMapElementNames)));
    lexer_.next();
    map.element = static_cast<TensorMap::Element>(element - kMapElementNames.begin());
    map.swizzled = lexer_.accept("swizzled");
    while (lexer_.accept(",")) {
      TensorMap::Axis& axis = map.axes.emplace_back();
      lexer_.expect("[", "before the axis's size, stride and box");
      axis.size = expression();
      lexer_.expect(",", "after the size");
      axis.stride = expression();
      lexer_.expect(",", "after the stride");
      axis.box = static_cast<int>(lexer_.expect_integer("the box's size", 1, kMaxMapBox));
      lexer_.expect("]", "after the box");
    }
    lexer_.expect(")", "to close the map");
    if (map.axes.empty() || map.axes.size() > kMaxMapRank || launch.maps.size() == kMaxLaunchMaps)
      lexer_.error(start.at, strf("a map has 1 to {} axes, and a launch up to {} maps", kMaxMapRank, kMaxLaunchMaps),
                   "keep within those");
    launch.maps.push_back(std::move(map));
  }

  void resolve(Launch& launch, const Token& callee) const {
    const auto found = functions_.find(std::string(callee.text));
    if (found == functions_.end())
      lexer_.error(callee.at, strf("unknown function '{}'", callee.text), "define it in this kernel");
    launch.entry = static_cast<uint32_t>(found->second);
    const std::vector<ThreadParameter>& wanted = kernel_.functions[launch.entry].parameters;
    if (wanted.size() != launch.arguments.size() || wanted.size() > kMaxLaunchArguments)
      lexer_.error(callee.at,
                   strf("'{}' takes {} arguments, and this launch gives {}", callee.text, wanted.size(),
                        launch.arguments.size()),
                   strf("give one for each parameter, {} at most", kMaxLaunchArguments));
    for (size_t i = 0; i < wanted.size(); i++) {
      if (wanted[i].is_map() != (std::ranges::count(launch.maps, i, &TensorMap::argument) > 0))
        lexer_.error(callee.at, strf("argument {} of '{}' does not fit its parameter", i + 1, callee.text),
                     "a `map` parameter takes map(...), and nothing else does");
      check_argument(launch.arguments[i], wanted[i], callee, i);
    }
  }

  /// Arguments travel as bits, so a mismatch here would be a silent wrong number.
  void check_argument(const Expr& argument, const ThreadParameter& wanted, const Token& callee, size_t position) const {
    const std::optional<size_t> index =
        argument.terms().size() == 1 ? kernel_.signature.find_parameter(argument.terms()[0].name) : std::nullopt;
    const Parameter* given = index ? &kernel_.signature.parameters[*index] : nullptr;
    const auto mismatch = [&](const std::string& hint) {
      lexer_.error(
          callee.at,
          strf("argument {} of '{}', {}, does not fit its parameter", position + 1, callee.text, argument.text()),
          hint);
    };
    if (given && !given->scalar) {
      if (wanted.kind == ThreadParameter::kValue) mismatch("declare that parameter `ptr`");
      if (wanted.is_const() && given->role != Parameter::kConst)
        mismatch(strf("declare that parameter `ptr`, or '{}' const", given->name));
      return;
    }
    const bool raw_float = given && (given->type == DType::kF32 || given->type == DType::kF64);
    if (raw_float ? wanted.value.type != register_type(given->type) : is_float(wanted.value.type))
      mismatch("a float parameter takes a scalar of its own type, and nothing else does");
  }

  Expr expression() {
    const Location start = lexer_.peek().at;
    Expr result = binary(1);
    if (!Expr::from_terms(result.terms()))
      lexer_.error(lexer_.since(start), "this expression is too deep", "simplify it");
    return result;
  }

  std::optional<Expr::Op> peek_operator(bool call) const {
    for (int op = Expr::kAdd; op < Expr::kOpCount; op++) {
      const ExprSyntax& syntax = syntax_of(static_cast<Expr::Op>(op));
      if (lexer_.at(syntax.text) && (syntax.precedence == 0) == call) return static_cast<Expr::Op>(op);
    }
    return std::nullopt;
  }

  Expr binary(int precedence) {
    Expr left = atom();
    for (auto op = peek_operator(false); op && syntax_of(*op).precedence >= precedence; op = peek_operator(false)) {
      const Token symbol = lexer_.next();
      left = Expr::apply(*op, left, binary(syntax_of(*op).precedence + 1));
      if ((terms_ += left.terms().size()) > kMaxCopiedTerms)
        lexer_.error(symbol.at, "the plan's expressions are too long", "simplify them");
    }
    return left;
  }

  Expr atom() {
    const Lexer::Nested nested(lexer_);
    if (lexer_.accept("-")) return Expr(0) - atom();
    if (lexer_.peek().kind == Token::kNumber) return lexer_.expect_integer("a whole number", 0, kUnbounded);
    const std::optional<Expr::Op> call = lexer_.peek_second().text == "(" ? peek_operator(true) : std::nullopt;
    if (call) lexer_.next();
    if (lexer_.accept("(")) {
      Expr inner = binary(1);
      if (call) {
        lexer_.expect(",", "between the two operands");
        inner = Expr::apply(*call, inner, binary(1));
      }
      lexer_.expect(")", "to close the bracket");
      return inner;
    }
    if (lexer_.peek().kind != Token::kName)
      lexer_.unexpected("an expression", "write a dimension, a parameter or a whole number");
    const Token name = lexer_.next();
    if (const std::optional<Dim> dim = header_.find_dim(name.text)) return *dim;
    if (std::ranges::count(names_, name.text) == 0)
      lexer_.error(name.at, strf("unknown name '{}'", name.text), suggest(name.text, names_, "a plan can use"));
    return Expr::named(std::string(name.text));
  }

  Lexer& lexer_;
  Header& header_;
  std::vector<std::string> names_;
  ThreadKernel kernel_;
  std::map<std::string, size_t> functions_;
  std::vector<Token> callees_;
  size_t terms_ = 0;
};

}  // namespace

ThreadKernel parse_thread_body(Lexer& lexer, Header& header) { return PlanParser(lexer, header).parse(); }

}  // namespace kgen
