#include "executor/cache/page_pool.h"

#include <numeric>
#include <utility>

namespace kgen {

PagePool::PagePool(int64_t count) : pages_(count), free_(count) {
  // They are taken from the back, and so at first in rising order.
  std::iota(free_.rbegin(), free_.rend(), 0);
}

CachedPrefix& PagePool::stalest() const {
  ensure(!idle_.empty(), "the cache is full");
  return *pages_[idle_.front()].prefix;
}

int32_t PagePool::take() {
  ensure(!free_.empty(), "the cache has no free page");
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].holders = 1;
  return page;
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].place);
}

void PagePool::release(int32_t& page) {
  const int32_t number = std::exchange(page, -1);
  if (number < 0 || --pages_[number].holders > 0) return;
  if (pages_[number].prefix) {
    pages_[number].place = idle_.insert(idle_.end(), number);
  } else {
    free_.push_back(number);
  }
}

void PagePool::forget(int32_t& page) {
  const int32_t number = std::exchange(page, -1);
  if (number < 0) return;
  pages_[number].prefix = nullptr;
  if (is_held(number)) return;
  idle_.erase(pages_[number].place);
  free_.push_back(number);
}

}  // namespace kgen
