// The text form of a thread IR function.
#include <charconv>

#include "ir/text/grammar.h"

namespace kgen {
namespace {

constexpr int kMaxSharedBytes = 1 << 20;

/// An operand whose type may still be open.
struct Written {
  Operand operand;
  std::optional<Type> type;
  std::string literal;
  Location at;
};

class FunctionParser {
 public:
  explicit FunctionParser(Lexer& lexer) : lexer_(lexer) {}

  ThreadFunction parse() {
    function_.at = lexer_.peek().at;
    function_.entry.name = lexer_.expect_name("the function's name").text;
    lexer_.expect("(", "before the parameters");
    lexer_.list(")", [&] { parameter(); });
    if (!lexer_.at("threads")) lexer_.unexpected("the block's size", "add, for example, threads(256)");
    while (!lexer_.at("{")) attribute();
    function_.body = region();
    try {
      verify(function_);
    } catch (const RuleError& rule) {
      lexer_.error(rule.at, rule.message, rule.hint);
    }
    return std::move(function_);
  }

 private:
  Token value_name() {
    lexer_.expect("%", "before a value's name");
    if (lexer_.peek().kind != Token::kName && lexer_.peek().kind != Token::kNumber)
      lexer_.unexpected("a value's name", "write %x or %1");
    return lexer_.next();
  }

  Type type() {
    const std::optional<Type> found = find_register_type(lexer_.peek().text);
    if (!found) lexer_.unexpected("a register type", "use i1, i32, u32, i64, u64, f32 or f64");
    lexer_.next();
    return *found;
  }

  Operand define(const Token& name, Type of) {
    const Operand value{of, function_.value_count++};
    if (!values_.emplace(name.text, value).second)
      lexer_.error(name.at, strf("%{} is defined twice", name.text),
                   "a value is assigned once; for one that changes, use `variable`");
    return value;
  }

  void parameter() {
    const Token name = value_name();
    lexer_.expect(":", "before the type");
    const bool constant = lexer_.accept("const");
    using enum ThreadParameter::Kind;
    const ThreadParameter::Kind kind = lexer_.accept("ptr")   ? (constant ? kConstPointer : kPointer)
                                       : lexer_.accept("map") ? (constant ? kConstMap : kMap)
                                                              : kValue;
    if (constant && kind == kValue) lexer_.unexpected("ptr or map", "only those can be const");
    if (lexer_.at("i1")) lexer_.unexpected("a type of 32 or 64 bits", "pass a flag as u32");
    function_.parameters.push_back({define(name, kind == kValue ? type() : Type::kU64), kind});
  }

  int bracketed(std::string_view what, int highest) {
    lexer_.expect("(", "before the number");
    const auto value = static_cast<int>(lexer_.expect_integer(what, 0, highest));
    lexer_.expect(")", "after the number");
    return value;
  }

  void attribute() {
    EntryPoint& entry = function_.entry;
    if (lexer_.accept("threads")) {
      lexer_.expect("(", "before the block's size");
      size_t axis = 0;
      lexer_.list(")", [&] {
        if (axis == 3) lexer_.unexpected("')'", "a block has three axes");
        entry.block[axis] =
            static_cast<int>(lexer_.expect_integer("a block's size", 1, axis == 2 ? 64 : kMaxBlockThreads));
        axis++;
      });
    } else if (lexer_.accept("shared")) {
      entry.shared_bytes = bracketed("a size in bytes", kMaxSharedBytes);
    } else if (lexer_.accept("resident")) {
      function_.resident_blocks = bracketed("a number of blocks", 32);
    } else if (lexer_.accept("cluster")) {
      function_.cluster = std::max(bracketed("a number of blocks", kMaxCluster), 1);
    } else if (lexer_.accept("dependent")) {
      entry.dependent = true;
    } else {
      lexer_.unexpected("'{' or an attribute",
                        "the attributes are threads(n), shared(bytes), resident(n), cluster(n) and dependent");
    }
  }

  Region region() {
    const Lexer::Nested nested(lexer_);
    Region body;
    lexer_.expect("{", "to open a region");
    while (!lexer_.accept("}")) body.push_back(instruction());
    return body;
  }

