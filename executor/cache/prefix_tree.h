// The pools of pages, and a tree that remembers which tokens their pages stand for.
//
// A sequence holds the first pool's page of every prefix on its path, and lets go of them from the last to the first.
// So the stalest of those pages always belongs to a leaf, which can go. A prefix loses its pages of the other pools,
// and its recurrent state, one by one and stays in the tree.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>

#include "executor/cache/page_pool.h"
#include "executor/model/capacity.h"
#include "executor/token.h"

namespace kgen {

/// The tokens from the root down to here, one page for each step.
struct CachedPrefix {
  using Key = std::array<Token, kPageTokens>;

  CachedPrefix* parent = nullptr;
  const Key* key = nullptr;  ///< Its last page of tokens, as its parent has them.
  std::map<Key, std::unique_ptr<CachedPrefix>> children;
  /// For each pool, -1 or the page of its last tokens. In the pool of states, -1 or the state after them.
  std::vector<int32_t> pages;
};

class PrefixTree {
 public:
  explicit PrefixTree(const Capacity& capacity);
  PrefixTree(const PrefixTree&) = delete;
  PrefixTree& operator=(const PrefixTree&) = delete;
  ~PrefixTree();

  /// One for each window of the capacity, and then that of the states.
  PagePool& pool(size_t index) { return pools_[index]; }
  const PagePool& pool(size_t index) const { return pools_[index]; }
  size_t state_pool() const { return pools_.size() - 1; }

  /// The longest path that the tokens start with.
  std::vector<CachedPrefix*> match(std::span<const Token> tokens);
  /// Adds the prefix with the next page of `tokens` to a path. If it is new, it has no pages yet.
  void extend(std::vector<CachedPrefix*>& path, std::span<const Token> tokens);
  /// A free page of a pool, or else its stalest idle one.
  int32_t take(size_t index);
  /// Forgets every prefix that no sequence holds.
  void clear();

 private:
  void evict(CachedPrefix& leaf);

  std::vector<PagePool> pools_;
  CachedPrefix root_;
};

}  // namespace kgen
