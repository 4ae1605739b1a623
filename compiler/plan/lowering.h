// One variant of a kernel on its way from op IR to thread IR, for one target.
#pragma once

#include "compiler/plan/fusion.h"
#include "compiler/plan/options.h"
#include "compiler/plan/output.h"
#include "compiler/plan/workspace.h"
#include "ir/thread/builder.h"

namespace kgen {

struct Address;

/// Reads `count` elements from `column` of a row of blocks. The block formats are built on the layer that calls this.
using BlockDecoder = Values (*)(Builder& k, DType type, const Address& row, const Value& column, int count);

/// What all variants of a kernel share.
struct Setting {
  const Target& target;
  const CompileOptions& options;
  LoweredKernel& output;
  BlockDecoder decode_blocks;
};

/// Where a stored value lives.
struct Storage {
  Expr address;
  const Parameter* parameter = nullptr;  ///< Null in the workspace.

  bool is_const() const { return parameter && parameter->role == Parameter::kConst; }
};

/// Weights that are about to be streamed, each SM taking an equal run of them.
struct NextWeights {
  Expr address = 0;
  Expr bytes = 0;
  Expr experts = 0;  ///< Where the weights are a stack of which only the chosen matrices are read.
};

struct Lowering : Setting {
  /// `decomposed` has only ops with a lowering. It is not yet fused, and only its parameters have their storage.
  Lowering(const Setting& setting, OpKernel decomposed);
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;
  ~Lowering() = default;

  const OpKernel kernel;
  const Features features;
  Expr when = 1;               ///< The calls that this variant serves.
  std::optional<Dim> not_one;  ///< A dimension that is 1 only in the calls of another variant.
  Fusion fusion;
  std::map<NodeId, Storage> storage;
  Workspace workspace;
  NextWeights next;  ///< After the step that is being built.
};

}  // namespace kgen
