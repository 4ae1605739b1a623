#include "compiler/kernel/reduction.h"

#include <cmath>

namespace kgen {
namespace {

Value lowest(Type type) {
  if (is_float(type)) return Value::of(type, -HUGE_VAL);
  return Value::of(type, !is_signed(type) ? 0 : is_wide(type) ? INT64_MIN : INT32_MIN);
}

Values itself(const Value& element, const Value& /*column*/) { return {element}; }

/// An integer that orders as the float does, with both zeros equal and every NaN on top.
Value sort_key(const Value& x) {
  if (!is_float(x.type())) return x;
  const Type type = is_wide(x.type()) ? Type::kI64 : Type::kI32;
  const Value top = Value::of(type, is_wide(type) ? INT64_MAX : INT32_MAX);
  const Value magnitude = x.as(type) & top;
  return select(x >= 0, magnitude, select(x < 0, -magnitude, top));
}

Values across(Builder& k, const Reducer& reducer, Values state, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    Values other;
    for (const Value& value : state) other.push_back(k.shuffle("xor", value, distance));
    state = reducer.combine(state, other);
  }
  return state;
}

}  // namespace

Reducer sum_reducer(Type type) {
  return {{Value::of(type, 0)}, itself, [](const Values& a, const Values& b) { return Values{a[0] + b[0]}; }};
}

Reducer max_reducer(Type type) {
  return {
      {lowest(type)}, itself, [](const Values& a, const Values& b) {
        // NOLINTNEXTLINE(misc-redundant-expression): the test for a NaN.
        return Values{is_float(a[0].type()) ? select((a[0] >= b[0]) | (a[0] != a[0]), a[0], b[0]) : max(a[0], b[0])};
      }};
}

Reducer argmax_reducer(Type type, Type column) {
  const Type key = !is_float(type) ? type : is_wide(type) ? Type::kI64 : Type::kI32;
  return {{lowest(key), Value::of(column, 0)},
          [=](const Value& element, const Value& at) { return Values{sort_key(element), at.to(column)}; },
          [](const Values& a, const Values& b) {
            const Value first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
            return Values{select(first, a[0], b[0]), select(first, a[1], b[1])};
          }};
}

Values reduce_across(Builder& k, const Reducer& reducer, Values state, int team) {
  state = across(k, reducer, state, std::min(team, kWarpSize));
  const int warps = team / kWarpSize;
  if (warps <= 1) return state;
  std::vector<int> slots;
  for (size_t i = 0; i < state.size(); i++) slots.push_back(k.shared(int64_t{warps} * 8));
  k.when(k.lane() == 0, [&] {
    for (size_t i = 0; i < state.size(); i++) k.store(Space::kShared, k.warp() * 8 + slots[i], {state[i]});
  });
  k.run("barrier");
  for (size_t i = 0; i < state.size(); i++)
    state[i] = k.load(Space::kShared, state[i].type(), k.lane() % warps * 8 + slots[i]);
  return across(k, reducer, state, warps);
}

}  // namespace kgen
