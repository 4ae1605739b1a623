// Ops that carry a state from token to token of packed sequences, and keep it in a slot between calls.
#include "ir/op/defs/defs.h"

namespace kgen {
namespace {

/// A thread keeps its window of inputs in registers, and a warp a row of the delta rule's state.
constexpr int kMostTaps = 16;
constexpr int kLargestHead = 512;

void expect_fixed(const Typing& t, size_t operand, std::string_view what, int lowest, int highest) {
  const Dim& last = t.in(operand).shape.back();
  if (!last.is_fixed() || last.number < lowest || last.number > highest)
    Typing::reject(operand, t.subject(operand),
                   strf("{} must be a number from {} to {}; -D can fix a name", what, lowest, highest));
}

/// Checks the operands `state`, `from`, `to` and `starts`, which follow one another from `state` on.
void check_sequences(Typing& t, size_t state, const Shape& slot) {
  const size_t from = state + 1;
  const size_t to = state + 2;
  const size_t starts = state + 3;
  expect_state(t, state);
  const Shape& states = t.in(state).shape;
  if (states.empty() || Shape(states.begin() + 1, states.end()) != slot)
    Typing::reject(state, t.subject(state), strf("it must have the shape [slots, {}", shape_text(slot).substr(1)));
  if (is_block(t.in(state).type)) Typing::reject(state, t.subject(state), "a state must be a float type, such as f32");
  t.expect_rank(from, 1, 1, "[B]");
  const Dim batch = t.in(from).shape[0];
  for (const size_t i : {from, to, starts}) {
    if (!t.has(i)) continue;
    t.expect_indices(i);
    t.expect_shape(i, {batch});
  }
  if (!t.has(starts) && t.in(0).shape[0] != batch)
    Typing::reject(from, strf("{}, and {}", t.subject(0), t.subject(from)),
                   "each sequence has one token, unless `starts = i32[B]` says where each begins");
  if (t.has(starts) && !t.require_at_most(1, batch))
    Typing::reject(starts, t.subject(starts), "the tokens need at least one sequence");
}

void causal_conv(Typing& t) {
  using enum ConvOperand::Index;
  t.expect_rank(kX, 2, 2, "[tokens, channels]");
  t.expect_rank(kTaps, 2, 2, "[channels, taps]");
  expect_fixed(t, kTaps, "the count of taps", 2, kMostTaps);
  const Dim& channels = t.in(kX).shape[1];
  const Dim& taps = t.in(kTaps).shape[1];
  t.expect_shape(kTaps, {channels, taps});
  check_sequences(t, kState, {taps - 1, channels});
  t.result(t.float_type({kX, kTaps, kState}), t.in(kX).shape);
}

void delta_rule(Typing& t) {
  using enum DeltaOperand::Index;
  t.expect_rank(kQ, 3, 3, "[tokens, G, Dk]");
  t.expect_rank(kV, 3, 3, "[tokens, H, Dv]");
  const Shape& q = t.in(kQ).shape;
  const Shape& v = t.in(kV).shape;
  t.expect_shape(kK, q);
  t.expect_shape(kV, {q[0], v[1], v[2]});
  for (const size_t i : {kQ, kV}) expect_fixed(t, i, "the head size", 1, kLargestHead);
  if (q[1] == Dim(0) || !t.require_multiple(v[1], q[1]))
    Typing::reject(kK, strf("{} key heads do not divide {} value heads", q[1].text(), v[1].text()), "G must divide H");
  for (const size_t i : {kDecay, kBeta}) t.expect_shape(i, {v[0], v[1]});
  t.expect_setting(kNormEps, std::numeric_limits<double>::min());
  check_sequences(t, kState, {v[1], v[2], q[2]});
  t.result(t.float_type({kQ, kK, kV, kDecay, kBeta, kState}), v);
}

}  // namespace

std::vector<OpDef> recurrence_ops() {
  using enum Meaning;
  const OperandDef state{.name = "state"};
  const OperandDef from{.name = "from", .meaning = kSlotBefore};
  const OperandDef to{.name = "to", .meaning = kSlotAfter};
  const OperandDef starts{.name = "starts", .given = Given::kByName, .meaning = kStart};
  return {
      {.name = ops::kCausalConv,
       .access = Access::kRecurrence,
       .operands = {{.name = "x"}, {.name = "taps"}, state, from, to, starts},
       .results = {{.errors = Errors::kSums}},
       .rule = causal_conv},
      {.name = ops::kDeltaRule,
       .access = Access::kRecurrence,
       .operands = {{.name = "q"},
                    {.name = "k", .meaning = kUnitRows},
                    {.name = "v"},
                    {.name = "decay", .meaning = kLogDecay},
                    {.name = "beta", .meaning = kFraction},
                    state,
                    from,
                    to,
                    starts,
                    {.name = "norm_eps", .given = Given::kByName, .meaning = kEpsilon}},
       .attributes = {precision_attribute()},
       .results = {{.errors = Errors::kSums}},
       .rule = delta_rule},
  };
}

}  // namespace kgen
