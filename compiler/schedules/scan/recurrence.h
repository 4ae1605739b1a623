// The schedules of the ops that carry a state along packed sequences, and what they share.
#pragma once

#include "compiler/kernel/frame.h"
#include "compiler/plan/selection.h"

namespace kgen {

Offer causal_conv(const Case& c, const Step& step);
Offer delta_by_chunks(const Case& c, const Step& step);
Offer delta_by_tokens(const Case& c, const Step& step);

/// The tokens and the slots of a recurrence's sequences. Whatever the device arrays hold, every index that comes out is
/// in bounds.
class Recurrence {
 public:
  Recurrence(Frame& k, const Node& op) : k_(k), op_(op) {}

  bool is_packed() const { return op_.operand("starts") != kAbsent; }
  const Dim& batch() const { return k_.node(op_.operand("from")).shape[0]; }

  /// Launches `per_item` blocks for each of `items`. `body` gets the item and the block's number within it. It must
  /// call `await_previous`, and may ask for spans and slots before that.
  void launch(const Dim& items, const Dim& per_item, const std::function<void(Value item, Value part)>& body);

  struct Span {
    Value sequence;
    Value first;
    Value end;
  };
  /// The last sequence that `reached` takes, given its number and its first token. It must take sequence 0.
  Span last_span(const std::function<Value(const Value& sequence, const Value& first)>& reached);
  Span span_of(const Value& sequence);

  struct Slot {
    Value valid;
    Value id;
  };
  /// `list` is "from" or "to".
  Slot slot_of(std::string_view list, const Value& sequence);

  /// The row `inner` of a tensor whose rows come in runs of `run`, within the run `outer`.
  Value row_of(NodeId tensor, const Value& outer, const Dim& run, const Value& inner);

 private:
  Frame& k_;
  const Node& op_;
};

}  // namespace kgen
