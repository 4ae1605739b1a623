#include "compiler/tiles/ring.h"

#include "compiler/tiles/roles.h"

namespace kgen {

int Ring::most_stages(Builder& k, int limit, int stage_bytes) {
  const int64_t start = round_up(k.function().entry.shared_bytes, alignment_for(stage_bytes));
  return std::min(static_cast<int>(limit - start - kOverheadBytes) / stage_bytes, kMostStages);
}

Ring::Ring(Builder& k, const Plan& plan)
    : k_(k),
      plan_(plan),
      data_(k.shared(int64_t{plan.stages} * plan.stage_bytes, alignment_for(plan.stage_bytes))),
      barriers_(k.shared(int64_t{plan.stages} * 16)),
      next_(start()),
      oldest_(start()),
      passed_(k.variable(Value::u32(0))) {
  if (plan.opened_by_producer) {
    opening_ = k.barrier_numbers(1);
    return;
  }
  k.when(k.thread() < 2 * plan.stages, [&] {
    k.run("mbarrier.init", {k.thread() * 8 + barriers_, select(k.thread() < plan.stages, Value::u32(plan.copiers),
                                                               plan.consumer_warps * plan.cluster)});
    k.run("fence.async");
  });
  if (plan.cluster == 1) {
    k.run("barrier");
  } else {
    sync_cluster(k);
  }
}

void Ring::open() {
  k_.when(k_.lane() == 0, [&] {
    for (int i = 0; i < 2 * plan_.stages; i++)
      k_.run("mbarrier.init", {barriers_ + i * 8, i < plan_.stages ? plan_.copiers : plan_.consumer_warps});
    k_.run("fence.async");
  });
  k_.run("barrier.warp");
  k_.run("barrier.arrive", {opening_, k_.threads()});
}

void Ring::join() { k_.run("barrier.group", {opening_, k_.threads()}); }

Ring::Cursor Ring::start() { return {k_.variable(Value::u32(0)), k_.variable(Value::u32(0))}; }

void Ring::advance(Cursor& cursor) const {
  const Value wraps = cursor.stage == plan_.stages - 1;
  cursor.stage = select(wraps, 0, cursor.stage + 1);
  cursor.parity = cursor.parity ^ wraps.to(Type::kU32);
}

Ring::Stage Ring::claim() {
  if (plan_.in_flight < plan_.stages) {
    k_.when(passed_ >= plan_.in_flight, [&] {
      k_.run("mbarrier.wait", {full(oldest_), oldest_.parity});
      advance(oldest_);
    });
  }
  passed_ += 1;
  // On the first turn this waits for the phase before the first, which counts as complete.
  k_.run("mbarrier.wait", {empty(next_), next_.parity ^ 1});
  // A lane that lagged a whole turn behind the copiers would wait for the wrong phase.
  k_.run("barrier.warp");
  const Stage stage{data(next_), full(next_)};
  advance(next_);
  return stage;
}

void Ring::expect(const Stage& stage, const std::vector<TileCopy>& copies, int times) {
  Value bytes = Value::u32(0);
  for (const TileCopy& copy : copies) bytes = bytes + select(copy.active, copy.source.box_bytes, 0);
  k_.run("mbarrier.expect", {stage.barrier, bytes * times});
}

void Ring::start_copies(const Stage& stage, const std::vector<TileCopy>& copies) {
  int turn = 0;
  for (const TileCopy& copy : copies) {
    Values operands = {copy.to, copy.source.map};
    extend(operands, copy.at);
    operands.push_back(stage.barrier);
    if (copy.mode != TileCopy::kShared || plan_.cluster == 1) {
      k_.when(copy.active, [&] { k_.run(copy.mode == TileCopy::kOnce ? "copy.tile.once" : "copy.tile", operands); });
      continue;
    }
    operands.emplace_back((1 << plan_.cluster) - 1);
    k_.when(copy.active & (k_.block() % plan_.cluster == turn % plan_.cluster),
            [&] { k_.run("copy.tile.multicast", operands); });
    turn++;
  }
}

void Ring::load(const Stage& stage, const std::vector<TileCopy>& copies) {
  expect(stage, copies, 1);
  start_copies(stage, copies);
}

void Ring::load_by_lanes(const Stage& stage, const std::vector<TileCopy>& copies, int count, const Value& active) {
  k_.when(k_.lane() == 0, [&] { expect(stage, copies, count); });
  k_.when(active, [&] { start_copies(stage, copies); });
}

void Ring::publish(const Stage& stage) {
  k_.run("copy.commit");
  k_.run("copy.wait", {0});
  k_.run("fence.async");
  k_.run("barrier.warp");
  k_.when(k_.lane() == 0, [&] { k_.run("mbarrier.arrive", {stage.barrier}); });
}

void Ring::fill(const Value& offset, const Value& source, const Value& bytes) {
  const Stage stage = claim();
  k_.when(k_.lane() < plan_.copiers / plan_.producer_warps, [&] {
    k_.run("mbarrier.expect", {stage.barrier, bytes});
    k_.when(bytes != 0, [&] {
      k_.run(plan_.evict_first ? "copy.bulk.once" : "copy.bulk", {stage.data + offset, source, bytes, stage.barrier});
    });
  });
}

void Ring::await_arrivals() {
  k_.when(passed_ > 0, [&] {
    const Value awaited = passed_ - 1;
    k_.run("mbarrier.wait", {awaited % plan_.stages * 8 + barriers_, awaited / plan_.stages % 2});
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

void Ring::drain(const std::function<void(Value)>& use, const std::optional<Value>& total) {
  use(acquire());
  k_.when(total ? passed_ + plan_.stages < *total : Value(true), [&] {
    fence_loads();
    release();
  });
  if (total) passed_ += 1;
}

}  // namespace kgen
