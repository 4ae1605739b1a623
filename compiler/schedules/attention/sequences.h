// Which keys a query of `attention` sees. Whatever the device arrays hold, every index that comes out is in bounds.
#pragma once

#include "compiler/kernel/frame.h"

namespace kgen {

/// The keys that a query sees, from the first to one past the last. `own_end` is one past the query's own key. It is at
/// most `length`, and negative where there are more queries than keys. All values have one signed type.
std::pair<Value, Value> visible_keys(const Node& attention, const Value& own_end, const Value& length,
                                     const Value& window);

/// From a row of the result to that of the [B, H, S, T] which a bias and a mask broadcast to.
Value score_row(Frame& k, const Node& attention, const Value& row);

class Sequences {
 public:
  Sequences(Frame& k, const Node& attention);

  struct Span {
    Value sequence;    ///< u64; past the batch for queries that belong to none.
    Value first, end;  ///< Its queries, as i64.
    Value number;      ///< Counting from the queries before the first sequence.
  };
  /// For packed queries: the last span that `reached` takes, given its number and its first query.
  Span last_span(const std::function<Value(const Value& number, const Value& first)>& reached);
  /// As i64; 0 past the batch.
  Value length_of(const Value& sequence);
  /// As i64, from 0 to `highest`.
  Value window(int64_t highest);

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
