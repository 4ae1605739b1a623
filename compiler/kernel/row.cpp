#include "compiler/kernel/row.h"

namespace kgen {

RowLayout RowLayout::for_team(int width, int team, int64_t columns, int most_held) {
  const int64_t vectors = std::max<int64_t>(ceil_div(columns, int64_t{team} * width), 1);
  const bool fits = vectors <= kMostVectors && vectors * width <= most_held;
  return {.width = width, .team = team, .vectors = fits ? static_cast<int>(vectors) : 0};
}

Reducer reducer_of(const Frame& k, const Node& reduction) {
  const Type element = register_type(k.node(reduction.operands[0]).type);
  return reduction_lowerings().at(reduction.op->name)(element, register_type(reduction.type));
}

Row::Row(Frame& k, const RowLayout& layout, const Value& row, const Value& begin, const Value& end)
    : k_(k), layout_(layout), row_(row), first_(begin + k.thread() % layout.team * layout.width), end_(end) {}

Value Row::holds(int vector) const {
  return end_.constant() >= (vector + 1) * step() ? Value(true) : first_ + vector * step() < end_;
}

/// `vector` is -1 where the layout holds none.
void Row::visit_vectors(const std::function<void(const Index&, int)>& visit) {
  constexpr int kUnroll = 4;
  for (int v = 0; v < layout_.vectors; v++) k_.when(holds(v), [&] { visit({row_, first_ + v * step()}, v); });
  if (layout_.vectors == 0)
    k_.unrolled_loop(first_, end_, step(), kUnroll, [&](const Value& column) { visit({row_, column}, -1); });
}

void Row::share_held(const Index& at, int vector, const Builder::Body& body) {
  k_.share_reads([&] {
    for (const auto& [id, vectors] : held_) k_.provide(id, at, vectors[vector]);
    body();
  });
}

Row::Source Row::source(Type type, Load load) {
  Source result{.load = std::move(load)};
  for (int v = 0; v < layout_.vectors; v++) {
    result.held.push_back(k_.guarded(holds(v), Value::of(type, 0), layout_.width, [&] {
      const Index at{row_, first_ + v * step()};
      Values elements;
      share_held(at, v, [&] { elements = result.load(at); });
      return elements;
    }));
  }
  return result;
}

void Row::for_each(const Source& source, const std::function<void(const Index&, const Values&)>& visit) {
  visit_vectors([&](const Index& at, int vector) { visit(at, vector < 0 ? source.load(at) : source.held[vector]); });
}

void Row::for_each(const std::function<void(const Index&)>& visit, const Value& live) {
  const auto visit_held = [&](const Index& at, int vector) { share_held(at, vector, [&] { visit(at); }); };
  if (!around_wait_) {
    k_.when(live, [&] { visit_vectors(visit_held); });
    return;
  }
  auto& [before, after] = *around_wait_;
  for (int v = 0; v < layout_.vectors; v++) {
    // The loads run in every thread, so one past the end takes the last vector.
    k_.when_with_early_loads(live & holds(v), before, after, [&] {
      const Value column = first_ + v * step();
      visit_held({row_, holds(v).constant() == 1 ? column : min(column, end_ - layout_.width)}, v);
    });
  }
}

void Row::await_previous() {
  constexpr int kMostElements = 16;
  const Builder::Mark before = k_.mark();
  k_.await_previous();
  if (layout_.vectors > 0 && layout_.vectors * layout_.width <= kMostElements && end_.constant() > 0)
    around_wait_ = {before, k_.mark()};
}

void Row::hold(NodeId id) {
  if (layout_.vectors == 0 || held_.contains(id)) return;
  const auto load = [&](const Index& at) { return k_.read(id, at, layout_.width); };
  held_[id] = source(register_type(k_.node(id).type), load).held;
}

Values Row::reduce(NodeId reduction) {
  const NodeId operand = k_.node(reduction).operands[0];
  const Reducer reducer = reducer_of(k_, k_.node(reduction));
  // All loads are issued before the first is waited for.
  if (held_.empty()) hold(operand);
  Vars state;
  for (const Value& value : reducer.identity) state.push_back(k_.variable(value));
  for_each([&](const Index& at) {
    const Values elements = k_.read(operand, at, layout_.width);
    Values next = read_all(state);
    for (size_t i = 0; i < elements.size(); i++) next = reducer.combine(next, reducer.lift(elements[i], at.column + i));
    for (size_t i = 0; i < next.size(); i++) state[i] = next[i];
  });
  return reduce_across(k_, reducer, read_all(state), layout_.team);
}

/// Adds `id` and the operands that it reads at the same place, but does not go past one of `stops`.
void Row::collect(NodeId id, std::set<NodeId>& reached, const std::set<NodeId>& stops) const {
  const Node& node = k_.node(id);
  if (!reached.insert(id).second || stops.contains(id) || !node.is(Access::kPointwise)) return;
  for (const NodeId operand : node.operands) {
    if (k_.node(operand).shape != node.shape) continue;
    if (k_.facts().lowering().fusion.stored[operand]) reached.insert(operand);
    collect(operand, reached, stops);
  }
}

void Row::with_statistics(std::span<const NodeId> statistics, NodeId last, const Builder::Body& body) {
  if (statistics.empty()) {
    body();
    return;
  }
  const auto reach_of = [&](NodeId id, std::set<NodeId>& reached, const std::set<NodeId>& stops) {
    if (k_.facts().lowering().fusion.stored[id] && id != last) reached.insert(id);
    collect(id, reached, stops);
  };
  std::set<NodeId> later;
  if (last != kAbsent) reach_of(last, later, {});
  for (const NodeId statistic : statistics.subspan(1)) reach_of(k_.node(statistic).operands[0], later, {});
  // Of what this pass computes and a later one needs, the last value has the most work in it. Holding more would spill.
  std::set<NodeId> now;
  reach_of(k_.node(statistics[0]).operands[0], now, later);
  std::erase_if(now, [&](NodeId id) { return !later.contains(id); });
  if (!now.empty()) hold(*now.rbegin());

  const Value result = reduce(statistics[0]).back().to(register_type(k_.node(statistics[0]).type));
  k_.with_value(statistics[0], result, [&] { with_statistics(statistics.subspan(1), last, body); });
}

}  // namespace kgen
