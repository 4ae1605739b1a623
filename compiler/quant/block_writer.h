// Quantises elements into blocks in thread IR. docs/language.md gives the rounding.
#pragma once

#include "compiler/kernel/elements.h"

namespace kgen {

/// Each warp of the block writes one block at a time, assembling its bytes in shared memory.
class BlockWriter {
 public:
  BlockWriter(Builder& k, DType type);

  /// The whole warp calls this. `element` gives the f32 at an index within the block.
  void write(const Address& to, const std::function<Value(const Value&)>& element);
  /// The same for a block that is already in this format.
  void copy(const Address& to, const Address& from);

 private:
  Builder& k_;
  DType type_;
  Value staging_;
};

}  // namespace kgen
