#include "compiler/model/stages.h"

#include <algorithm>
#include <cmath>

#include "ir/reference/constants.h"

namespace kgen {
namespace {

/// The nodes of one stage's kernel.
struct Contents {
  std::set<NodeId> computed;
  std::vector<NodeId> inputs;  ///< In the order of their first use, which is the same in layers that are alike.
  std::set<NodeId> outputs;    ///< That later stages need.
};

/// For each node, whether it is the same in every stage and costs next to nothing to compute again.
std::vector<bool> find_fixed(const OpKernel& kernel) {
  std::vector<bool> fixed;
  for (const Node& node : kernel.nodes) {
    if (node.is(ops::kParameter)) {
      const Parameter& p = kernel.signature.parameters[node.integer];
      fixed.push_back(p.scalar || p.role == Parameter::kConst);
      continue;
    }
    const bool light = node.operands.empty() || node.is(Access::kPointwise) || node.is(Access::kView);
    fixed.push_back(light && std::ranges::all_of(node.operands, [&](NodeId id) { return id == kAbsent || fixed[id]; }));
  }
  return fixed;
}

std::vector<Contents> find_contents(const Trace& trace, NodeId result) {
  const OpKernel& kernel = trace.kernel();
  const std::vector<bool> fixed = find_fixed(kernel);
  const auto stage_of = [&](NodeId id) {
    return static_cast<size_t>(std::ranges::upper_bound(trace.marks(), id, {}, &Trace::Mark::first) -
                               trace.marks().begin() - 1);
  };
  std::vector<Contents> stages(trace.marks().size());
  for (size_t s = stages.size(); s-- > 0;) {
    Contents& stage = stages[s];
    std::vector<NodeId> pending(stage.outputs.begin(), stage.outputs.end());
    if (s + 1 == stages.size()) pending.push_back(result);
    for (NodeId id = trace.marks()[s].first; id < std::ssize(kernel.nodes) && stage_of(id) == s; id++)
      if (kernel[id].written() != kAbsent) pending.push_back(id);
    for (std::set<NodeId> seen; !pending.empty();) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (id == kAbsent || !seen.insert(id).second) continue;
      const Node& node = kernel[id];
      if (!node.is(ops::kParameter) && (stage_of(id) == s || fixed[id] || node.is(Access::kView))) {
        stage.computed.insert(id);
        pending.insert(pending.end(), node.operands.rbegin(), node.operands.rend());
        continue;
      }
      stage.inputs.push_back(id);
      if (!node.is(ops::kParameter)) stages[stage_of(id)].outputs.insert(id);
    }
  }
  return stages;
}

class KernelWriter {
 public:
  KernelWriter(const Trace& trace, const Contents& contents)
      : trace_(trace), whole_(trace.kernel()), contents_(contents) {
    signature_.name = whole_.signature.name;
    signature_.symbols = whole_.signature.symbols;
    for (const NodeId id : contents.inputs) add_input(id);
    for (const NodeId id : contents.outputs) add_output(id, trace.name_of(id), whole_[id].type, buffer_of(id));
  }

  void add_output(NodeId id, const std::string& name, DType type, const Binding& binding) {
    add({.name = name, .type = type, .shape = whole_[id].shape, .role = Parameter::kOutput}, binding);
    outputs_.push_back(id);
  }

  StageKernel finish(const std::string& role) {
    narrow_symbols(role);
    OpBuilder builder(signature_, "");
    std::map<NodeId, NodeId> copies = {{kAbsent, kAbsent}};
    for (size_t i = 0; i < contents_.inputs.size(); i++) copies[contents_.inputs[i]] = builder.parameter(i);
    for (const NodeId id : contents_.computed) {
      Node node = whole_[id];
      // Arithmetic on keys is done here, once.
      const double constant = node.type == DType::kF32 ? constant_of(whole_, id).value_or(NAN) : NAN;
      for (NodeId& operand : node.operands) operand = copies.at(operand);
      copies[id] = std::isfinite(constant) ? builder.real(constant) : builder.add(std::move(node));
    }
    for (size_t i = 0; i < outputs_.size(); i++) builder.assign(contents_.inputs.size() + i, copies.at(outputs_[i]));
    return {.role = role, .kernel = builder.finish(), .bindings = bindings_};
  }

