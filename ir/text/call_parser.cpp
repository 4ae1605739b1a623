// Calls of ops and of functions, and their arguments.
#include <algorithm>
#include <cmath>

#include "ir/text/body_parser.h"

namespace kgen {
namespace {

/// Functions that call others twice would otherwise take exponential time.
constexpr size_t kMostInlinedBytes = size_t{8} << 20;

/// All that a call of an op takes, with those first that may be given by position.
struct Arguments {
  struct Place {
    bool is_operand;
    size_t index;
    Given given;
  };
  std::vector<std::string> names;
  std::vector<Place> places;
  size_t positional = 0;

  explicit Arguments(const OpDef& op) {
    for (const bool by_name : {false, true}) {
      positional = names.size();
      add(op.operands, true, by_name);
      add(op.attributes, false, by_name);
    }
  }

  template <class Def>
  void add(const std::vector<Def>& defs, bool is_operand, bool by_name) {
    for (size_t i = 0; i < defs.size(); i++) {
      if ((defs[i].given == Given::kByName) != by_name) continue;
      names.emplace_back(defs[i].name);
      places.push_back({.is_operand = is_operand, .index = i, .given = defs[i].given});
    }
  }
};

std::string usage(std::string_view callee, const std::vector<std::string>& names, size_t positional) {
  return strf("write {}({})", callee, join(std::span(names).first(positional)));
}

std::string hint_for_unknown(std::string_view name, const std::map<std::string_view, const Function*>& visible) {
  Library library;
  const Source importer("", "import \"nn.kg\"");
  if (library.add(importer).visible().contains(name)) return "it is a function of nn.kg: add `import \"nn.kg\"`";
  std::vector<std::string> names;
  for (const OpDef& op : all_ops())
    if (is_identifier(op.name)) names.emplace_back(op.name);
  for (const auto& entry : visible) names.emplace_back(entry.first);
  return suggest(name, names, "the ops are");
}

}  // namespace

void BodyParser::arguments(const Token& callee, const std::vector<std::string>& names, size_t positional,
                           const std::function<void(size_t)>& take) {
  std::set<size_t> given;
  lexer_.list(")", [&] {
    const Token first = lexer_.peek();
    size_t index = given.size();
    if (first.kind == Token::kName && lexer_.peek_second().text == "=") {
      index = std::ranges::find(names, first.text) - names.begin();
      if (index == names.size())
        lexer_.error(first.at, strf("{} has no argument '{}'", callee.text, first.text),
                     suggest(first.text, names, "it takes"));
      lexer_.next();
      lexer_.next();
    } else if (index >= positional) {
      const std::string others =
          positional < names.size() ? strf(", and the others by name, as in `{} = ...`", names[positional]) : "";
      lexer_.error(first.at, strf("too many arguments for {}", callee.text),
                   usage(callee.text, names, positional) + others);
    }
    if (!given.insert(index).second) lexer_.error(first.at, strf("'{}' is given twice", names[index]), "remove one");
    take(index);
  });
}

Dim BodyParser::dimension() {
  const Parsed value = expression();
  if (!value.dim)
    lexer_.error(value.at, "this is not a dimension", "use whole numbers and the names of dimensions, with + - * /");
  if (std::abs(value.dim->number) > kMaxElements)
    lexer_.error(value.at, "this is past the limit of 2^44 elements", "use smaller dimensions");
  return *value.dim;
}

int64_t BodyParser::whole_number() {
  const Location start = lexer_.peek().at;
  const Dim dim = dimension();
  if (!dim.is_fixed())
    lexer_.error(lexer_.since(start), "this must be known when the kernel is compiled",
                 "write a number, or fix it with -D");
  return dim.number;
}

Shape BodyParser::shape() {
  if (lexer_.accept("shape")) {
    lexer_.expect("(", "before the value whose shape it is");
    Shape own = node(expression()).shape;
    lexer_.expect(")", "to close the bracket");
    return own;
  }
  Shape list;
  lexer_.expect("[", "before a list");
  lexer_.list("]", [&] { list.push_back(dimension()); });
  return list;
}

Attribute BodyParser::attribute(const AttributeDef& def) {
  switch (def.kind) {
    case AttributeDef::kInteger: return whole_number();
    case AttributeDef::kDim: return dimension();
    case AttributeDef::kList: return shape();
    case AttributeDef::kType: return static_cast<int64_t>(parse_type(lexer_, context_.defines));
    case AttributeDef::kWord: break;
  }
  auto word = std::ranges::find(def.words, lower_case(lexer_.peek().text));
  // A function passes on a word or a flag that it was given.
  const auto passed = scope_.find(lexer_.peek().text);
  if (word == def.words.end() && passed != scope_.end() && passed->second.text)
    word = std::ranges::find(def.words, *passed->second.text);
  if (word != def.words.end()) {
    lexer_.next();
    return word - def.words.begin();
  }
  const std::optional<Dim> truth = passed == scope_.end() ? std::nullopt : passed->second.dim;
  if (def.words[0] != "false" || (truth != Dim(0) && truth != Dim(1)))
    lexer_.unexpected(join(def.words, " or "), strf("write {} = {}", def.name, def.words.back()));
  lexer_.next();
  return int64_t{truth == Dim(1) ? 1 : 0};
}

Results BodyParser::call_op(const OpDef& op, const Token& name) {
  const Arguments all(op);
  Node call = Node::call(op.name);
  std::vector<Parsed> operands(op.operands.size());
  std::vector<bool> given(all.names.size());
  arguments(name, all.names, all.positional, [&](size_t i) {
    const size_t index = all.places[i].index;
    if (all.places[i].is_operand) {
      // An optional operand that is `none` counts as left out.
      operands[index] = any_expression();
      if (!operands[index].is_none() || all.places[i].given == Given::kRequired) as_node(operands[index]);
    } else {
      call.attributes[index] = attribute(op.attributes[index]);
    }
    given[i] = true;
  });
  for (size_t i = 0; i < given.size(); i++)
    if (!given[i] && all.places[i].given == Given::kRequired)
      lexer_.error(lexer_.since(name.at), strf("{} needs its argument '{}'", op.name, all.names[i]),
                   usage(op.name, all.names, all.positional));
  Results results;
  for (call.result = 0; call.result < op.results.size(); call.result++)
    results.push_back(build(call, operands, name.at));
  return op.access == Access::kEffect ? Results() : results;
}

Results BodyParser::call_function(const Function& function, const Token& name) {
  std::vector<std::string> names(function.parameters.size());
  std::ranges::transform(function.parameters, names.begin(), &Function::Parameter::name);
  Scope scope;
  arguments(name, names, names.size(), [&](size_t i) { scope[names[i]] = any_expression(); });
  const Location at = lexer_.since(name.at);
  for (const Function::Parameter& parameter : function.parameters)
    if (!parameter.fallback && !scope.contains(parameter.name))
      lexer_.error(at, strf("{} needs its argument '{}'", name.text, parameter.name),
                   usage(name.text, names, names.size()));
  if (std::ranges::count(context_.calls, &function) > 0)
    lexer_.error(at, strf("{} calls itself", name.text),
                 "functions are inlined, so they cannot recur: write the steps out");
  context_.inlined_bytes += function.bytes;
  if (context_.inlined_bytes > kMostInlinedBytes)
    lexer_.error(at, strf("the kernel inlines more than the limit of {} MiB of functions", kMostInlinedBytes >> 20),
                 "split it into several kernels");

  context_.calls.push_back(&function);
  const SourceUnit& module = *function.module;
  try {
    for (const Function::Parameter& parameter : function.parameters) {
      if (!parameter.fallback || scope.contains(parameter.name)) continue;
      Lexer fallback(*module.source, *parameter.fallback, lexer_.depth());
      const Parsed value = BodyParser(context_, fallback, module, scope).any_expression();
      if (!fallback.at(",") && !fallback.at(")")) fallback.unexpected("',' or ')'", "separate the items with commas");
      scope[parameter.name] = value;
    }
    Lexer body(*module.source, function.body, lexer_.depth());
    const Lexer::Nested nested(body);
    Results results = BodyParser(context_, body, module, std::move(scope)).statements();
    context_.calls.pop_back();
    return results;
  } catch (const Error& error) {
    fail(error.fault(), "{}\n{}", error.what(), lexer_.source().quote(at, strf("note: in this call of {}", name.text)));
  }
}

Results BodyParser::call_built_in(const BuiltIn& built_in, const Token& name) {
  using Kind = BuiltIn::Parameter::Kind;
  std::vector<std::string> names(built_in.parameters.size());
  std::ranges::transform(built_in.parameters, names.begin(), &BuiltIn::Parameter::name);
  BuiltIn::Arguments all(names.size());
  arguments(name, names, names.size(), [&](size_t i) {
    const Kind kind = built_in.parameters[i].kind;
    all[i].given = true;
    if (kind == Kind::kShape) {
      all[i].shape = shape();
      return;
    }
    all[i].value = kind == Kind::kTensor ? expression() : any_expression();
    if (kind == Kind::kText && !all[i].value.text)
      lexer_.error(all[i].value.at, strf("'{}' of {} is not a text", names[i], name.text), "write it in \"quotes\"");
  });
  const Location at = lexer_.since(name.at);
  for (size_t i = 0; i < names.size(); i++)
    if (built_in.parameters[i].required && !all[i].given)
      lexer_.error(at, strf("{} needs its argument '{}'", name.text, names[i]), usage(name.text, names, names.size()));
  try {
    return built_in.call(all);
  } catch (const RuleError& rule) {
    lexer_.error(at, rule.message, rule.hint);
  }
}

/// The calls that give a number, and add no op.
std::optional<Parsed> BodyParser::call_on_dimensions(const Token& name) {
  if (name.text == "inf") {
    lexer_.expect(")", "after inf(");
    return build(Node::number(HUGE_VAL), {}, name.at);
  }
  if (name.text != "dim" && name.text != "size") return std::nullopt;
  Dim dim;
  if (name.text == "dim") {
    dim = dimension();
  } else {
    const Parsed value = expression();
    lexer_.expect(",", "and an axis");
    const int64_t axis = whole_number();
    const Shape& own = node(value).shape;
    if (axis < -std::ssize(own) || axis >= std::ssize(own))
      lexer_.error(value.at, strf("this has the shape {}, and so no axis {}", shape_text(own), axis),
                   "axes count from 0, or back from -1");
    dim = own[axis < 0 ? axis + std::ssize(own) : axis];
  }
  lexer_.expect(")", "to close the bracket");
  return of_dim(dim, lexer_.since(name.at));
}

const std::map<std::string_view, const Function*>& BodyParser::visible() {
  if (!context_.visible.contains(&module_)) context_.visible[&module_] = module_.visible();
  return context_.visible.at(&module_);
}

/// A source's own functions come first, so that a new op breaks none.
Results BodyParser::call() {
  if (!is_identifier(lexer_.peek().text)) variable();  // It explains that x.sum() is no call.
  const Token name = lexer_.next();
  lexer_.next();
  if (const auto function = visible().find(name.text); function != visible().end())
    return call_function(*function->second, name);
  if (context_.built_ins && context_.built_ins->calls.contains(name.text))
    return call_built_in(context_.built_ins->calls.find(name.text)->second, name);
  if (const OpDef* op = find_op(name.text)) return call_op(*op, name);
  if (const std::optional<Parsed> value = call_on_dimensions(name)) return {*value};
  lexer_.error(name.at, strf("unknown op '{}'", name.text), hint_for_unknown(name.text, visible()));
}

}  // namespace kgen
