#include <algorithm>

#include "ir/op/op.h"

namespace kgen {
namespace {

/// A prefix for temporaries that no name of the signature starts with.
std::string fresh_prefix(const Signature& signature) {
  std::string prefix = "t";
  const auto clashes = [&](const auto& item) {
    return item.name.starts_with(prefix) && parse_integer(item.name.substr(prefix.size()));
  };
  while (std::ranges::any_of(signature.parameters, clashes) || std::ranges::any_of(signature.symbols, clashes))
    prefix += '_';
  return prefix;
}

std::string number_text(const Node& node) {
  if (is_integer(node.type)) return strf("{}", node.integer);
  const std::string text = strf("{}", node.real);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string expression(const Node& node, const std::vector<std::string>& names) {
  const OpInfo& op = info(node.op);
  if (!is_identifier(op.name)) return strf("{} {} {}", names[node.operands[0]], op.name, names[node.operands[1]]);
  std::vector<std::string> arguments;
  for (size_t i = 0; i < node.operands.size(); i++)
    if (node.operands[i] != kAbsent)
      arguments.push_back((i < op.required ? "" : strf("{} = ", op.operands[i])) + names[node.operands[i]]);
  if (node.op == Op::kCast) arguments.emplace_back(name_of(node.type));
  if (node.op == Op::kReshape) arguments.push_back(shape_text(node.shape));
  if (node.op == Op::kSlice) arguments.push_back(strf("{}, {}, {}", node.integer, node.from.text(), node.to.text()));
  if (node.choice) arguments.push_back(strf("{} = {}", op.choice.key, node.chosen() ? op.choice.on : op.choice.off));
  return strf("{}({})", op.name, join(arguments));
}

}  // namespace

std::string print(const OpKernel& kernel) {
  const Signature& signature = kernel.signature;
  std::vector<std::string> names(kernel.nodes.size());
  for (size_t i = 0; i < kernel.bindings.size(); i++) names[kernel.bindings[i]] = signature.parameters[i].name;

  const std::string prefix = fresh_prefix(signature);
  std::string text = strf("kernel {} {{\n", signature.text());
  int temporaries = 0;
  for (size_t id = 0; id < names.size(); id++) {
    const Node& node = kernel.nodes[id];
    if (node.is_literal()) names[id] = node.op == Op::kNumber ? number_text(node) : node.from.text();
    if (info(node.op).kind == OpInfo::kLeaf) continue;
    if (node.op == Op::kStore) {
      text += strf("  {}\n", expression(node, names));
      continue;
    }
    if (names[id].empty()) names[id] = strf("{}{}", prefix, temporaries++);
    text +=
        strf("  {} = {}  // {}{}\n", names[id], expression(node, names), name_of(node.type), shape_text(node.shape));
  }
  return text + "}\n";
}

}  // namespace kgen
