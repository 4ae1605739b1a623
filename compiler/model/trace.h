// Runs one function of an architecture's program against a GGUF's header, and records its ops. docs/models.md lists the
// calls by which the program reads the file and the batch.
#pragma once

#include "formats/model_plan.h"
#include "ir/text/built_ins.h"

namespace kgen {

/// What a trace is made for.
struct Occasion {
  int layer = -1;  ///< Or -1 outside the layers.
  DType cache = DType::kF16;
  bool decoding = false;  ///< Each sequence has one token.
  /// For the pass that takes fp8 copies of the weights, its fewest tokens. Otherwise 0.
  int64_t fp8_tokens = 0;
};

class Trace {
 public:
  /// It adds what it assumes of the file to `plan`. Ops before the first `stage` call belong to one named `role`.
  Trace(const Model& model, ModelPlan& plan, const Occasion& occasion, const std::string& role);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// Gives the function's one result.
  Parsed run(const Function& function, const Results& arguments);
  /// The parameter for this binding, which is added at its first use.
  Parsed input(const Binding& binding, Parameter parameter);
  Parsed field(const std::string& name, int64_t window = 0);

  OpBuilder& builder() { return builder_; }
  const OpKernel& kernel() const { return builder_.kernel(); }
  const Occasion& occasion() const { return occasion_; }
  const Binding& binding_of(NodeId parameter) const { return bindings_[kernel()[parameter].integer]; }
  /// What the program first called the value.
  std::string name_of(NodeId id) const { return names_.contains(id) ? names_.at(id) : "value"; }
  /// False if a cache's heads are not whole blocks of the type that was asked for.
  bool cache_fits() const { return cache_fits_; }

  struct Mark {
    std::string role;
    NodeId first;
  };
  const std::vector<Mark>& marks() const { return marks_; }

 private:
  using Arguments = BuiltIn::Arguments;

  // file_calls.cpp
  void add_file_calls();
  std::string tensor_name(const std::string& name) const;
  Parsed weight(const Arguments& arguments);
  Results fp8_copy(const Parsed& weight);
  std::string keys_behind(const std::vector<int64_t>& wanted, const std::vector<int64_t>& found) const;
  Parsed key(const Arguments& arguments);
  Parsed setting(const Arguments& arguments);
  Results frequencies(const Arguments& arguments);

  // trace.cpp
  void add_batch_calls();
  Parsed cache(const Arguments& arguments);
  Parsed state(const Arguments& arguments);
  Parsed address(const char* name, const Parsed& cache);
  void stage(const std::string& role);
  double constant(const Parsed& value, std::string_view what) const;
  static int64_t whole(const Parsed& value, std::string_view what, int64_t lowest, int64_t highest);

  const Model& model_;
  ModelPlan& plan_;
  Occasion occasion_;
  OpBuilder builder_;
  BuiltIns built_ins_;
  std::vector<Binding> bindings_;  ///< For each parameter.
  std::map<NodeId, std::string> names_;
  std::vector<Mark> marks_;
  bool cache_fits_ = true;
  std::optional<Error> refusal_;  ///< Of the file, as it was before the parser added the calls that led to it.
};

/// The two parts of a weight's fp8 copy.
Binding levels_of(const Binding& weight);
Binding scales_of(const Binding& weight);

/// `text` with _ in the place of all that a name cannot hold.
std::string as_identifier(std::string_view text);

}  // namespace kgen
