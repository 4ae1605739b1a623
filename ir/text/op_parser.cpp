// The statements of a kernel or a function.
#include <algorithm>

#include "ir/op/passes/passes.h"
#include "ir/text/body_parser.h"

namespace kgen {

std::optional<Results> BodyParser::block() {
  while (!lexer_.accept("}")) {
    if (lexer_.peek().kind == Token::kEnd) lexer_.expect("}", "to close the kernel");
    if (lexer_.at("return") && lexer_.peek_second().text != "=") return returned();
    if (in_kernel()) builder_.set_line(lexer_.peek().line);
    if (!at_branch()) {
      statement();
    } else if (std::optional<Results> results = branches()) {
      return results;
    }
    lexer_.accept(";");
  }
  return std::nullopt;
}

Results BodyParser::returned() {
  const Token word = lexer_.next();
  if (in_kernel()) lexer_.error(word.at, "a kernel does not return", "assign its outputs, as in `y = ...`");
  Results results;
  do std::ranges::move(values(), std::back_inserter(results));
  while (lexer_.accept(","));
  lexer_.accept(";");
  lexer_.expect("}", "after the return, which ends the function");
  return results;
}

void BodyParser::statement() {
  const Location start = lexer_.peek().at;
  const std::string_view second = lexer_.peek().kind == Token::kName ? lexer_.peek_second().text : "";
  if (second == "[") {
    const Parsed state = as_node(variable());
    lexer_.next();
    if (!builder_.kernel().is_state(state.id) || lexer_.at(":") || lexer_.peek_second().text == ":")
      lexer_.error(lexer_.since(start), "only the rows of an inout parameter can be assigned by their ids",
                   "write `cache[slots] = rows`, or `slice(cache, axis, from, to) = rows` for a range");
    const Parsed slots = expression();
    lexer_.expect("]", "after the slots");
    lexer_.expect("=", "and the rows after the slots");
    build(Node::call(ops::kStore), {state, expression(), slots}, start);
  } else if (second == "(") {
    const Results results = call();
    if (lexer_.accept("=")) {
      const Parsed view = as_node(single(results, lexer_.since(start)));
      build(Node::call(ops::kAssign), {view, expression()}, start);
    } else if (!results.empty()) {
      lexer_.error(lexer_.since(start), "this result is not used", "assign it, as in `y = ...`");
    }
  } else {
    assignment();
  }
}

void BodyParser::assignment() {
  std::vector<Token> names = {lexer_.expect_name("a statement")};
  while (lexer_.accept(",")) names.push_back(lexer_.expect_name("a name for the next result"));
  if (lexer_.peek_second().text == "=" && find_op(lexer_.peek().text))
    lexer_.unexpected("'=' after the name", strf("write `{0} = {0} {1} ...`", names[0].text, lexer_.peek().text));
  lexer_.expect("=", "after the name");
  const Location start = lexer_.peek().at;
  Results results = values();
  while (names.size() > 1 && lexer_.accept(",")) std::ranges::move(values(), std::back_inserter(results));
  if (names.size() == 1) results = {single(results, lexer_.since(start))};
  if (results.size() != names.size())
    lexer_.error(lexer_.since(start), strf("this gives {} value(s), for {} names", results.size(), names.size()),
                 "write one name for each");
  for (size_t i = 0; i < names.size(); i++) bind(names[i], results[i]);
}

void BodyParser::bind(const Token& name, Parsed value) {
  const Signature& signature = builder_.kernel().signature;
  if (in_kernel() && context_.header->find_dim(name.text))
    lexer_.error(name.at, strf("'{}' names a dimension", name.text), "choose another name");
  if (const std::optional<size_t> index = in_kernel() ? signature.find_parameter(name.text) : std::nullopt) {
    value = as_node(value);
    const Parameter::Role role = signature.parameters[*index].role;
    if (role == Parameter::kInout) {
      build(Node::call(ops::kAssign), {{builder_.parameter(*index), name.at}, value}, name.at);
      return;
    }
    if (role != Parameter::kOutput)
      lexer_.error(name.at, strf("'{}' is an input and cannot be assigned", name.text),
                   "choose a new name, or declare it inout");
    try {
      const bool counts = value.dim && is_integer(signature.parameters[*index].type);
      builder_.assign(*index,
                      counts && !builder_.numbers().is_whole(value.id) ? builder_.extent(*value.dim) : value.id);
    } catch (const RuleError& rule) {
      lexer_.error(value.at, rule.message, rule.hint);
    }
    value = {builder_.parameter(*index)};
  }
  if (context_.built_ins && value.id != kAbsent) context_.built_ins->named(value.id, name.text);
  scope_[std::string(name.text)] = value;
}

Results inline_function(const Function& function, const Results& arguments, OpBuilder& builder,
                        const BuiltIns& built_ins) {
  Defines none;
  KernelContext context{.defines = none, .builder = builder, .built_ins = &built_ins, .calls = {&function}};
  BodyParser::Scope scope;
  for (size_t i = 0; i < arguments.size(); i++) scope[function.parameters[i].name] = arguments[i];
  Lexer body(*function.module->source, function.body);
  return BodyParser(context, body, *function.module, std::move(scope)).statements();
}

OpKernel parse_op_body(Lexer& lexer, Header& header, const SourceUnit& module, Defines& defines) {
  OpBuilder builder(header.signature(), lexer.source().name());
  KernelContext context{.header = &header, .defines = defines, .builder = builder};
  const std::vector<Parameter>& parameters = header.signature().parameters;
  BodyParser::Scope scope;
  for (size_t i = 0; i < parameters.size(); i++)
    if (parameters[i].role != Parameter::kOutput) scope[parameters[i].name] = {builder.parameter(i)};
  BodyParser(context, lexer, module, std::move(scope)).statements();
  if (std::ranges::none_of(parameters, &Parameter::written))
    lexer.error(header.name_location(), "this kernel has no output",
                "add one, as in `-> (y: f32[N])`, or an inout parameter");
  try {
    OpKernel kernel = builder.finish();
    mark_aliases(kernel);
    return kernel;
  } catch (const RuleError& rule) {
    lexer.error(rule.operand < 0 ? header.name_location() : header.parameter_location(rule.operand), rule.message,
                rule.hint);
  }
}

}  // namespace kgen
