// Numbered pieces of device memory, each with a count of the sequences that hold it. They are the pages of a cache, or
// the slots of a recurrent state.
#pragma once

#include <list>
#include <vector>

#include "support/error.h"

namespace kgen {

struct CachedPrefix;

/// A page is held, idle or free. It is idle while no sequence holds it and a prefix still remembers it.
class PagePool {
 public:
  explicit PagePool(int64_t count);

  int64_t size() const { return std::ssize(pages_); }
  int64_t free_count() const { return std::ssize(free_); }
  int64_t idle_count() const { return std::ssize(idle_); }
  int64_t available() const { return free_count() + idle_count(); }
  bool is_held(int32_t page) const { return pages_[page].holders > 0; }
  /// The prefix of the page that has been idle for the longest.
  CachedPrefix& stalest() const;

  /// A free page, which is then held once.
  int32_t take();
  void hold(int32_t page);
  /// Sets `page` to -1, which it may be already.
  void release(int32_t& page);

  /// Of a page that is held.
  void remember(int32_t page, CachedPrefix& prefix) { pages_[page].prefix = &prefix; }
  /// Sets `page` to -1, which it may be already.
  void forget(int32_t& page);

 private:
  struct Page {
    int32_t holders = 0;
    CachedPrefix* prefix = nullptr;
    std::list<int32_t>::iterator place;  ///< Among the idle ones, while it is one.
  };

  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  std::list<int32_t> idle_;  ///< The stalest first.
};

}  // namespace kgen
