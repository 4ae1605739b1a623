// One call's tensors on a device, placed so that an access outside them shows.
#pragma once

#include <kgen.hpp>

#include "tools/harness/inputs.h"

namespace kgen {

/// A scalar's value, or the tensor's place in `buffer`.
kgen_argument argument_for(const Parameter& parameter, const HostTensor& host, kgen_buffer buffer, uint64_t offset);

/// Uploads, launches and downloads. Refuses a call that writes outside a tensor.
///
/// Outputs and the workspace start as 0xFF bytes, so that a missed write shows as NaN. On a card more of those lie on
/// both sides of each tensor. The simulator needs none, since it checks every access against the tensor's true size.
CallData run_on_device(kgen_device device, const Kernel& kernel, const Signature& signature, CallData data);

}  // namespace kgen
