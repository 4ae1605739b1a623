#include "ir/op/op.h"

namespace kgen {
namespace {

const std::vector<OpInfo>& table() {
  using enum OpInfo::Kind;
  constexpr OpInfo::Choice kPrecision = {"precision", "exact", "fast"};
  static const std::vector<OpInfo> kOps = {
      {"parameter", kLeaf, {}},
      {"number", kLeaf, {}},
      {"extent", kLeaf, {}},
      {"+", kElementwise, {"a", "b"}, 2},
      {"-", kElementwise, {"a", "b"}, 2},
      {"*", kElementwise, {"a", "b"}, 2},
      {"/", kElementwise, {"a", "b"}, 2},
      {"silu", kElementwise, {"x"}, 1},
      {"gelu", kElementwise, {"x"}, 1},
      {"relu", kElementwise, {"x"}, 1},
      {"exp", kElementwise, {"x"}, 1},
      {"tanh", kElementwise, {"x"}, 1},
      {"cast", kElementwise, {"x"}, 1},
      {"reshape", kView, {"x"}, 1},
      {"slice", kView, {"x"}, 1},
      {"embed", kGather, {"table", "ids"}, 2},
      {"rope", kGather, {"x", "positions", "theta", "factors", "scale"}, 2, {"style", "norm", "neox"}},
      {"store", kEffect, {"cache", "rows", "slots"}, 3},
      {"matmul", kProduct, {"a", "b"}, 2, kPrecision},
      {"linear", kProduct, {"x", "w"}, 2, kPrecision},
      {"rmsnorm", kRowwise, {"x", "gamma", "eps"}, 1},
      {"softmax", kRowwise, {"x"}, 1},
      {"argmax", kRowwise, {"x"}, 1},
      {"sum", kRowwise, {"x"}, 1},
      {"max", kRowwise, {"x"}, 1},
      {"attention",
       kAttention,
       {"q", "k", "v", "scale", "window", "lengths", "pages", "starts"},
       3,
       {"causal", "false", "true"}},
  };
  return kOps;
}

bool is_call(const OpInfo& row) { return row.kind != OpInfo::kLeaf && is_identifier(row.name); }

}  // namespace

const OpInfo& info(Op op) { return table()[static_cast<size_t>(op)]; }

std::optional<Op> find_op(std::string_view name) {
  for (size_t i = 0; i < table().size(); i++)
    if (table()[i].name == name && is_call(table()[i])) return static_cast<Op>(i);
  return std::nullopt;
}

std::vector<std::string> op_names() {
  std::vector<std::string> names;
  for (const OpInfo& row : table())
    if (is_call(row)) names.emplace_back(row.name);
  return names;
}

NodeId OpKernel::viewed(NodeId id) const {
  while (info(nodes[id].op).kind == OpInfo::kView) id = nodes[id].operands[0];
  return id;
}

}  // namespace kgen
