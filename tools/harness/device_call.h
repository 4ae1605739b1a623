// One call's tensors on a device, between guard bytes.
#pragma once

#include <kgen.hpp>

#include "tools/harness/inputs.h"

namespace kgen {

/// A scalar's value, or the tensor's place in `buffer`.
kgen_argument argument_for(const Parameter& parameter, const HostTensor& host, kgen_buffer buffer, uint64_t offset);

class DeviceCall {
 public:
  /// Outputs, the workspace and the guards start as 0xFF bytes, so that a missed write or an over-read shows as NaN.
  DeviceCall(kgen_device device, const Kernel& kernel, const Signature& signature, const CallData& data);

  void launch(kgen_stream stream = nullptr) const { launch(stream, arguments_); }
  void launch(kgen_stream stream, const std::vector<kgen_argument>& arguments) const;
  /// Replaces what the kernel writes. Refuses a call that changed a guard.
  void download(CallData& data) const;

  const std::vector<kgen_argument>& arguments() const { return arguments_; }

 private:
  const Kernel& kernel_;
  const Signature& signature_;
  std::vector<int64_t> dims_;
  std::vector<Buffer> buffers_;
  std::vector<kgen_argument> arguments_;
  Buffer workspace_;
};

/// Uploads, launches and downloads.
CallData run_on_device(kgen_device device, const Kernel& kernel, const Signature& signature, CallData data);

}  // namespace kgen
