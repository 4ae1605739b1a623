// Walks a kernel, and handles what touches memory: parameters, views and effects.
#include <deque>

#include "ir/reference/ops.h"

namespace kgen {
namespace {

const reference::Ops& value_ops() {
  using namespace reference;
  static const Ops kAll = [] {
    Ops all;
    for (const auto family : {elementwise_ops, gather_ops, row_ops, product_ops, attention_ops, recurrence_ops})
      all.merge(family());
    all[ops::kExtent] = [](const Call& call) { return call.result(std::vector{call.dim("dim")}); };
    all[ops::kNumber] = [](const Call& call) {
      const Node& node = call.node;
      return is_integer(node.type) ? call.result(std::vector{node.integer}) : call.result(std::vector{node.real});
    };
    return all;
  }();
  return kAll;
}

/// Writes the new value's block `from` to the target's block `to`.
using WriteBlock = std::function<void(int64_t to, int64_t from)>;

void store(const reference::Call& call, int64_t target_blocks, const WriteBlock& write) {
  const std::vector<int64_t> slots = reference::integers(*call.in[2]);
  const int64_t width = call.in[1]->count() / std::ssize(slots) / info(call.node.type).block;
  for (int64_t row = 0; row < std::ssize(slots); row++) {
    if (slots[row] < 0 || slots[row] >= target_blocks / width) continue;
    for (int64_t i = 0; i < width; i++) write(slots[row] * width + i, row * width + i);
  }
}

void assign(const reference::Call& call, int64_t target_blocks, const WriteBlock& write) {
  for (int64_t i = 0; i < target_blocks; i++)
    write(i, is_block(call.node.type) ? i : reference::broadcast(i, call.shape, call.in[1]->shape));
}

const auto& effect_ops() {
  static const std::map<std::string_view, decltype(&store)> kEffects = {{ops::kStore, store}, {ops::kAssign, assign}};
  return kEffects;
}

class Evaluator {
 public:
  Evaluator(const OpKernel& kernel, std::span<const int64_t> dims, std::vector<HostTensor>& tensors,
            const Disturbance* disturbance)
      : kernel_(kernel), dims_(dims), tensors_(tensors), disturbance_(disturbance), values_(kernel.nodes.size()) {}

  void run() {
    for (NodeId id = 0; id < std::ssize(kernel_.nodes); id++) {
      const Node& node = kernel_[id];
      if (node.is(ops::kParameter) || node.is(Access::kView)) continue;
      reference::Call call = call_of(id);
      for (const NodeId operand : node.operands) call.in.push_back(operand == kAbsent ? nullptr : &read(operand));
      if (node.is(Access::kEffect)) {
        write(call);
      } else if (node.is(Access::kRecurrence)) {
        advance(id, call);
      } else {
        values_[id] = compute(id, call);
      }
      views_.clear();
    }
    for (size_t i = 0; i < tensors_.size(); i++) {
      const Parameter& p = kernel_.signature.parameters[i];
      if (p.role == Parameter::kOutput) tensors_[i] = reference::convert(values_[kernel_.bindings[i]], p.type);
    }
  }

 private:
  std::vector<int64_t> shape_of(NodeId id) const { return kernel_.signature.evaluate(kernel_[id].shape, dims_); }

  reference::Call call_of(NodeId id) const {
    return {.node = kernel_[id], .shape = shape_of(id), .value_of = [this](const Dim& dim) {
              return kernel_.signature.evaluate(dim, dims_);
            }};
  }

  HostTensor& storage(NodeId id) {
    return kernel_[id].is(ops::kParameter) ? tensors_[kernel_[id].integer] : values_[id];
  }

  /// For each block of a view, its index in the tensor under the view.
  std::vector<int64_t> blocks_of(NodeId view, int block) const {
    std::vector<int64_t> indices(element_count(shape_of(view)) / block);
    for (size_t i = 0; i < indices.size(); i++) indices[i] = static_cast<int64_t>(i) * block;
    for (NodeId id = view; kernel_[id].is(Access::kView); id = kernel_[id].operands[0])
      reference::view_ops().at(kernel_[id].op->name)(call_of(id), shape_of(kernel_[id].operands[0]), indices);
    for (int64_t& index : indices) index /= block;
    return indices;
  }

  const HostTensor& read(NodeId id) {
    const HostTensor* base = &storage(kernel_.viewed(id));
    if (kernel_.viewed(id) == id) return *base;
    if (is_block(base->type) && !is_block(kernel_[id].type))
      base = &views_.emplace_back(reference::convert(*base, DType::kF64));
    const TypeInfo& type = info(base->type);
    HostTensor& copy = views_.emplace_back(HostTensor{base->type, shape_of(id), {}});
    for (const int64_t index : blocks_of(id, type.block))
      copy.bytes.append(base->bytes, index * type.bytes, type.bytes);
    return copy;
  }

  void write(const reference::Call& call) {
    const NodeId target = call.node.operands[0];
    const TypeInfo& type = info(call.node.type);
    const HostTensor value = reference::convert(*call.in[1], call.node.type);
    const std::vector<int64_t> blocks = blocks_of(target, type.block);
    if (value.count() == 0) return;
    std::string& bytes = storage(kernel_.viewed(target)).bytes;
    effect_ops().at(call.node.op->name)(call, std::ssize(blocks), [&](int64_t to, int64_t from) {
      value.bytes.copy(&bytes[blocks[to] * type.bytes], type.bytes, from * type.bytes);
    });
  }

  /// Computes a recurrence, and then stores each sequence's state in its slot.
  void advance(NodeId id, reference::Call call) {
    HostTensor states;
    call.states = &states;
    values_[id] = compute(id, call);
    if (disturbance_) disturbance_->apply(id, states);
    Node effect = Node::call(ops::kStore, {call.node.written()});
    effect.type = kernel_[call.node.written()].type;
    write({.node = effect, .in = {nullptr, &states, &read(call.node.operand("to"))}});
  }

  HostTensor compute(NodeId id, reference::Call& call) {
    const auto& op = value_ops().at(call.node.op->name);
    if (!disturbance_) return op(call);
    if (disturbance_->takes_operand(id)) {
      HostTensor& operand = views_.emplace_back(reference::convert(*call.in[0], DType::kF64));
      disturbance_->apply(id, operand);
      call.in[0] = &operand;
      return op(call);
    }
    HostTensor result = op(call);
    if (result.type == DType::kF64) disturbance_->apply(id, result);
    return result;
  }

  const OpKernel& kernel_;
  std::span<const int64_t> dims_;
  std::vector<HostTensor>& tensors_;
  const Disturbance* disturbance_;
  std::vector<HostTensor> values_;
  std::deque<HostTensor> views_;  ///< Copies that live for one op.
};

}  // namespace

bool has_reference(const OpDef& op) {
  return op.name == ops::kParameter || value_ops().contains(op.name) || reference::view_ops().contains(op.name) ||
         effect_ops().contains(op.name);
}

void evaluate(const OpKernel& kernel, std::span<const int64_t> dims, std::vector<HostTensor>& tensors,
              const Disturbance* disturbance) {
  Evaluator(kernel, dims, tensors, disturbance).run();
}

}  // namespace kgen
