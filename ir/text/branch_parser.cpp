// What is decided when a kernel is compiled: `if`, and the operators on texts and on `none`.
#include "ir/reference/constants.h"
#include "ir/text/body_parser.h"

namespace kgen {

Parsed whole_value(OpBuilder& builder, int64_t number) { return {.id = builder.integer(number), .dim = number}; }

Parsed truth_value(OpBuilder& builder, bool holds) {
  Parsed truth = whole_value(builder, holds ? 1 : 0);
  truth.id = builder.cast(truth.id, DType::kI1);
  return truth;
}

/// A source may have a value or a function of its own with this name.
bool BodyParser::at_branch() {
  const std::string_view second = lexer_.peek_second().text;
  return lexer_.at("if") && second != "=" && second != "," && !scope_.contains("if") && !visible().contains("if");
}

bool BodyParser::condition() {
  const Parsed value = expression();
  const std::optional<double> constant = constant_of(builder_.kernel(), value.id);
  if (!constant)
    lexer_.error(value.at, "the condition of an `if` must be known when the kernel is compiled",
                 "use where(condition, a, b) to choose while it runs, or fix the dimensions with -D");
  return *constant != 0;
}

std::optional<Results> BodyParser::branches() {
  const Lexer::Nested nested(lexer_);
  bool taken = false;
  for (bool more = true; more;) {
    const bool has_condition = lexer_.accept("if");
    // A condition that is not reached may use what only the earlier ones rule in, so it is not parsed.
    while (taken && !lexer_.at("{") && lexer_.peek().kind != Token::kEnd) lexer_.next();
    const bool holds = !taken && (!has_condition || condition());
    lexer_.expect("{", "before the statements of the branch");
    if (!holds) {
      skip_block(lexer_, "to close the branch");
    } else if (std::optional<Results> results = block()) {
      return results;
    }
    taken |= holds;
    const std::string_view second = lexer_.peek_second().text;
    more = has_condition && (second == "{" || second == "if") && lexer_.accept("else");
  }
  return std::nullopt;
}

Parsed BodyParser::combine_texts(const Token& op, const Parsed& left, const Parsed& right) {
  Parsed result;
  if (op.text == "+" && left.text && right.text) {
    constexpr size_t kLongestText = 4096;
    result.text = *left.text + *right.text;
    if (result.text->size() > kLongestText)
      lexer_.error(op.at, strf("this text is longer than the limit of {} bytes", kLongestText), "shorten it");
  } else if (op.text == "==" || op.text == "!=") {
    result = truth_value(builder_, (left.id == right.id && left.text == right.text) == (op.text == "=="));
  } else {
    lexer_.error(op.at, strf("'{}' cannot take a text or none here", op.text),
                 "texts are joined with +, and both are compared with == and !=");
  }
  result.at = lexer_.since(left.at);
  return result;
}

}  // namespace kgen
