#include "tools/harness/device_call.h"

#include <cstring>

namespace kgen {
namespace {

/// As wide as an allocation's alignment, so that timings are those of a plain buffer.
constexpr uint64_t kGuardBytes = 256;
constexpr uint8_t kPoison = 0xff;

}  // namespace

kgen_argument argument_for(const Parameter& parameter, const HostTensor& host, kgen_buffer buffer, uint64_t offset) {
  const auto type = static_cast<kgen_type>(host.type);
  if (!parameter.scalar) return tensor(buffer, type, host.shape, offset);
  kgen_value value{};
  std::memcpy(&value, host.bytes.data(), host.bytes.size());
  return scalar(type, value);
}

DeviceCall::DeviceCall(kgen_device device, const Kernel& kernel, const Signature& signature, const CallData& data)
    : kernel_(kernel),
      signature_(signature),
      dims_(data.dims),
      buffers_(data.tensors.size()),
      workspace_(device, std::max<uint64_t>(kernel.workspace_bytes(dims_), 1)) {
  workspace_.fill(kPoison);
  for (size_t i = 0; i < data.tensors.size(); i++) {
    const HostTensor& host = data.tensors[i];
    buffers_[i] = Buffer(device, host.bytes.size() + 2 * kGuardBytes);
    buffers_[i].fill(kPoison);
    if (signature.parameters[i].role != Parameter::kOutput)
      buffers_[i].write(host.bytes.data(), host.bytes.size(), nullptr, kGuardBytes);
    arguments_.push_back(argument_for(signature.parameters[i], host, buffers_[i], kGuardBytes));
  }
  check(kgen_device_synchronize(device));
}

void DeviceCall::launch(kgen_stream stream, const std::vector<kgen_argument>& arguments) const {
  kernel_.launch(stream, arguments,
                 {.workspace = workspace_.pointer(), .workspace_bytes = workspace_.size(), .dims = dims_.data()});
}

void DeviceCall::download(CallData& data) const {
  for (size_t i = 0; i < buffers_.size(); i++) {
    const Parameter& p = signature_.parameters[i];
    if (!p.written()) continue;
    std::string bytes(buffers_[i].size(), '\0');
    buffers_[i].read(bytes.data(), bytes.size());
    const std::string guards = bytes.substr(0, kGuardBytes) + bytes.substr(bytes.size() - kGuardBytes);
    if (guards.find_first_not_of(static_cast<char>(kPoison)) != std::string::npos)
      refuse("kernel '{}' wrote outside '{}'. Check its indices against the tensor's size", signature_.name, p.name);
    data.tensors[i].bytes = bytes.substr(kGuardBytes, bytes.size() - 2 * kGuardBytes);
  }
}

CallData run_on_device(kgen_device device, const Kernel& kernel, const Signature& signature, CallData data) {
  const DeviceCall call(device, kernel, signature, data);
  call.launch();
  check(kgen_device_synchronize(device));
  call.download(data);
  return data;
}

}  // namespace kgen
