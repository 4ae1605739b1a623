// Calls that the caller of the parser supplies, such as those by which a model's program reads its file.
#pragma once

#include "ir/op/builder.h"
#include "ir/text/library.h"

namespace kgen {

/// The value of an expression: a node, a text, or `none`.
struct Parsed {
  NodeId id = kAbsent;
  Location at;
  /// For whole numbers and dimensions alone: the same expression among integers, where / rounds down. Shapes take
  /// this, and so do integer tensors.
  std::optional<Dim> dim;
  std::optional<std::string> text;

  bool is_none() const { return id == kAbsent && !text; }
};
using Results = std::vector<Parsed>;

Parsed whole_value(OpBuilder& builder, int64_t number);
Parsed truth_value(OpBuilder& builder, bool holds);

struct BuiltIn {
  struct Parameter {
    enum Kind : uint8_t { kAny, kTensor, kText, kShape };

    std::string name;
    Kind kind = kAny;
    bool required = true;
  };
  struct Argument {
    bool given = false;
    Parsed value;
    Shape shape;
  };
  using Arguments = std::vector<Argument>;

  std::vector<Parameter> parameters;
  /// It throws a RuleError for a mistake of the source.
  std::function<Results(const Arguments&)> call;
};

struct BuiltIns {
  std::map<std::string, BuiltIn, std::less<>> calls;
  /// Hears of each value that a statement names.
  std::function<void(NodeId, std::string_view)> named;
};

/// Adds the ops of a call of `function` to `builder`, and gives what it returns. There is one argument for each of its
/// parameters.
Results inline_function(const Function& function, const Results& arguments, OpBuilder& builder,
                        const BuiltIns& built_ins);

}  // namespace kgen
