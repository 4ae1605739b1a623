// What each sequence holds on the cards: pages of the caches, and a slot of the recurrent states.
#pragma once

#include <optional>

#include "executor/cache/prefix_tree.h"

namespace kgen {

/// Whether a pass leaves a sequence's recurrent state as a checkpoint, from which other sequences can go on.
enum class Checkpoint : uint8_t {
  kNone,
  kLasting,
  kPassing,  ///< The sequence's next such checkpoint replaces it.
};

class Pages {
 public:
  explicit Pages(const Capacity& capacity) : capacity_(capacity), tree_(capacity) {}

  /// The pages that keep every token. A pool with a window always has enough when this one does.
  const PagePool& whole() const { return tree_.pool(0); }
  /// The pages that `tokens` more would take.
  int64_t needed(SequenceId id, int64_t tokens) const {
    return ceil_div(length(id) + tokens, kPageTokens) - ceil_div(length(id), kPageTokens);
  }
  int64_t length(SequenceId id) const { return sequences_.contains(id) ? sequences_.at(id).length : 0; }
  /// By position. A page that has left its pool's window may be -1.
  const std::vector<int32_t>& table(SequenceId id, int64_t pool) const { return sequences_.at(id).tables[pool]; }

  /// Starts a new sequence from the longest cached prefix of `tokens` that has its window and its state. Returns how
  /// many tokens are in the tree, which may be more than the sequence's length.
  int64_t resume(SequenceId id, std::span<const Token> tokens);

  struct Growth {
    SequenceId sequence;
    int64_t tokens;
    Checkpoint
        checkpoint;  ///< Of the state before the pass, which must be at the end of a page. It needs a spare slot.
    /// These tokens may be taken back, as may all that follow until `settle`. The first such growth needs a spare slot.
    bool tentative = false;
  };
  /// The slots of a sequence's recurrent state before a pass and after it. A new sequence comes from -1.
  struct Move {
    int32_t from = -1;
    int32_t to = -1;
  };
  /// Makes room for one pass, and gives a move for each of its sequences.
  std::vector<Move> extend(std::span<const Growth> pass);
  /// Keeps the tentative tokens up to `length`, and drops the others. A recurrent state cannot be cut, so there they
  /// all go unless they all stay, and must be read again.
  void settle(SequenceId id, int64_t length);
  /// How many more slots of the states can be held, so that each sequence that may come still gets its own.
  int64_t spare_states() const {
    return tree_.pool(tree_.state_pool()).available() - (capacity_.sequences - std::ssize(sequences_));
  }

  /// Offers the whole pages of a sequence's first tokens, which must be settled, and its checkpoints, to later
  /// sequences.
  void share(SequenceId id, std::span<const Token> tokens);

  /// Gives back all that a sequence holds. What it has shared stays cached.
  void release(SequenceId id);
  /// For a sequence that shares nothing: keeps its first `length` tokens, or none where its window has moved on too far
  /// or it has a recurrent state.
  void truncate(SequenceId id, int64_t length);
  /// Releases all sequences, and empties the cache.
  void clear();

 private:
  struct SavedState {
    int64_t length;
    int32_t slot;
    Checkpoint kind;
  };
  struct Sequence {
    int64_t length = 0;
    std::vector<std::vector<int32_t>> tables;  ///< For each pool.
    std::vector<CachedPrefix*> path;           ///< Its pages that are shared.
    int32_t state = -1;
    int32_t resumed_state = -1;            ///< What its next pass reads in place of `state`.
    std::vector<SavedState> saved_states;  ///< Checkpoints that it has not shared yet.
    CachedPrefix* passing_checkpoint = nullptr;
    // While it has tentative tokens: its length and its state before them.
    std::optional<int64_t> settled_length;
    int32_t settled_state = -1;

    bool reads_own_state() const { return length > 0 && resumed_state < 0; }
  };

  size_t pools() const { return capacity_.windows.size(); }
  PagePool& states() { return tree_.pool(tree_.state_pool()); }
  Sequence& start(SequenceId id);
  size_t resumable_pages(const std::vector<CachedPrefix*>& path);
  void release_behind_window(size_t pool);
  std::vector<Move> move_states(std::span<const Growth> pass);
  void share_states(Sequence& sequence);
  void shorten(Sequence& sequence, int64_t length);

  const Capacity& capacity_;
  PrefixTree tree_;
  std::map<SequenceId, Sequence> sequences_;
};

}  // namespace kgen
