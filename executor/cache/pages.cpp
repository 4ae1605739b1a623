#include "executor/cache/pages.h"

#include <utility>

namespace kgen {
namespace {

/// The first page that the token after `length` others still sees.
int64_t first_seen_page(int64_t length, int64_t window) {
  return window == 0 ? 0 : std::max<int64_t>(length - window + 1, 0) / kPageTokens;
}

}  // namespace

Pages::Sequence& Pages::start(SequenceId id) {
  const auto [entry, fresh] = sequences_.try_emplace(id);
  Sequence& sequence = entry->second;
  if (fresh) sequence.tables.resize(pools());
  if (fresh && capacity_.recurrent) sequence.state = tree_.take(tree_.state_pool());
  return sequence;
}

/// The most pages of a path after which every window is still whole, and a recurrent state is at hand.
size_t Pages::resumable_pages(const std::vector<CachedPrefix*>& path) {
  std::vector<int64_t> whole_from(pools());
  size_t best = 0;
  for (int64_t count = 1; count <= std::ssize(path); count++) {
    const std::vector<int32_t>& pages = path[count - 1]->pages;
    const int32_t state = pages[tree_.state_pool()];
    bool usable = !capacity_.recurrent || (state >= 0 && (states().is_held(state) || spare_states() > 0));
    for (size_t pool = 0; pool < pools(); pool++) {
      if (pages[pool] < 0) whole_from[pool] = count;
      usable &= whole_from[pool] <= first_seen_page(count * kPageTokens, capacity_.windows[pool]);
    }
    if (usable) best = count;
  }
  return best;
}

int64_t Pages::resume(SequenceId id, std::span<const Token> tokens) {
  Sequence& sequence = start(id);
  sequence.path = tree_.match(tokens);
  const int64_t matched = std::ssize(sequence.path) * kPageTokens;
  sequence.path.resize(resumable_pages(sequence.path));
  sequence.length = std::ssize(sequence.path) * kPageTokens;
  for (size_t pool = 0; pool < pools(); pool++) {
    std::vector<int32_t>& table = sequence.tables[pool];
    table.assign(sequence.path.size(), -1);
    for (size_t page = first_seen_page(sequence.length, capacity_.windows[pool]); page < table.size(); page++) {
      table[page] = sequence.path[page]->pages[pool];
      tree_.pool(pool).hold(table[page]);
    }
  }
  if (capacity_.recurrent && sequence.length > 0) {
    sequence.resumed_state = sequence.path.back()->pages[tree_.state_pool()];
    states().hold(sequence.resumed_state);
  }
  return matched;
}

void Pages::release_behind_window(size_t pool) {
  for (auto& [id, sequence] : sequences_) {
    std::vector<int32_t>& table = sequence.tables[pool];
    const int64_t end = first_seen_page(sequence.settled_length.value_or(sequence.length), capacity_.windows[pool]);
    int64_t first = end;
    while (first > 0 && table[first - 1] >= 0) first--;
    for (int64_t page = first; page < end; page++) tree_.pool(pool).release(table[page]);
  }
}

std::vector<Pages::Move> Pages::move_states(std::span<const Growth> pass) {
  std::vector<Move> moves(pass.size());
  if (!capacity_.recurrent) return moves;
  // A checkpoint is only a saving, so it leaves the spare slots to those that cannot do without.
  const int64_t promised = std::ranges::count_if(pass, &Growth::tentative);
  for (size_t i = 0; i < pass.size(); i++) {
    Sequence& sequence = sequences_.at(pass[i].sequence);
    const bool goes_on = sequence.reads_own_state();
    const int32_t from = goes_on ? sequence.state : sequence.resumed_state;
    const bool may_return = pass[i].tentative && !sequence.settled_length && from >= 0;
    const bool saves = goes_on && pass[i].checkpoint != Checkpoint::kNone && (may_return || spare_states() > promised);
    if (may_return) {
      sequence.settled_state = from;
      states().hold(from);
    }
    if (saves) {
      sequence.saved_states.push_back({.length = sequence.length, .slot = from, .kind = pass[i].checkpoint});
      states().hold(from);
    }
    // Keeping a state costs no copy: the pass writes to another slot than it reads.
    if (goes_on && (may_return || saves)) {
      states().release(sequence.state);
      sequence.state = tree_.take(tree_.state_pool());
    }
    moves[i] = {.from = from, .to = sequence.state};
  }
  // Only now, or one sequence could be given a slot that another reads in this pass.
  for (const Growth& growth : pass) states().release(sequences_.at(growth.sequence).resumed_state);
  return moves;
}

std::vector<Pages::Move> Pages::extend(std::span<const Growth> pass) {
  int64_t wanted = 0;
  for (const Growth& growth : pass) {
    wanted += needed(growth.sequence, growth.tokens);
    start(growth.sequence);
  }
  // Pages behind a window stay until they are wanted, so that a later prompt can leave this one further back.
  for (size_t pool = 1; pool < pools(); pool++)
    if (wanted > tree_.pool(pool).free_count()) release_behind_window(pool);
  std::vector<Move> moves = move_states(pass);
  for (const Growth& growth : pass) {
    Sequence& sequence = sequences_.at(growth.sequence);
    if (growth.tentative && !sequence.settled_length) sequence.settled_length = sequence.length;
    sequence.length += growth.tokens;
    for (size_t pool = 0; pool < pools(); pool++)
      while (std::ssize(sequence.tables[pool]) < ceil_div(sequence.length, kPageTokens))
        sequence.tables[pool].push_back(tree_.take(pool));
  }
  return moves;
}

void Pages::settle(SequenceId id, int64_t length) {
  Sequence& sequence = sequences_.at(id);
  const std::optional<int64_t> settled = std::exchange(sequence.settled_length, std::nullopt);
  if (!settled) return;
  ensure(length >= *settled, "a sequence takes back a token that was settled");
  if (length < sequence.length) {
    shorten(sequence, capacity_.recurrent ? *settled : length);
    sequence.resumed_state = std::exchange(sequence.settled_state, -1);
  }
  states().release(sequence.settled_state);
}

void Pages::share_states(Sequence& sequence) {
  for (SavedState& saved : sequence.saved_states) {
    if (saved.length > std::ssize(sequence.path) * kPageTokens) continue;
    CachedPrefix& prefix = *sequence.path[saved.length / kPageTokens - 1];
    if (int32_t& state = prefix.pages[tree_.state_pool()]; state < 0) {
      state = saved.slot;
      states().remember(state, prefix);
      CachedPrefix* replaced =
          saved.kind == Checkpoint::kPassing ? std::exchange(sequence.passing_checkpoint, &prefix) : nullptr;
      if (replaced) states().forget(replaced->pages[tree_.state_pool()]);
    }
    states().release(saved.slot);
  }
  std::erase_if(sequence.saved_states, [](const SavedState& saved) { return saved.slot < 0; });
}

void Pages::share(SequenceId id, std::span<const Token> tokens) {
  Sequence& sequence = sequences_.at(id);
  for (size_t page = sequence.path.size(); page < tokens.size() / kPageTokens; page++) {
    tree_.extend(sequence.path, tokens);
    CachedPrefix& prefix = *sequence.path.back();
    for (size_t index = 0; index < pools(); index++) {
      PagePool& pool = tree_.pool(index);
      int32_t& own = sequence.tables[index][page];
      if (own < 0) continue;
      if (prefix.pages[index] < 0) {
        prefix.pages[index] = own;
        pool.remember(own, prefix);
        continue;
      }
      // Another sequence has read the same tokens, and one copy is enough.
      pool.release(own);
      own = prefix.pages[index];
      pool.hold(own);
    }
  }
  share_states(sequence);
}

void Pages::release(SequenceId id) {
  const auto entry = sequences_.find(id);
  if (entry == sequences_.end()) return;
  Sequence& sequence = entry->second;
  // What is released first is evicted first. A prefix can spare its last pages, and a window its first.
  std::ranges::reverse(sequence.tables[0]);
  for (size_t pool = 0; pool < pools(); pool++)
    for (int32_t& page : sequence.tables[pool]) tree_.pool(pool).release(page);
  states().release(sequence.state);
  states().release(sequence.resumed_state);
  states().release(sequence.settled_state);
  for (SavedState& saved : sequence.saved_states) states().release(saved.slot);
  sequences_.erase(entry);
}

void Pages::truncate(SequenceId id, int64_t length) {
  if (length >= this->length(id)) return;
  Sequence& sequence = sequences_.at(id);
  bool can_keep = length > 0 && !capacity_.recurrent;
  for (size_t pool = 0; pool < pools(); pool++)
    can_keep &= sequence.tables[pool][first_seen_page(length, capacity_.windows[pool])] >= 0;
  can_keep ? shorten(sequence, length) : release(id);
}

void Pages::shorten(Sequence& sequence, int64_t length) {
  sequence.length = length;
  for (size_t pool = 0; pool < pools(); pool++)
    for (std::vector<int32_t>& table = sequence.tables[pool]; std::ssize(table) > ceil_div(length, kPageTokens);
         table.pop_back())
      tree_.pool(pool).release(table.back());
}

void Pages::clear() {
  while (!sequences_.empty()) release(sequences_.begin()->first);
  tree_.clear();
}

}  // namespace kgen