  Written operand() {
    Written written{.at = lexer_.peek().at};
    if (lexer_.at("%")) {
      const Token name = value_name();
      const auto found = values_.find(name.text);
      if (found == values_.end())
        lexer_.error(name.at, strf("unknown value %{}", name.text), "define it before this line");
      return {found->second, found->second.type, "", name.at};
    }
    if (lexer_.accept("-")) written.literal = '-';
    if (lexer_.peek().kind != Token::kName && lexer_.peek().kind != Token::kNumber)
      lexer_.unexpected("an operand", "write %name or a number");
    written.literal += lexer_.next().text;
    if (lexer_.accept(":")) written.type = type();
    return written;
  }

  Operand constant(const Written& written, Type of) const {
    const std::string& text = written.literal;
    if (of == Type::kI1 && (text == "true" || text == "false")) return Operand::integer(of, text == "true" ? 1 : 0);
    if (const std::optional<double> real = parse_real(text); real && is_float(of)) return Operand::real(of, *real);
    const bool hex = text.starts_with("0x");
    const bool negative = text.starts_with('-');
    uint64_t magnitude = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + (hex        ? 2
                                                              : negative ? 1
                                                                         : 0),
                                               end, magnitude, hex ? 16 : 10);
    if (error != std::errc() || stop != end || is_float(of) || of == Type::kI1 ||
        (!is_wide(of) && magnitude > 0xffffffff))
      lexer_.error(written.at, strf("'{}' is not a constant of type {}", text, name_of(of)),
                   "values start with %, as in %x");
    return Operand::integer(of, static_cast<int64_t>(negative ? -magnitude : magnitude));
  }

  void choose_row(Instruction& instruction, const Token& name, const std::vector<Type>& result_types,
                  const std::vector<Written>& written) {
    const std::span<const Opcode> rows = find_opcodes(name.text);
    if (rows.empty())
      lexer_.error(name.at, strf("unknown instruction '{}'", name.text),
                   suggest(name.text, opcode_names(), "the instructions are"));
    for (const Opcode& row : rows) {
      std::vector<std::optional<Type>> results(result_types.begin(), result_types.end());
      std::vector<std::optional<Type>> operands(written.size());
      std::ranges::transform(written, operands.begin(), &Written::type);
      if (!unify(row, results, operands)) continue;
      instruction.opcode = &row;
      for (size_t i = 0; i < written.size(); i++)
        instruction.operands.push_back(
            written[i].literal.empty() ? written[i].operand : constant(written[i], operands[i].value_or(Type::kU32)));
      return;
    }
    lexer_.error(
        instruction.at,
        strf("no form of {} takes ({}) and gives ({})", name.text,
             join(written, ", ", [](const Written& w) { return std::string(w.type ? name_of(*w.type) : "a number"); }),
             join(result_types, ", ", [](Type t) { return std::string(name_of(t)); })),
        strf("it takes {} operand(s) and gives {} result(s); types must match exactly, so use convert, or type a "
             "number as 1:u32",
             rows[0].operands.size(), rows[0].results.size()));
  }

  Instruction instruction() {
    const int line = lexer_.peek().line;
    const Location start = lexer_.peek().at;
    std::vector<Token> names;
    std::vector<Type> types;
    if (lexer_.at("%")) {
      do {
        names.push_back(value_name());
        lexer_.expect(":", "and a type after the result");
        types.push_back(type());
      } while (lexer_.accept(","));
      lexer_.expect("=", "after the results");
    }
    if (lexer_.peek().kind != Token::kName) lexer_.unexpected("an instruction", "close the region with '}'");
    const Token name = lexer_.next();
    std::vector<Written> written;
    if (!lexer_.peek().starts_line && !lexer_.at("{") && !lexer_.at("}")) {
      do written.push_back(operand());
      while (lexer_.accept(","));
    }
    Instruction result{.at = lexer_.since(start), .line = line};
    choose_row(result, name, types, written);
    for (size_t i = 0; i < names.size(); i++) result.results.push_back(define(names[i], types[i]));
    if (result.is("if") || result.is("loop")) result.regions.push_back(region());
    if (result.is("if")) result.regions.push_back(lexer_.accept("else") ? region() : Region());
    return result;
  }

  Lexer& lexer_;
  ThreadFunction function_;
  std::map<std::string_view, Operand> values_;
};

}  // namespace

ThreadFunction parse_thread_function(Lexer& lexer) { return FunctionParser(lexer).parse(); }

}  // namespace kgen
