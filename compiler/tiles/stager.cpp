#include "compiler/tiles/stager.h"

namespace kgen {

void Stager::copy(const Value& to, const Address& from, const Value& active, const Value& inside) {
  if (asynchronous_) {
    k_.when(active, [&] { k_.run("copy.async", {to, from.value, select(inside, Value::u32(kUnit), 0)}); });
    return;
  }
  const auto load = [&] { return k_.load(from.space, Type::kU32, from.value, 4); };
  put(to, k_.guarded(active & inside, Value::u32(0), 4, load), active);
}

void Stager::put(const Value& to, const Values& words, const Value& active) {
  waiting_.push_back({.to = to, .words = words, .active = active});
}

void Stager::commit() {
  if (asynchronous_) k_.run("copy.commit");
}

void Stager::land() {
  for (const Waiting& unit : waiting_) k_.when(unit.active, [&] { k_.store(Space::kShared, unit.to, unit.words); });
  waiting_.clear();
}

void Stager::await_all_but(int newest) {
  if (asynchronous_) k_.run("copy.wait", {newest});
}

}  // namespace kgen
