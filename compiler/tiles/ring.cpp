#include "compiler/tiles/ring.h"

namespace kgen {

Ring::Ring(Builder& k, const Plan& plan)
    : k_(k),
      plan_(plan),
      data_(k.shared(int64_t{plan.stages} * plan.stage_bytes, plan.stage_bytes % 1024 == 0 ? 1024 : 128)),
      barriers_(k.shared(int64_t{plan.stages} * 16)),
      next_(start()),
      oldest_(start()),
      issued_(k.variable(Value::u32(0))) {
  k.when(k.thread() < 2 * plan.stages, [&] {
    k.run("mbarrier.init", {k.thread() * 8 + barriers_, select(k.thread() < plan.stages, Value::u32(plan.copiers),
                                                               plan.consumer_warps * plan.cluster)});
    k.run("fence.async");
  });
  if (plan.cluster == 1) {
    k.run("barrier");
  } else {
    k.run("barrier.cluster.arrive"), k.run("barrier.cluster.wait");
  }
}

Ring::Cursor Ring::start() { return {k_.variable(Value::u32(0)), k_.variable(Value::u32(0))}; }

void Ring::advance(Cursor& cursor) const {
  const Value wraps = cursor.stage == plan_.stages - 1;
  cursor.stage = select(wraps, 0, cursor.stage + 1);
  cursor.parity = cursor.parity ^ wraps.to(Type::kU32);
}

Ring::Stage Ring::claim() {
  if (plan_.in_flight < plan_.stages) {
    k_.when(issued_ >= plan_.in_flight, [&] {
      k_.run("mbarrier.wait", {full(oldest_), oldest_.parity});
      advance(oldest_);
    });
    issued_ += 1;
  }
  // On the first turn this waits for the phase before the first, which counts as complete.
  k_.run("mbarrier.wait", {empty(next_), next_.parity ^ 1});
  // A lane that lagged a whole turn behind the copiers would wait for the wrong phase.
  k_.run("barrier.warp");
  const Stage stage{data(next_), full(next_)};
  advance(next_);
  return stage;
}

void Ring::fill(const Value& offset, const Value& source, const Value& bytes) {
  const Stage stage = claim();
  k_.when(k_.lane() < plan_.copiers, [&] {
    k_.run("mbarrier.expect", {stage.barrier, bytes});
    k_.when(bytes != 0, [&] {
      k_.run(plan_.evict_first ? "copy.bulk.once" : "copy.bulk", {stage.data + offset, source, bytes, stage.barrier});
    });
  });
}

Value Ring::acquire() {
  k_.run("mbarrier.wait", {full(next_), next_.parity});
  const Value address = data(next_);
  advance(next_);
  return address;
}

void Ring::release() {
  k_.run("barrier.warp");
  k_.when(k_.lane() < plan_.cluster, [&] {
    if (plan_.cluster == 1) {
      k_.run("mbarrier.arrive", {empty(oldest_)});
    } else {
      k_.run("mbarrier.arrive.cluster", {empty(oldest_), k_.lane()});
    }
  });
  advance(oldest_);
}

void Ring::fence_loads() { k_.run("fence.async"); }

void Ring::drain(const std::function<void(Value)>& use) {
  use(acquire());
  fence_loads();
  release();
}

}  // namespace kgen
