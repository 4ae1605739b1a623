#include "compiler/tiles/tiles.h"

namespace kgen {
namespace {

std::string_view operand_name(DType type) {
  return type == DType::kF32 ? "tf32" : type == DType::kF8e4m3 ? "e4m3" : type == DType::kI8 ? "s8" : name_of(type);
}

}  // namespace

Values load_matrices(Builder& k, const Value& address, bool transposed) {
  return k.emit(transposed ? "ldmatrix.trans" : "ldmatrix", {address}, std::vector(4, Type::kU32));
}

void multiply_add(Frame& k, DType type, const Values& a, const Values& b, Vars& sums, int first) {
  const auto step = [&](const std::string& shape, Values operands, int at, int count) {
    for (int i = 0; i < count; i++) operands.push_back(sums[at + i]);
    const Values results = k.emit(strf("mma.{}.{}", shape, operand_name(type)), operands);
    for (int i = 0; i < count; i++) sums[at + i] = results[i];
  };
  if (k.facts().has(Feature::kWideMma)) {
    step(strf("m16n8k{}", 32 / info(type).bytes), {a[0], a[1], a[2], a[3], b[0], b[1]}, first, 4);
    return;
  }
  for (int unit = 0; unit < 2; unit++) {
    if (type == DType::kF16) step("m16n8k8", {a[2 * unit], a[2 * unit + 1], b[unit]}, first, 4);
    for (int half = 0; type == DType::kI8 && half < 2; half++)
      step("m8n8k16", {a[2 * unit + half], b[unit]}, first + 2 * half, 2);
  }
}

void split_roles(Frame& k, const Value& warp, int consumers, int consumer_registers, const Builder::Body& produce,
                 const Builder::Body& consume) {
  constexpr int kRegistersOfAPosition = 504;  // That the same thread of all warpgroups has, in units of 8.
  k.when(
      warp >= consumers * 4,
      [&] {
        if (consumer_registers > 0)
          k.run("registers.release", {kRegistersOfAPosition - consumers * consumer_registers});
        produce();
      },
      [&] {
        if (consumer_registers > 0) k.run("registers.claim", {consumer_registers});
        consume();
      });
}

Descriptor::Descriptor(Builder& k, const Value& tile, int panel_bytes)
    : low_((k.op("shared.address", {0}) & 0x3ffff) / kUnit + (panel_bytes / kUnit << 16) + tile / kUnit) {}

Accumulator::Accumulator(Builder& k, DType type, int columns)
    : k_(k), type_(type), sums_(k.variables(columns / 2, Value::of(register_type(type), 0))) {
  settle();
}

void Accumulator::add(const Values& a, const Value& b, bool keep, bool transposed) {
  Values operands = read_all(sums_);
  extend(operands, a);
  extend(operands, {b, Value::u32(keep ? 1 : 0)});
  const Values results = k_.emit(strf("wgmma.{}{}", operand_name(type_), transposed ? ".trans" : ""), operands,
                                 std::vector(sums_.size(), register_type(type_)));
  for (size_t i = 0; i < sums_.size(); i++) sums_[i] = results[i];
}

Vars& Accumulator::settle() {
  for (Var& sum : sums_) sum = k_.op("pin", {sum});
  return sums_;
}

Values pinned(Builder& k, Values values) {
  for (Value& value : values) value = k.op("pin", {value});
  return values;
}

}  // namespace kgen
