// NumPy's .npy files. Block tensors travel as uint8 [rows, bytes a row], bf16 as uint16 and fp8 as uint8.
#pragma once

#include "formats/tensor.h"

namespace kgen {

/// Reads the file's bytes as a tensor of `type`, in either byte order and either axis order. `name` is for messages.
HostTensor read_npy(std::string_view bytes, DType type, const std::string& name);

std::string write_npy(const HostTensor& tensor);

/// NumPy's name for the type that carries `type`, such as "float32".
std::string numpy_name(DType type);

}  // namespace kgen
