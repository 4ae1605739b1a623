// What each sequence holds on the cards: pages of the caches, and a slot of the recurrent states.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "executor/model/capacity.h"
#include "support/error.h"

namespace kgen {

using Token = int32_t;
using SequenceId = int64_t;

class Pages {
 public:
  explicit Pages(const Capacity& capacity);

  /// Both count the pages that keep every token. A pool with a window always has enough when those do.
  int64_t free_pages() const { return std::ssize(pools_[0].free); }
  /// The pages that `tokens` more would take.
  int64_t needed(SequenceId id, int64_t tokens) const {
    return ceil_div(length(id) + tokens, kPageTokens) - ceil_div(length(id), kPageTokens);
  }
  int64_t length(SequenceId id) const { return sequences_.contains(id) ? sequences_.at(id).length : 0; }

  /// By position. A page that has left its pool's window may be -1.
  const std::vector<int32_t>& table(SequenceId id, int64_t pool) const { return sequences_.at(id).tables[pool]; }
  int32_t slot(SequenceId id, int64_t pool, int64_t position) const {
    return table(id, pool)[position / kPageTokens] * kPageTokens + static_cast<int32_t>(position % kPageTokens);
  }

  struct Growth {
    SequenceId sequence;
    int64_t tokens;
  };
  /// The slots of a sequence's recurrent state before a pass and after it. A new sequence comes from -1.
  struct Move {
    int32_t from = -1;
    int32_t to = -1;
  };
  /// Makes room for one pass, and gives a move for each of its sequences.
  std::vector<Move> extend(std::span<const Growth> pass);
  /// Whether the next pass of this many sequences will leave their recurrent states as they were.
  bool can_undo(int64_t sequences) const {
    return state_slots_ == 0 || state_slots_ - std::ssize(sequences_) >= sequences;
  }

  /// Keeps the first `length` tokens. Where a window has moved on too far, or a recurrent state has, it keeps none. A
  /// sequence of length 0 takes no room, and is forgotten.
  void truncate(SequenceId id, int64_t length);

 private:
  struct Pool {
    int64_t window;
    std::vector<int32_t> free;
  };
  struct Sequence {
    int64_t length = 0;
    std::vector<std::vector<int32_t>> tables;  ///< For each pool.
    int32_t state = -1;
    /// The state before the latest pass, if it is still there, and the length that it stands for.
    int32_t earlier_state = -1;
    int64_t earlier_length = 0;
  };

  void release_behind_window(size_t pool);
  void release_state(int32_t& slot);
  std::vector<Move> move_states(std::span<const Growth> pass);
  bool can_keep(const Sequence& sequence, int64_t length) const;

  std::vector<Pool> pools_;
  int64_t state_slots_;
  std::vector<int32_t> free_states_;
  std::map<SequenceId, Sequence> sequences_;
};

}  // namespace kgen
