#include "tools/harness/device_call.h"

#include <cstring>

namespace kgen {
namespace {

/// As wide as an allocation's alignment, so that a tensor is aligned as in a plain buffer.
constexpr int64_t kGuardBytes = 256;
constexpr char kPoison = '\xff';

/// Where a tensor's rows lie in its buffer.
class Placement {
 public:
  Placement(const Parameter& parameter, const HostTensor& host, const Layout& layout, int64_t guard)
      : strides(layout.strides_of(parameter, host.shape)), guard(guard), row_bytes_(std::ssize(host.bytes)) {
    if (parameter.stride_count() == 0 || host.bytes.empty()) return;
    row_bytes_ = bytes_of(host.type, host.shape.back());
    for (size_t axis = 0; axis < parameter.stride_count(); axis++) {
      std::vector<int64_t> inner;
      for (const int64_t outer : offsets_)
        for (int64_t i = 0; i < host.shape[axis]; i++) inner.push_back(outer + bytes_of(host.type, i * strides[axis]));
      offsets_ = std::move(inner);
    }
  }

  int64_t buffer_bytes() const { return std::max<int64_t>(offsets_.back() + row_bytes_ + 2 * guard, 1); }

  std::string spread(const std::string& dense) const {
    std::string buffer(buffer_bytes(), kPoison);
    for (size_t row = 0; row < offsets_.size(); row++)
      dense.copy(&buffer[guard + offsets_[row]], row_bytes_, row * row_bytes_);
    return buffer;
  }

  std::string gather(const std::string& buffer) const {
    std::string dense;
    for (const int64_t offset : offsets_) dense.append(buffer, guard + offset, row_bytes_);
    return dense;
  }

  std::vector<int64_t> strides;
  int64_t guard;

 private:
  int64_t row_bytes_;
  std::vector<int64_t> offsets_ = {0};
};

bool is_simulated(kgen_device device) {
  kgen_device_info card;
  check(kgen_device_describe(device, &card));
  return card.simulated != 0;
}

}  // namespace

kgen_argument argument_for(const Parameter& parameter, const HostTensor& host, kgen_buffer buffer, uint64_t offset) {
  const auto type = static_cast<kgen_type>(host.type);
  if (!parameter.scalar) return tensor(buffer, type, host.shape, offset);
  kgen_value value{};
  std::memcpy(&value, host.bytes.data(), host.bytes.size());
  return scalar(type, value);
}

CallData run_on_device(kgen_device device, const Kernel& kernel, const Signature& signature, CallData data) {
  const int64_t guard = is_simulated(device) ? 0 : kGuardBytes;
  std::vector<Placement> placements;
  std::vector<Buffer> buffers(data.tensors.size());
  std::vector<kgen_argument> arguments;
  const auto buffer_of = [&](size_t i) -> const Buffer& {
    return buffers[data.layout.aliases.contains(i) ? data.layout.aliases.at(i) : i];
  };
  for (size_t i = 0; i < data.tensors.size(); i++) {
    const Parameter& p = signature.parameters[i];
    const Placement& placement = placements.emplace_back(p, data.tensors[i], data.layout, guard);
    buffers[i] = Buffer(device, placement.buffer_bytes());
    if (p.role == Parameter::kOutput) {
      buffers[i].fill(kPoison);
    } else {
      buffers[i].write(placement.spread(data.tensors[i].bytes).data(), buffers[i].size());
    }
    kgen_argument& argument = arguments.emplace_back(argument_for(p, data.tensors[i], buffer_of(i), guard));
    if (p.strided) std::ranges::copy(placement.strides, argument.strides);
  }
  const Buffer workspace(device, std::max<uint64_t>(kernel.workspace_bytes(data.dims), 1));
  workspace.fill(kPoison);
  check(kgen_device_synchronize(device));

  kernel.launch(nullptr, arguments,
                {.workspace = workspace.pointer(), .workspace_bytes = workspace.size(), .dims = data.dims.data()});
  check(kgen_device_synchronize(device));

  for (size_t i = 0; i < buffers.size(); i++) {
    const Parameter& p = signature.parameters[i];
    if (!p.written()) continue;
    std::string bytes(buffer_of(i).size(), '\0');
    buffer_of(i).read(bytes.data(), bytes.size());
    data.tensors[i].bytes = placements[i].gather(bytes);
    if (placements[i].spread(data.tensors[i].bytes) != bytes)
      refuse("kernel '{}' wrote outside '{}', which has {} bytes. Check its indices against that size", signature.name,
             p.name, data.tensors[i].bytes.size());
  }
  return data;
}

}  // namespace kgen
