#include "executor/cache/prefix_tree.h"

namespace kgen {
namespace {

CachedPrefix::Key key_of(std::span<const Token> tokens, size_t page) {
  CachedPrefix::Key key;
  std::ranges::copy(tokens.subspan(page * kPageTokens, kPageTokens), key.begin());
  return key;
}

}  // namespace

PrefixTree::PrefixTree(const Capacity& capacity) {
  for (const int64_t window : capacity.windows) pools_.emplace_back(capacity.pages(window));
  pools_.emplace_back(capacity.state_slots());
}

/// A path may be 32,768 deep, which is too much for destructors that call each other.
PrefixTree::~PrefixTree() {
  std::vector<std::unique_ptr<CachedPrefix>> all;
  const auto adopt_children = [&](CachedPrefix& prefix) {
    for (auto& [key, child] : prefix.children) all.push_back(std::move(child));
  };
  adopt_children(root_);
  for (size_t done = 0; done < all.size();) adopt_children(*all[done++]);
}

std::vector<CachedPrefix*> PrefixTree::match(std::span<const Token> tokens) {
  std::vector<CachedPrefix*> path;
  for (const CachedPrefix* last = &root_; path.size() < tokens.size() / kPageTokens; last = path.back()) {
    const auto found = last->children.find(key_of(tokens, path.size()));
    if (found == last->children.end()) break;
    path.push_back(found->second.get());
  }
  return path;
}

void PrefixTree::extend(std::vector<CachedPrefix*>& path, std::span<const Token> tokens) {
  CachedPrefix& parent = path.empty() ? root_ : *path.back();
  auto& [key, child] = *parent.children.try_emplace(key_of(tokens, path.size())).first;
  if (!child)
    child = std::make_unique<CachedPrefix>(
        CachedPrefix{.parent = &parent, .key = &key, .pages = std::vector<int32_t>(pools_.size(), -1)});
  path.push_back(child.get());
}

void PrefixTree::evict(CachedPrefix& leaf) {
  ensure(leaf.children.empty(), "the stalest prefix is not a leaf");
  for (size_t index = 0; index < pools_.size(); index++) pools_[index].forget(leaf.pages[index]);
  leaf.parent->children.erase(leaf.parent->children.find(*leaf.key));
}

int32_t PrefixTree::take(size_t index) {
  PagePool& pool = pools_[index];
  if (pool.free_count() == 0) index == 0 ? evict(pool.stalest()) : pool.forget(pool.stalest().pages[index]);
  return pool.take();
}

void PrefixTree::clear() {
  while (pools_[0].idle_count() > 0) evict(pools_[0].stalest());
}

}  // namespace kgen
