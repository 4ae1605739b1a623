#include "compiler/ring.h"

namespace kgen {

Ring::Ring(Builder& k, const Plan& plan)
    : k_(k),
      plan_(plan),
      barriers_(k.shared(int64_t{plan.stages} * 16)),
      data_(k.shared(int64_t{plan.stages} * plan.stage_bytes, 128)),
      next_(start()),
      landed_(start()),
      issued_(k.variable(Value::u32(0))) {
  k.when(k.thread() < 2 * plan.stages, [&] {
    k.run("mbarrier.init", {k.thread() * 8 + barriers_,
                            select(k.thread() < plan.stages, Value::u32(plan.copiers), plan.consumer_warps)});
    k.run("fence.async");
  });
  k.run("barrier");
}

Ring::Cursor Ring::start() { return {k_.variable(Value::u32(0)), k_.variable(Value::u32(0))}; }

void Ring::advance(Cursor& cursor) const {
  const Value wraps = cursor.stage == plan_.stages - 1;
  cursor.stage = select(wraps, 0, cursor.stage + 1);
  cursor.parity = cursor.parity ^ wraps.to(Type::kU32);
}

void Ring::fill(const Value& offset, const Value& source, const Value& bytes) {
  if (plan_.in_flight < plan_.stages) {
    k_.when(issued_ >= plan_.in_flight, [&] {
      k_.run("mbarrier.wait", {full(landed_), landed_.parity});
      advance(landed_);
    });
    issued_ += 1;
  }
  // On the first turn this waits for the phase before the first, which counts as complete.
  k_.run("mbarrier.wait", {empty(next_), next_.parity ^ 1});
  // A lane that lagged a whole turn behind the copiers would wait for the wrong phase.
  k_.run("barrier.warp");
  k_.when(k_.lane() < plan_.copiers, [&] {
    k_.run("mbarrier.expect", {full(next_), bytes});
    k_.when(bytes != 0, [&] {
      k_.run(plan_.evict_first ? "copy.bulk.once" : "copy.bulk", {data(next_) + offset, source, bytes, full(next_)});
    });
  });
  advance(next_);
}

void Ring::drain(const std::function<void(Value)>& use) {
  k_.run("mbarrier.wait", {full(next_), next_.parity});
  use(data(next_));
  k_.run("barrier.warp");
  k_.when(k_.lane() == 0, [&] { k_.run("mbarrier.arrive", {empty(next_)}); });
  advance(next_);
}

}  // namespace kgen
