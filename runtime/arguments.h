// From the C API's described arguments to the slots of a call.
#pragma once

#include "runtime/kernel.h"

namespace kgen::rt {

/// Refuses a type or a rank that is out of range.
void check_form(const kgen_argument& argument, std::string_view name);
/// Refuses an argument of the wrong type, or a scalar in a tensor's place and the reverse.
void check_type(const Signature& signature, size_t parameter, const kgen_argument& argument);

/// Works out every dimension from `given`, which may be null, and the shapes of the first parameters.
void solve_dims(const Signature& signature, std::span<const kgen_argument> arguments, const int64_t* given,
                std::span<int64_t> dims);

/// A scalar's bits, or a tensor's address. A tensor in a buffer is checked to have `bytes` there.
int64_t bits_of(const kgen_argument& argument, const Device& device, std::string_view name, int64_t bytes,
                bool written);

std::span<int64_t> bind_arguments(const Kernel& kernel, std::span<const kgen_argument> arguments, const int64_t* dims);

}  // namespace kgen::rt
