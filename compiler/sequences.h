// Which keys a query of `attention` sees. Whatever the device arrays hold, every index that comes out is in bounds.
#pragma once

#include "compiler/frame.h"

namespace kgen {

class Sequences {
 public:
  Sequences(Frame& k, const Node& attention);

  struct Keys {
    Value sequence;
    Value begin, end;  ///< u64 positions in the sequence; empty for a query that belongs to none.
  };
  /// `query` counts through all sequences.
  Keys keys_of(const Value& query);

  struct Slot {
    Value valid;  ///< False on a bad page.
    Value row;    ///< Among the pages × page size tokens of k and v.
  };
  Slot slot_of(const Value& sequence, const Value& position);

 private:
  NodeId operand(size_t index) const { return attention_.operands[index]; }
  Value clamped(NodeId list, const Value& index, const Value& highest);
  Value start_of(const Value& sequence);

  Frame& k_;
  const Node& attention_;
  const Shape& keys_;
  Dim batch_;
  Dim queries_;
  Dim pages_each_;
};

}  // namespace kgen
