#include "compiler/kernel/elements.h"

namespace kgen {
namespace {

Value is_nan(const Value& bits) { return (bits & 0x7fffffff) > 0x7f800000; }

/// Drops the low `dropped` bits, rounding to nearest even.
Value round_off(const Value& bits, int dropped) {
  return (bits + ((1 << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
}

Value to_e4m3(Builder& k, const Value& x) {
  const Value bits = x.as(Type::kU32);
  const Value magnitude = min(k.op("abs", {x}), 448);
  const Value normal = round_off(magnitude.as(Type::kU32), 20) - ((127 - 7) << 3);
  const Value subnormal = (magnitude + 0x1p14).as(Type::kU32) & 15;  // The sum's last place is the format's: 2^-9.
  return select(is_nan(bits), 0x7f, select(magnitude < 0x1p-6, subnormal, normal) | (bits >> 24 & 0x80));
}

Value to_integer(DType type, const Value& value) {
  const Type held = register_type(type);
  if (type == DType::kI1) return (value != 0).to(held);
  if (!is_float(value.type())) return value.to(held);
  const Value whole = select(value == value, value, 0).to(held);  // NOLINT(misc-redundant-expression): NaN gives 0.
  const int bits = info(type).bytes * 8;
  if (bits >= 32) return whole;
  const int lowest = info(type).kind == TypeInfo::kSigned ? -(1 << (bits - 1)) : 0;
  return min(max(whole, lowest), lowest + (1 << bits) - 1);
}

/// The bits that memory holds, zero-extended to u32 or u64.
Value to_bits(Builder& k, Features features, DType type, const Value& value) {
  const int bytes = info(type).bytes;
  const Type word = bytes == 8 ? Type::kU64 : Type::kU32;
  if (is_integer(type))
    return bytes < 4 ? to_integer(type, value).as(word) & ((1 << bytes * 8) - 1) : to_integer(type, value).as(word);
  if (type == DType::kF16 && is_float(value.type())) return k.op("to_f16", {value});
  const Value x = Value(&k, value.to(register_type(type)).operand());
  switch (type) {
    case DType::kF16: return k.op("to_f16", {x});
    case DType::kF8e4m3: return to_e4m3(k, x);
    case DType::kBf16:
      if (features.has(Feature::kBf16)) return k.op("to_bf16x2", {x, 0});
      return select(is_nan(x.as(word)), 0x7fff, round_off(x.as(word), 16));
    default: return x.as(word);
  }
}

Values load_registers(Builder& k, Type type, const Address& at, int bytes) {
  const int size = is_wide(type) ? 8 : 4;
  const int width = power_of_two_in(bytes, std::min(at.alignment, 16));
  Values all;
  for (int offset = 0; offset < bytes; offset += width)
    for (const Value& value : k.load(at.space, type, at.value + offset, width / size)) all.push_back(value);
  return all;
}

}  // namespace

Values load_words(Builder& k, const Address& at, int bytes) {
  const auto byte = [&](int index) { return k.load_narrow(at.space, 1, at.value + index); };
  if (bytes == 2 && at.alignment == 1) return {byte(0) | byte(1) << 8};
  if (bytes < 4) return {k.load_narrow(at.space, bytes, at.value)};
  if (at.alignment >= 4) return load_registers(k, Type::kU32, at, bytes);
  // The aligned words from just before the start, then the bytes that those miss, shifted into place. Tensors start on
  // a word, so the bytes before are always theirs.
  const Value skew = at.value.to(Type::kU32) & (4 - at.alignment);
  Values words = load_registers(k, Type::kU32, {at.space, at.value - skew, 4}, bytes);
  if (at.alignment == 2) {
    words.push_back(k.load_narrow(at.space, 2, at.value + (bytes - 2)));
  } else if (at.space == Space::kShared) {
    // Shared memory is filled in whole units, so the word of the last byte can be read whole.
    words.push_back(k.load(at.space, Type::kU32, (at.value + (bytes - 1)) & -4));
  } else {
    words.push_back((byte(bytes - 3) | byte(bytes - 2) << 8 | byte(bytes - 1) << 16) >> (3 - skew) * 8);
  }
  for (size_t i = 0; i + 1 < words.size(); i++) words[i] = k.op("funnel", {words[i], words[i + 1], skew * 8});
  words.pop_back();
  return words;
}

Value from_bits(Builder& k, DType type, const Value& bits) {
  switch (type) {
    case DType::kF16: return k.op("from_f16", {bits});
    case DType::kBf16: return (bits << 16).as(Type::kF32);
    case DType::kF8e4m3: {
      const Value half = select((bits & 0x7f) == 0x7f, 0x7fff, (bits & 0x80) << 8 | (bits & 0x7f) << 7);
      return k.op("from_f16", {half}) * 256;  // The biases differ by 8.
    }
    case DType::kI1: return (bits != 0).to(Type::kI32);
    case DType::kI8: return bits.as(Type::kI32) << 24 >> 24;
    case DType::kI16: return bits.as(Type::kI32) << 16 >> 16;
    default: return bits.as(register_type(type));
  }
}

Values load_elements(Builder& k, DType type, const Address& at, int count) {
  const int size = info(type).bytes;
  if (size >= 4) return load_registers(k, register_type(type), at, count * size);
  const int piece = at.alignment < 4 ? std::min(count * size, at.alignment) : count * size;
  Values values;
  for (int offset = 0; offset < count * size; offset += piece) {
    const Values words = load_words(k, at.plus(offset), piece);
    for (int byte = 0; byte < piece; byte += size)
      values.push_back(from_bits(k, type, words[byte / 4] >> byte % 4 * 8 & ((1 << size * 8) - 1)));
  }
  return values;
}

Value cast_element(Builder& k, Features features, DType type, const Value& value) {
  return from_bits(k, type, to_bits(k, features, type, value));
}

Values pack_elements(Builder& k, Features features, DType type, const Values& values) {
  const size_t size = info(type).bytes;
  Values words;
  if (size == 2 && !is_integer(type) && values.size() > 1 && values[0].type() == Type::kF32 &&
      features.has(Feature::kBf16)) {
    for (size_t i = 0; i < values.size(); i += 2)
      words.push_back(k.op(strf("to_{}x2", name_of(type)), {values[i], values[i + 1]}));
    return words;
  }
  for (size_t i = 0; i < values.size(); i++) {
    const Value bits = to_bits(k, features, type, values[i]);
    if (i * size % 4 == 0) {
      words.push_back(bits);
    } else {
      words.back() = words.back() | bits << i * size % 4 * 8;
    }
  }
  return words;
}

void store_elements(Builder& k, Features features, DType type, const Address& at, const Values& values) {
  const int size = info(type).bytes;
  const int bytes = static_cast<int>(values.size()) * size;
  const int width = power_of_two_in(bytes, std::min(at.alignment, 16));
  for (int offset = 0; offset < bytes; offset += width) {
    const auto first = values.begin() + offset / size;
    const Values words = pack_elements(k, features, type, Values(first, first + width / size));
    if (width < 4) {
      k.store_narrow(at.space, width, at.value + offset, words[0]);
    } else {
      k.store(at.space, at.value + offset, words);
    }
  }
}

}  // namespace kgen
