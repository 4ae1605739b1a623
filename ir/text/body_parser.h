// Parses the body of a kernel or a function straight into op IR. A call of a function is inlined by a parser of its
// own.
#pragma once

#include "ir/text/built_ins.h"
#include "ir/text/grammar.h"

namespace kgen {

/// What the parsers of one kernel share.
struct KernelContext {
  const Header* header = nullptr;  ///< Null where a function is inlined with no kernel around it.
  Defines& defines;
  OpBuilder& builder;
  const BuiltIns* built_ins = nullptr;
  std::vector<const Function*> calls;  ///< That are being inlined, outermost first.
  size_t inlined_bytes = 0;
  std::map<const SourceUnit*, std::map<std::string_view, const Function*>> visible;
};

class BodyParser {
 public:
  using Scope = std::map<std::string, Parsed, std::less<>>;

  BodyParser(KernelContext& context, Lexer& lexer, const SourceUnit& module, Scope scope)
      : context_(context), builder_(context.builder), lexer_(lexer), module_(module), scope_(std::move(scope)) {}

  /// Up to and with the closing brace. Gives what a function returns.
  Results statements() { return block().value_or(Results()); }
  /// One whose value is a node.
  Parsed expression() { return as_node(any_expression()); }
  /// Its value may also be a text or `none`.
  Parsed any_expression();

 private:
  bool in_kernel() const { return context_.calls.empty(); }
  const Node& node(const Parsed& value) const { return builder_.kernel()[value.id]; }

  const std::map<std::string_view, const Function*>& visible();

  // op_parser.cpp
  /// Up to and with the closing brace. Empty unless it meets a `return`.
  std::optional<Results> block();
  void statement();
  void assignment();
  void bind(const Token& name, Parsed value);
  Results returned();

  // branch_parser.cpp
  bool at_branch();
  bool condition();
  std::optional<Results> branches();
  Parsed combine_texts(const Token& op, const Parsed& left, const Parsed& right);

  // expression_parser.cpp
  Parsed as_node(Parsed value) const;
  /// An expression, or a call that may have several results.
  Results values();
  Parsed single(const Results& results, Location at) const;
  Parsed binary(Parsed left, int weakest);
  Parsed unary();
  Parsed primary();
  Parsed number(const std::string& text, Location at);
  Parsed variable();
  Parsed of_dim(const Dim& dim, Location at);
  void refuse_foreign_syntax() const;
  /// Adds a node, and points a broken rule at the operand or at the whole.
  Parsed build(Node call, std::vector<Parsed> operands, Location start);

  // call_parser.cpp
  Results call();
  Results call_op(const OpDef& op, const Token& name);
  Results call_function(const Function& function, const Token& name);
  Results call_built_in(const BuiltIn& built_in, const Token& name);
  std::optional<Parsed> call_on_dimensions(const Token& name);
  /// Reads the arguments up to the closing bracket. `take` parses each, given its index in `names`.
  void arguments(const Token& callee, const std::vector<std::string>& names, size_t positional,
                 const std::function<void(size_t)>& take);
  Attribute attribute(const AttributeDef& def);
  Dim dimension();
  int64_t whole_number();
  Shape shape();

  KernelContext& context_;
  OpBuilder& builder_;
  Lexer& lexer_;
  const SourceUnit& module_;
  Scope scope_;
};

}  // namespace kgen
