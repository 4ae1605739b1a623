#include "compiler/kernel/reduction.h"

#include <bit>
#include <cmath>

#include "compiler/kernel/math.h"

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

Value highest(Type type) {
  if (is_float(type)) return Value::of(type, HUGE_VAL);
  return Value::of(type, !is_signed(type) ? -1 : is_wide(type) ? INT64_MAX : INT32_MAX);
}

Reducer plain(const Value& identity, Value (*combine)(const Value&, const Value&)) {
  return {.identity = {identity}, .lift = itself, .combine = [combine](const Values& a, const Values& b) {
            return Values{combine(a[0], b[0])};
          }};
}

/// Its state is a sort key and a column.
Reducer first_largest(Type element, Type result) {
  const Type key = !is_float(element) ? element : is_wide(element) ? Type::kI64 : Type::kI32;
  const Type column = is_wide(result) ? Type::kU64 : Type::kU32;
  return {.identity = {lowest(key), Value::of(column, 0)},
          .lift = [=](const Value& x, const Value& at) { return Values{sort_key(x), at.to(column)}; },
          .combine =
              [](const Values& a, const Values& b) {
                const Value first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
                return Values{select(first, a[0], b[0]), select(first, a[1], b[1])};
              }};
}

}  // namespace

const std::map<std::string_view, ReductionLowering>& reduction_lowerings() {
  static const std::map<std::string_view, ReductionLowering> kAll = {
      {"sum", [](Type type, Type) { return plain(Value::of(type, 0), add); }},
      {"max", [](Type type, Type) { return plain(lowest(type), larger_or_nan); }},
      {"min", [](Type type, Type) { return plain(highest(type), smaller_or_nan); }},
      {"argmax", first_largest},
  };
  return kAll;
}

void sync_team(Builder& k, int threads) {
  if (threads == k.threads()) {
    k.run("barrier");
  } else {
    k.run("barrier.group", {1, threads});
  }
}

Prefix prefix_across_block(Builder& k, const Value& own) {
  const auto within_warp = [&](Value sum) {
    for (int distance = 1; distance < kWarpSize; distance *= 2)
      sum = select(k.lane() >= distance, sum + k.shuffle("up", sum, distance), sum);
    return Prefix{.before = select(k.lane() == 0, 0, k.shuffle("up", sum, 1)),
                  .total = k.shuffle("from", sum, kWarpSize - 1)};
  };
  const Prefix lanes = within_warp(own);
  const int warps = k.threads() / kWarpSize;
  if (warps == 1) return lanes;
  const int totals = k.shared(int64_t{warps} * 8);
  k.when(k.lane() == 0, [&] { k.store(Space::kShared, k.warp() * 8 + totals, {lanes.total}); });
  k.run("barrier");
  const Value total = k.load(Space::kShared, own.type(), min(k.lane(), warps - 1) * 8 + totals);
  k.run("barrier");
  const Prefix all = within_warp(select(k.lane() < warps, total, 0));
  return {.before = k.shuffle("from", all.before, k.warp()) + lanes.before, .total = all.total};
}

Values reduce_across(Builder& k, const Reducer& reducer, Values state, int team) {
  state = across(k, reducer, state, std::min(team, kWarpSize));
  const int warps = team / kWarpSize;
  if (warps <= 1) return state;
  const auto lanes = static_cast<int>(std::bit_ceil<unsigned>(warps));
  std::vector<int> slots;
  for (size_t i = 0; i < state.size(); i++) slots.push_back(k.shared(int64_t{warps} * 8));
  k.when(k.lane() == 0, [&] {
    for (size_t i = 0; i < state.size(); i++) k.store(Space::kShared, k.warp() * 8 + slots[i], {state[i]});
  });
  sync_team(k, team);
  const Value warp = k.lane() % lanes;
  for (size_t i = 0; i < state.size(); i++) {
    state[i] = k.load(Space::kShared, state[i].type(), (lanes == warps ? warp : min(warp, warps - 1)) * 8 + slots[i]);
    if (lanes != warps) state[i] = select(warp < warps, state[i], reducer.identity[i]);
  }
  return across(k, reducer, state, lanes);
}

}  // namespace kgen
