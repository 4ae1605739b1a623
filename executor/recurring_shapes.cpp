#include "executor/recurring_shapes.h"

#include <algorithm>

namespace kgen {
namespace {

/// The use of a shape that chooses it. Decode and verification come in long runs, while a prompt's length may come
/// twice by chance.
constexpr int kDecodeUses = 2;
constexpr int kOtherUses = 3;
constexpr size_t kMostCounted = 256;

}  // namespace

RecurringShapes::Change RecurringShapes::use(const PassShape& shape) {
  clock_++;
  if (last_uses_.contains(shape)) last_uses_[shape] = clock_;
  if (contains(shape)) return {};
  if (uses_.size() >= kMostCounted) uses_.clear();
  const bool is_full = last_uses_.size() >= kMostChosen;
  const int uses_to_choose = shape.is_replayed_whole() ? kDecodeUses : kOtherUses;
  if (++uses_[shape] < (is_full ? kUsesToReplace : uses_to_choose)) return {};
  uses_.erase(shape);

  Change change{.chosen = true};
  if (is_full) {
    const auto stalest = std::ranges::min_element(last_uses_, {}, [](const auto& entry) { return entry.second; });
    if (clock_ - stalest->second < kStaleAfter) return {};
    change.dropped = stalest->first;
    last_uses_.erase(stalest);
  }
  last_uses_[shape] = clock_;
  return change;
}

}  // namespace kgen
