#include "executor/pages.h"

#include <numeric>
#include <utility>

namespace kgen {
namespace {

/// So that they are taken from the back in rising order.
std::vector<int32_t> falling_numbers(int64_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.rbegin(), numbers.rend(), 0);
  return numbers;
}

int32_t take(std::vector<int32_t>& free) {
  ensure(!free.empty(), "the KV cache is full");
  const int32_t last = free.back();
  free.pop_back();
  return last;
}

/// The first page that the token after `length` others still sees.
int64_t first_seen_page(int64_t length, int64_t window) {
  return window == 0 ? 0 : std::max<int64_t>(length - window + 1, 0) / kPageTokens;
}

}  // namespace

Pages::Pages(const Capacity& capacity)
    : state_slots_(capacity.state_slots()), free_states_(falling_numbers(state_slots_)) {
  for (const int64_t window : capacity.windows)
    pools_.push_back({.window = window, .free = falling_numbers(capacity.pages(window))});
}

void Pages::release_behind_window(size_t pool) {
  for (auto& [id, sequence] : sequences_) {
    std::vector<int32_t>& table = sequence.tables[pool];
    for (int64_t page = first_seen_page(sequence.length - kTokensToUndo, pools_[pool].window);
         page > 0 && table[page - 1] >= 0; page--)
      pools_[pool].free.push_back(std::exchange(table[page - 1], -1));
  }
}

void Pages::release_state(int32_t& slot) {
  if (slot >= 0) free_states_.push_back(std::exchange(slot, -1));
}

std::vector<Pages::Move> Pages::move_states(std::span<const Growth> pass) {
  std::vector<Move> moves(pass.size());
  if (state_slots_ == 0) return moves;
  // In this order, each sequence of a batch that goes on gets the slot back that it has just released.
  for (auto entry = sequences_.rbegin(); entry != sequences_.rend(); ++entry)
    release_state(entry->second.earlier_state);
  const bool keeps_earlier = free_states_.size() >= pass.size();
  for (size_t i = 0; i < pass.size(); i++) {
    Sequence& sequence = sequences_.at(pass[i].sequence);
    moves[i].from = sequence.state;
    if (keeps_earlier) {
      sequence.earlier_state = std::exchange(sequence.state, -1);
      sequence.earlier_length = sequence.length;
    }
    if (sequence.state < 0) sequence.state = take(free_states_);
    moves[i].to = sequence.state;
  }
  return moves;
}

std::vector<Pages::Move> Pages::extend(std::span<const Growth> pass) {
  int64_t wanted = 0;
  for (const Growth& growth : pass) {
    wanted += needed(growth.sequence, growth.tokens);
    sequences_[growth.sequence].tables.resize(pools_.size());
  }
  // Pages behind a window stay until they are wanted, so that a chat can go further back in its last turn.
  for (size_t pool = 0; pool < pools_.size(); pool++)
    if (wanted > std::ssize(pools_[pool].free)) release_behind_window(pool);
  std::vector<Move> moves = move_states(pass);
  for (const Growth& growth : pass) {
    Sequence& sequence = sequences_.at(growth.sequence);
    sequence.length += growth.tokens;
    for (size_t pool = 0; pool < pools_.size(); pool++)
      while (std::ssize(sequence.tables[pool]) < ceil_div(sequence.length, kPageTokens))
        sequence.tables[pool].push_back(take(pools_[pool].free));
  }
  return moves;
}

bool Pages::can_keep(const Sequence& sequence, int64_t length) const {
  for (size_t pool = 0; pool < pools_.size(); pool++)
    if (sequence.tables[pool][first_seen_page(length, pools_[pool].window)] < 0) return false;
  return state_slots_ == 0 || (sequence.earlier_state >= 0 && sequence.earlier_length == length);
}

void Pages::truncate(SequenceId id, int64_t length) {
  if (length >= this->length(id)) return;
  Sequence& sequence = sequences_.at(id);
  sequence.length = can_keep(sequence, length) ? length : 0;
  for (size_t pool = 0; pool < pools_.size(); pool++) {
    std::vector<int32_t>& table = sequence.tables[pool];
    for (; std::ssize(table) > ceil_div(sequence.length, kPageTokens); table.pop_back())
      if (table.back() >= 0) pools_[pool].free.push_back(table.back());
  }
  release_state(sequence.state);
  std::swap(sequence.state, sequence.earlier_state);
  if (sequence.length > 0) return;
  release_state(sequence.state);
  sequences_.erase(id);
}

}  // namespace kgen
