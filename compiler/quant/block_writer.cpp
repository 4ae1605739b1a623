#include "compiler/quant/block_writer.h"

#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/quant/block_format.h"

namespace kgen {
namespace {

Value extreme(const Value& low, const Value& high) { return select(high >= -low, high, low); }
Value inverse(const Value& x) { return select(x == 0, 0, 1 / x); }
Value clamped(const Value& x, int largest) { return min(max(x, 0), largest).to(Type::kU32); }
int largest_of(const Field& field) { return (1 << width_of(field)) - 1; }

/// One block. Lane l holds the elements l, 32 + l and so on, and with each the numbers of its group.
class Quantiser {
 public:
  Quantiser(Builder& k, const BlockFormat& format, const Value& staging) : k_(k), format_(format), staging_(staging) {}

  void run(const Values& x) {
    Values scales;
    Values minimums;
    for (const Value& element : x) {
      const Value high = highest(element, format_.group);
      Value low = -highest(-element, format_.group);
      if (!format_.minimums.empty()) low = min(low, 0);
      scales.push_back(ideal_scale(low, high));
      minimums.push_back(format_.has_minimum() ? -low : Value::f32(0));
    }
    scales = put_scales(format_.scales, format_.scale_at, scales, 1);
    if (format_.has_minimum())
      minimums = put_scales(format_.minimums, format_.minimum_at, minimums, format_.minimum_sign());
    for (size_t i = 0; i < x.size(); i++)
      put_item(format_.codes, index(i), code((x[i] + minimums[i]) * inverse(scales[i])));
  }

  void put_half(int offset, const Value& bits) { put_bits(Value::u32(offset), bits); }

 private:
  Value index(size_t i) { return k_.lane() + i * kWarpSize; }
  Value highest(const Value& x, int lanes) { return across_lanes(k_, x, larger, lanes); }

  Value ideal_scale(const Value& low, const Value& high) const {
    if (format_.has_minimum()) return (high - low) / largest_of(format_.codes);
    if (!format_.table.empty()) return extreme(low, high) / format_.table[0];
    return format_.signed_levels() ? max(high, -low) / 127 : extreme(low, high) / -format_.zero();
  }

  /// Stores the groups' numbers, and returns those by which the elements are to be rounded.
  Values put_scales(const Field& field, int offset, const Values& ideal, double sign) {
    if (field.empty()) {
      put_half(offset, k_.op("to_f16", {ideal[0] * sign}));
      return ideal;
    }
    Value high = ideal[0];
    Value low = ideal[0];
    for (const Value& value : ideal) high = max(high, value), low = min(low, value);
    high = highest(high, kWarpSize);
    low = -highest(-low, kWarpSize);
    const int middle = format_.has_minimum() ? 0 : (largest_of(field) + 1) / 2;
    const Value bits = k_.op("to_f16", {middle == 0 ? high / largest_of(field) : extreme(low, high) / -middle});
    put_half(offset, bits);
    const Value step = k_.op("from_f16", {bits});
    Values stored;
    for (size_t i = 0; i < ideal.size(); i++) {
      const Value item = clamped(ideal[i] * inverse(step) + (middle + 0.5), largest_of(field));
      put_item(field, index(i) / format_.group, width_of(field) == 8 ? item ^ 128 : item);
      stored.push_back(step * (item.as(Type::kI32) - middle).to(Type::kF32));
    }
    return stored;
  }

  Value code(const Value& level) {
    if (!format_.table.empty()) {
      Value passed = Value::u32(0);
      for (size_t i = 1; i < format_.table.size(); i++)
        passed = passed + (level >= (format_.table[i - 1] + format_.table[i]) / 2.0).to(Type::kU32);
      return passed;
    }
    if (!format_.signed_levels()) return clamped(level + (format_.zero() + 0.5), largest_of(format_.codes));
    return clamped(k_.op("trunc", {level + select(level < 0, Value::f32(-0.5), 0.5)}) + 128, 255) ^ 128;
  }

  void put_item(const Field& field, const Value& i, const Value& item) {
    for (const Plane& plane : field) {
      const Value bits =
          select(i - plane.first < plane.end - plane.first, item >> plane.position & ((1 << plane.bits) - 1), 0);
      put_bits(plane.byte_of(i) + plane.offset, bits << (plane.shift_of(i) + plane.shift));
    }
  }

  /// Lanes that hold the same item set the same bits, so no lane needs to stand aside.
  void put_bits(const Value& byte, const Value& bits) {
    k_.run("atomic.or.shared", {staging_ + (byte & ~3), bits << (byte & 3) * 8});
  }

  Builder& k_;
  const BlockFormat& format_;
  Value staging_;
};

}  // namespace

BlockWriter::BlockWriter(Builder& k, DType type) : k_(k), type_(type) {
  const int64_t bytes = round_up(info(type).bytes, 4);
  staging_ = k.warp() * bytes + k.shared(bytes * (k.threads() / kWarpSize));
}

void BlockWriter::write(const Address& to, const std::function<Value(const Value&)>& element) {
  const BlockFormat& format = block_format(type_);
  Values x;
  Value finite = true;
  for (int first = 0; first < format.size(); first += kWarpSize) {
    x.push_back(element(k_.lane() + first));
    finite = finite & (k_.op("abs", {x.back()}) < HUGE_VAL);
  }
  k_.loop(k_.lane() * 4, format.bytes(), 4 * kWarpSize,
          [&](const Value& at) { k_.store(Space::kShared, staging_ + at, {Value::u32(0)}); });
  k_.run("barrier.warp");
  Quantiser quantiser(k_, format, staging_);
  constexpr int kHalfNan = 0x7fff;
  k_.when(
      k_.op("vote.all", {finite}), [&] { quantiser.run(x); },
      [&] { quantiser.put_half(format.scale_at, Value::u32(kHalfNan)); });
  k_.run("barrier.warp");
  copy(to, {Space::kShared, staging_, 4});
  k_.run("barrier.warp");
}

void BlockWriter::copy(const Address& to, const Address& from) {
  k_.loop(k_.lane() * 2, info(type_).bytes, 2 * kWarpSize, [&](const Value& at) {
    k_.store_narrow(to.space, 2, to.value + at, k_.load_narrow(from.space, 2, from.value + at));
  });
}

}  // namespace kgen
