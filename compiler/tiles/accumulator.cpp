#include "compiler/tiles/accumulator.h"

namespace kgen {
namespace {

/// How wgmma names each slice of a tile. An address counts in units, and a transposed tile also states its panels'
/// size.
class Descriptors {
 public:
  Descriptors(Builder& k, const SharedTile& tile, Along along) : layout_(tile.layout), along_(along) {
    const int stride = along == Along::kColumns ? layout_.panel_bytes() / kUnit : 1;
    first_ = (k.op("shared.address", {0}) & 0x3ffff) / kUnit + (stride << 16) + tile.address / kUnit;
  }

  Value slice(int index) const {
    constexpr int kSlicesOfAPanel = kPanel / kSlice;
    const int byte = along_ == Along::kColumns
                         ? index * 16 * kPanel
                         : index / kSlicesOfAPanel * layout_.panel_bytes() + index % kSlicesOfAPanel * kSlice;
    return first_ + byte / kUnit;
  }

 private:
  TileLayout layout_;
  Along along_;
  Value first_;
};

/// For each slice, a descriptor or four registers.
std::vector<Values> left_operands(Builder& k, const Accumulator::Left& a) {
  std::vector<Values> all;
  if (const auto* fragments = std::get_if<Fragments>(&a)) {
    for (int i = 0; i < fragments->slices(); i++) all.push_back(fragments->slice(i));
    return all;
  }
  const auto& tile = std::get<SharedTile>(a);
  const Descriptors descriptors(k, tile, Along::kDepth);
  for (int i = 0; i < tile.layout.row_bytes / kSlice; i++) all.push_back({descriptors.slice(i)});
  return all;
}

}  // namespace

void TensorQueue::await_all_but(int newest) {
  k_.run("wgmma.wait", {newest});
  ended_ = started_ - newest;
}

Accumulator::Accumulator(TensorQueue& queue, DType type, int columns)
    : queue_(queue), k_(queue.k_), type_(type), sums_(k_, columns, register_type(type)) {
  pin();
}

void Accumulator::start(const Left& a, const SharedTile& b, Along along, bool keep) {
  const std::string name = strf("wgmma.{}{}", operand_name(type_), along == Along::kColumns ? ".trans" : "");
  const std::vector<Values> left = left_operands(k_, a);
  const Descriptors right(k_, b, along);
  k_.run("wgmma.fence");
  for (int i = 0; i < std::ssize(left); i++) {
    Values operands = sums_.read();
    const std::vector results(operands.size(), register_type(type_));
    extend(operands, left[i]);
    extend(operands, {right.slice(i), Value::u32(keep || i > 0 ? 1 : 0)});
    sums_.write(k_.emit(name, operands, results));
  }
  k_.run("wgmma.commit");
  number_ = ++queue_.started_;
}

void Accumulator::pin() { sums_.write(pinned(k_, sums_.read())); }

const RegisterTile& Accumulator::wait() {
  if (queue_.ended_ < number_) queue_.await_all_but(queue_.started_ - number_);
  pin();
  return sums_;
}

void Accumulator::update(const std::function<void(RegisterTile&)>& change) {
  wait();
  change(sums_);
  pin();
}

Values pinned(Builder& k, Values values) {
  for (Value& value : values) value = k.op("pin", {value});
  return values;
}

void store_operand(Builder& k, const Fragments& rows, const SharedTile& to) {
  for (int unit = 0; unit < 2 * rows.slices(); unit++)
    for (int half = 0; half < 2; half++)
      k.store(Space::kShared, to.at(fragment_row(k, half), unit) + quarter(k) * 4, {rows.word(half, unit)});
  k.run("fence.async");
}

}  // namespace kgen
