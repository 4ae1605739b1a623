#include "runtime/arguments.h"

#include <algorithm>

#include "formats/tensor.h"
#include "runtime/buffer.h"
#include "support/bytes.h"

namespace kgen::rt {
namespace {

static_assert(KGEN_IQ1_M == static_cast<int>(DType::kIq1M) && KGEN_OUTPUT == static_cast<int>(Parameter::kOutput) &&
              KGEN_MAX_RANK == kMaxRank);

std::span<const int64_t> shape_of(const kgen_argument& argument) {
  return std::span(argument.shape).first(std::max(argument.rank, 0));
}

/// Checks the strides that the kernel assumes, and passes on those that it takes.
void bind_strides(const Signature& signature, const Parameter& p, const kgen_argument& argument,
                  std::span<int64_t> strides) {
  const std::span<const int64_t> given = std::span(argument.strides).first(shape_of(argument).size());
  const bool dense =
      std::ranges::all_of(given, [](int64_t stride) { return stride == 0; }) || element_count(shape_of(argument)) == 0;
  int64_t natural = 1;
  for (size_t axis = given.size(); axis-- > 0; natural = saturating_product(natural, argument.shape[axis])) {
    const int64_t stride = dense || argument.shape[axis] == 1 ? natural : given[axis];
    if (axis < strides.size()) {
      strides[axis] = stride;
    } else if (stride != natural) {
      refuse("'{}' has the strides ({}), but kernel '{}' needs {}. Make it contiguous{}", p.name, join(given),
             signature.name, p.strided ? "a last stride of 1" : "it dense",
             p.strided || p.unshaped ? "" : ", or declare it `strided`");
    }
  }
}

}  // namespace

void check_form(const kgen_argument& argument, std::string_view name) {
  const auto type = read_as<uint32_t>(&argument.type);  // A C caller can put any number there.
  if (type >= KGEN_TYPE_COUNT || argument.rank < KGEN_SCALAR || argument.rank > KGEN_MAX_RANK ||
      std::ranges::any_of(shape_of(argument), [](int64_t n) { return n < 0; }))
    refuse(
        "'{}' has the type {} and the rank {}, or a negative size. Use a kgen_type, and a rank up to {} or KGEN_SCALAR",
        name, type, argument.rank, KGEN_MAX_RANK);
}

void check_type(const Signature& signature, size_t parameter, const kgen_argument& argument) {
  const Parameter& p = signature.parameters[parameter];
  check_form(argument, p.name);
  const auto type = static_cast<DType>(argument.type);
  if ((type != p.type && !(p.unshaped && p.type == DType::kU8)) || p.scalar != (argument.rank == KGEN_SCALAR))
    refuse("'{}' is a {} of {}, but kernel '{}' declares it {}. Convert it, or check the order of the arguments",
           p.name, argument.rank == KGEN_SCALAR ? "scalar" : "tensor", name_of(type), signature.name, p.type_text());
}

void solve_dims(const Signature& signature, std::span<const kgen_argument> arguments, const int64_t* given,
                std::span<int64_t> dims) {
  for (size_t i = 0; i < arguments.size(); i++) check_type(signature, i, arguments[i]);
  for (size_t i = 0; i < dims.size(); i++) dims[i] = given ? given[i] : -1;
  signature.solve_dims(
      dims, [&](size_t i) { return i < arguments.size() ? std::optional(shape_of(arguments[i])) : std::nullopt; });
  for (size_t i = 0; i < dims.size(); i++)
    if (dims[i] < 0)
      refuse("the shapes do not settle {} of kernel '{}'. Give its value with the launch's dims",
             signature.symbols[i].name, signature.name);
}

int64_t bits_of(const kgen_argument& argument, const Device& device, std::string_view name, int64_t bytes,
                bool written) {
  if (argument.rank == KGEN_SCALAR)
    return info(static_cast<DType>(argument.type)).bytes == 8 ? argument.value.i64 : int64_t{argument.value.u32};
  if (!argument.buffer) {
    if (is_handle(argument.value.pointer))
      refuse("'{}' has a handle in place of a pointer. Put it in the `buffer` field", name);
    return argument.value.i64;
  }
  const std::shared_ptr<Buffer> buffer = resolve<Buffer>(argument.buffer);
  device.expect_same(*buffer->device, name);
  const std::optional<kgen_argument>& prepared = buffer->prepared_as;
  if (prepared && (prepared->type != argument.type || !std::ranges::equal(shape_of(*prepared), shape_of(argument))))
    refuse("'{}' is a buffer that was prepared as {}[{}]. Pass it with that type and shape, or prepare another", name,
           name_of(static_cast<DType>(prepared->type)), join(shape_of(*prepared)));
  return static_cast<int64_t>(written ? buffer->writable_range(argument.value.u64, bytes, name)
                                      : buffer->range(argument.value.u64, bytes, name));
}

std::span<int64_t> bind_arguments(const Kernel& kernel, std::span<const kgen_argument> arguments, const int64_t* dims) {
  const Signature& signature = kernel.signature;
  if (arguments.size() != signature.parameters.size())
    refuse("kernel '{}' takes {} arguments, outputs included, and got {}. Its signature is {}", signature.name,
           signature.parameters.size(), arguments.size(), signature.text());
  const std::span<int64_t> slots = kernel.call_slots();
  solve_dims(signature, arguments, dims, kernel.dims_in(slots));
  for (size_t i = 0; i < arguments.size(); i++) {
    const Parameter& p = signature.parameters[i];
    bind_strides(signature, p, arguments[i], slots.subspan(kernel.slot_of(i) + 1, p.stride_count()));
    slots[kernel.slot_of(i)] = bits_of(arguments[i], *kernel.device, p.name, kernel.extent_of(i, slots), p.written());
  }
  return slots;
}

}  // namespace kgen::rt
