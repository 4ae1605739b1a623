// Walks a kernel, and handles what touches memory: parameters, views and stores.
#include <deque>

#include "ir/reference/ops.h"

namespace kgen {
namespace {

class Evaluator {
 public:
  Evaluator(const OpKernel& kernel, std::span<const int64_t> dims, std::vector<HostTensor>& tensors,
            const Disturbance* disturbance)
      : kernel_(kernel), dims_(dims), tensors_(tensors), disturbance_(disturbance), values_(kernel.nodes.size()) {}

  void run() {
    for (NodeId id = 0; id < std::ssize(kernel_.nodes); id++) {
      const Node& node = kernel_[id];
      if (node.op == Op::kParameter || info(node.op).kind == OpInfo::kView) continue;
      reference::Call call{node, shape_of(id), {}};
      for (const NodeId operand : node.operands) call.in.push_back(operand == kAbsent ? nullptr : &read(operand));
      values_[id] = disturbance_ ? compute_disturbed(call) : compute(call);
      views_.clear();
    }
    for (size_t i = 0; i < tensors_.size(); i++) {
      const Parameter& p = kernel_.signature.parameters[i];
      if (p.role == Parameter::kOutput) tensors_[i] = reference::convert(values_[kernel_.bindings[i]], p.type);
    }
  }

 private:
  std::vector<int64_t> shape_of(NodeId id) const { return kernel_.signature.evaluate(kernel_[id].shape, dims_); }

  HostTensor& storage(NodeId id) {
    return kernel_[id].op == Op::kParameter ? tensors_[kernel_[id].integer] : values_[id];
  }

  /// For each block of a view, its index in the tensor under the view.
  std::vector<int64_t> blocks_of(NodeId view, int block) const {
    std::vector<int64_t> indices(element_count(shape_of(view)) / block);
    for (size_t i = 0; i < indices.size(); i++) indices[i] = static_cast<int64_t>(i) * block;
    for (NodeId id = view; info(kernel_[id].op).kind == OpInfo::kView; id = kernel_[id].operands[0]) {
      if (kernel_[id].op != Op::kSlice) continue;
      const std::vector<int64_t> outer = shape_of(kernel_[id].operands[0]);
      const int64_t axis = kernel_[id].integer;
      const int64_t inner = element_count(std::span(outer).subspan(axis + 1));
      const int64_t span = shape_of(id)[axis] * inner;
      const int64_t skip = kernel_.signature.evaluate(kernel_[id].from, dims_) * inner;
      for (int64_t& index : indices) index = index / span * outer[axis] * inner + skip + index % span;
    }
    for (int64_t& index : indices) index /= block;
    return indices;
  }

  const HostTensor& read(NodeId id) {
    const HostTensor& base = storage(kernel_.viewed(id));
    if (kernel_.viewed(id) == id) return base;
    const TypeInfo& type = info(base.type);
    HostTensor& copy = views_.emplace_back(HostTensor{base.type, shape_of(id), {}});
    for (const int64_t index : blocks_of(id, type.block)) copy.bytes.append(base.bytes, index * type.bytes, type.bytes);
    return copy;
  }

  void store(const reference::Call& call) {
    const NodeId cache = call.node.operands[0];
    const TypeInfo& type = info(call.node.type);
    const HostTensor rows = reference::convert(*call.in[1], call.node.type);
    const std::vector<int64_t> slots = reference::integers(*call.in[2]);
    const std::vector<int64_t> blocks = blocks_of(cache, type.block);
    if (rows.count() == 0) return;
    const int64_t width = rows.count() / std::ssize(slots) / type.block;
    std::string& bytes = storage(kernel_.viewed(cache)).bytes;
    for (int64_t row = 0; row < std::ssize(slots); row++) {
      if (slots[row] < 0 || slots[row] >= std::ssize(blocks) / width) continue;
      for (int64_t i = 0; i < width; i++)
        rows.bytes.copy(&bytes[blocks[slots[row] * width + i] * type.bytes], type.bytes,
                        (row * width + i) * type.bytes);
    }
  }

  HostTensor compute(const reference::Call& call) {
    const Node& node = call.node;
    if (node.op == Op::kExtent) return call.result(std::vector{kernel_.signature.evaluate(node.from, dims_)});
    if (node.op == Op::kNumber)
      return is_integer(node.type) ? call.result(std::vector{node.integer}) : call.result(std::vector{node.real});
    switch (info(node.op).kind) {
      case OpInfo::kEffect: store(call); return {};
      case OpInfo::kGather: return node.op == Op::kEmbed ? reference::embed(call) : reference::rope(call);
      case OpInfo::kProduct: return reference::contraction(call);
      case OpInfo::kRowwise: return reference::rowwise(call);
      case OpInfo::kAttention: return reference::attention(call);
      default: return reference::elementwise(call);
    }
  }

  HostTensor compute_disturbed(reference::Call& call) {
    if (disturbance_->takes_operand(call.node)) {
      HostTensor& operand = views_.emplace_back(reference::convert(*call.in[0], DType::kF64));
      disturbance_->apply(call.node, operand);
      call.in[0] = &operand;
      return compute(call);
    }
    HostTensor result = compute(call);
    if (result.type == DType::kF64) disturbance_->apply(call.node, result);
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

void evaluate(const OpKernel& kernel, std::span<const int64_t> dims, std::vector<HostTensor>& tensors,
              const Disturbance* disturbance) {
  Evaluator(kernel, dims, tensors, disturbance).run();
}

}  // namespace kgen
