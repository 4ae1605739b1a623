#include <algorithm>
#include <cmath>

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

std::string literal_text(const Node& node, const Signature& signature) {
  if (node.is(ops::kExtent))
    return node.dim("dim").is_name() ? node.dim("dim").text() : "dim(" + node.dim("dim").text() + ")";
  if (is_integer(node.type)) return strf("{}", node.integer);
  const std::string text = strf("{}", node.real);
  // A parameter or a dimension may have taken the name.
  if (std::isinf(node.real))
    return signature.find_parameter("inf") || signature.find_symbol("inf") ? text + "()" : text;
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string attribute_text(const Node& node, const AttributeDef& def) {
  switch (def.kind) {
    case AttributeDef::kInteger: return strf("{}", node.setting(def.name));
    case AttributeDef::kDim: return node.dim(def.name).text();
    case AttributeDef::kList: return shape_text(node.list(def.name));
    case AttributeDef::kType: return std::string(name_of(static_cast<DType>(node.setting(def.name))));
    default: return std::string(node.word(def.name));
  }
}

std::string expression(const Node& node, const std::vector<std::string>& names) {
  const OpDef& op = *node.op;
  if (!is_identifier(op.name)) {
    const std::string& last = names[node.operands.back()];
    return node.operands.size() == 1 ? strf("{}{}", op.name, last)
                                     : strf("{} {} {}", names[node.operands[0]], op.name, last);
  }
  std::vector<std::string> arguments;
  const auto add = [&](std::string_view name, Given given, const std::string& text) {
    arguments.push_back(given == Given::kRequired ? text : strf("{} = {}", name, text));
  };
  for (size_t i = 0; i < node.operands.size(); i++)
    if (node.has_operand(i)) add(op.operands[i].name, op.operands[i].given, names[node.operands[i]]);
  for (const AttributeDef& def : op.attributes)
    if (node.has(def.name)) add(def.name, def.given, attribute_text(node, def));
  return strf("{}({})", op.name, join(arguments));
}

/// Each result of an op is a node and a line of its own, in which the other results get a name that nothing reads.
std::string targets(const Node& node, const std::string& name, const std::string& unused) {
  std::vector<std::string> all(node.op->results.size(), unused);
  all[node.result] = name;
  return join(all);
}

}  // namespace

std::vector<std::string> value_names(const OpKernel& kernel) {
  std::vector<std::string> names(kernel.nodes.size());
  for (size_t i = 0; i < kernel.bindings.size(); i++) names[kernel.bindings[i]] = kernel.signature.parameters[i].name;
  const std::string prefix = fresh_prefix(kernel.signature);
  int temporaries = 0;
  for (size_t id = 0; id < names.size(); id++) {
    const Node& node = kernel.nodes[id];
    if (node.is_literal()) names[id] = literal_text(node, kernel.signature);
    if (names[id].empty() && !node.is(Access::kEffect)) names[id] = strf("{}{}", prefix, temporaries++);
  }
  return names;
}

std::string print(const OpKernel& kernel) {
  const std::vector<std::string> names = value_names(kernel);
  const std::string unused = strf("{}{}", fresh_prefix(kernel.signature), 10 * kMaxNodes);
  std::string text = strf("kernel {} {{\n", kernel.signature.text());
  for (size_t id = 0; id < names.size(); id++) {
    const Node& node = kernel.nodes[id];
    if (node.is(Access::kLeaf)) continue;
    if (node.is(Access::kEffect)) {
      text += strf("  {}\n", expression(node, names));
    } else {
      text += strf("  {} = {}  // {}{}\n", targets(node, names[id], unused), expression(node, names),
                   name_of(node.type), shape_text(node.shape));
    }
  }
  return text + "}\n";
}

}  // namespace kgen
