// Scalar element types between memory and registers. Every type works on every target.
#pragma once

#include "ir/thread/builder.h"

namespace kgen {

/// A byte address, with a power of two that divides it.
struct Address {
  Space space;
  Value value;
  int alignment;

  /// Further on by an offset that is a multiple of `multiple`.
  Address plus(const Value& offset, int64_t multiple) const {
    return {space, value + offset, power_of_two_in(multiple, alignment)};
  }
  Address plus(int64_t offset) const { return plus(offset, offset); }
};

/// `bytes` bytes as u32 words, by the widest loads that the alignment allows; fewer than four fill the low end of one
/// word. In global memory it never reads past the last byte.
Values load_words(Builder& k, const Address& at, int bytes);

/// `count` consecutive elements in their register type.
Values load_elements(Builder& k, DType type, const Address& at, int count);

/// An element from its bits, which are zero-extended to a register.
Value from_bits(Builder& k, DType type, const Value& bits);

/// The language's `cast`: the value that `type` would hold, in its register type.
Value cast_element(Builder& k, Features features, DType type, const Value& value);

/// Casts, and gives the bytes that memory would hold, as words.
Values pack_elements(Builder& k, Features features, DType type, const Values& values);

/// Casts and stores.
void store_elements(Builder& k, Features features, DType type, const Address& at, const Values& values);

}  // namespace kgen