 private:
  Binding buffer_of(NodeId id) const { return {.name = strf("{}.{}", trace_.occasion().layer, id)}; }

  void add(Parameter parameter, const Binding& binding) {
    while (signature_.find_parameter(parameter.name) || signature_.find_symbol(parameter.name))
      parameter.name = (parameter.role == Parameter::kOutput ? "next_" : "other_") + parameter.name;
    signature_.parameters.push_back(std::move(parameter));
    bindings_.push_back(binding);
  }

  void add_input(NodeId id) {
    const Node& node = whole_[id];
    if (!node.is(ops::kParameter)) {
      add({.name = trace_.name_of(id), .type = node.type, .shape = node.shape}, buffer_of(id));
      return;
    }
    Parameter parameter = whole_.signature.parameters[node.integer];
    const auto writes = [&](NodeId op) {
      return whole_[op].written() != kAbsent && whole_.viewed(whole_[op].written()) == id;
    };
    const Binding& binding = trace_.binding_of(id);
    if (binding.kind == Binding::Kind::kCache && std::ranges::none_of(contents_.computed, writes))
      parameter.role = Parameter::kInput;
    add(parameter, binding);
  }

  /// Tight bounds make fewer variants, and a name that no parameter has could not be bound.
  void narrow_symbols(const std::string& role) {
    const auto limit = [&](const char* name, int64_t most) {
      Symbol& symbol = signature_.symbols[*signature_.find_symbol(name)];
      symbol.max = std::min(symbol.max, most);
    };
    std::set<std::string> used;
    std::set<int64_t> windows;
    for (size_t i = 0; i < bindings_.size(); i++) {
      const Binding& binding = bindings_[i];
      const Shape& shape = signature_.parameters[i].shape;
      for (const Dim& dim : shape)
        for (const std::string& name : dim.names()) used.insert(name);
      // Only a kernel that differs between decode and prefill gets decode's bound, so that the others serve both.
      const bool by_sequence = binding.kind == Binding::Kind::kState ||
                               (binding.kind == Binding::Kind::kField && binding.name == fields::kLengths);
      if (by_sequence && trace_.occasion().decoding) limit("T", kMostSequences);
      if (binding.kind == Binding::Kind::kCopy)
        signature_.symbols[*signature_.find_symbol("T")].min = trace_.occasion().fp8_tokens;
      if (binding.kind != Binding::Kind::kCache) continue;
      limit("N", std::max<int64_t>(most_pages(shape[2].number), 1));
      windows.insert(binding.window);
    }
    if (windows.size() > 1)
      refuse("the stage '{}' uses caches with different windows. Put a call of `stage` between them", role);
    std::erase_if(signature_.symbols, [&](const Symbol& symbol) { return !used.contains(symbol.name); });
  }

  const Trace& trace_;
  const OpKernel& whole_;
  const Contents& contents_;
  Signature signature_;
  std::vector<Binding> bindings_;
  std::vector<NodeId> outputs_;
};

}  // namespace

std::vector<StageKernel> cut_into_stages(const Trace& trace, NodeId result, const std::string& name,
                                         const Binding& destination) {
  const std::vector<Contents> stages = find_contents(trace, result);
  std::vector<StageKernel> kernels;
  for (size_t s = 0; s < stages.size(); s++) {
    const bool is_last = s + 1 == stages.size();
    if (stages[s].computed.empty() && !is_last) continue;
    KernelWriter writer(trace, stages[s]);
    if (is_last) writer.add_output(result, name, DType::kF32, destination);
    kernels.push_back(writer.finish(trace.marks()[s].role));
  }
  return kernels;
}

}  // namespace kgen
