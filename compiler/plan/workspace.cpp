#include "compiler/plan/workspace.h"

namespace kgen {

Workspace::Slot Workspace::take(const Expr& bytes) {
  constexpr int kAlignment = 128;
  const Expr size = ceil_div(bytes, kAlignment) * kAlignment;
  if (const auto spare = std::ranges::find(free_, size, &Slot::bytes); spare != free_.end()) {
    Slot slot = *spare;
    free_.erase(spare);
    return slot;
  }
  Slot slot{size, Expr::named(kWorkspaceName) + this->bytes()};
  auto count = std::ranges::find(counts_, size, &std::pair<Expr, int64_t>::first);
  if (count == counts_.end()) count = counts_.insert(count, {size, 0});
  count->second++;
  return slot;
}

Expr Workspace::bytes() const {
  Expr total = 0;
  for (const auto& [size, count] : counts_) total = total + size * count;
  return total;
}

Expr bytes_of(DType type, const Shape& shape) { return Expr(product(shape)) / info(type).block * info(type).bytes; }

}  // namespace kgen
