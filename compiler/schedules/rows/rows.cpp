// Ops over the last dimension. A team of threads owns a row, and keeps it in registers if it fits.
#include <bit>
#include <cmath>

#include "compiler/kernel/math.h"
#include "compiler/kernel/row.h"
#include "compiler/schedules/schedules.h"

namespace kgen {
namespace {

constexpr int kSmallestBlock = 128;
/// With no more rows than this the card is not full, so latency counts for more than throughput.
constexpr int kFewRows = 64;
/// Few rows of at least this length are reduced in kParts parts, and a second launch combines those.
constexpr int kLongRow = 16384;
constexpr int kParts = 32;

RowLayout choose_layout(const Case& c, const Group& group, const Shape& shape) {
  constexpr int kMostHeld = 32;
  const int width = c.vector(shape.back(), natural_vector(c, group));
  const int64_t columns = c.bound(shape.back());
  if (columns == kUnbounded) return {width, 256, 0};
  const int values = c.choose("rows.values", c.bound(rows_of(shape)) <= kFewRows ? 1 : 16);
  const auto wanted =
      static_cast<uint64_t>(std::clamp<int64_t>(ceil_div(columns, std::max(values, width)), 1, kMaxBlockThreads));
  const auto team = static_cast<int>(std::bit_ceil(wanted));
  const int64_t vectors = std::max<int64_t>(ceil_div(columns, int64_t{team} * width), 1);
  const bool wide = is_wide(register_type(c.kernel()[group.anchors[0]].type));
  const bool fits = vectors * width <= std::max(values, kMostHeld / (wide ? 2 : 1)) && vectors <= 8;
  return {width, team, fits ? static_cast<int>(vectors) : 0};
}

Type element_type(const Frame& k, const Node& op) {
  return register_type(op.op == Op::kArgmax ? k.node(op.operands[0]).type : op.type);
}

Row row_of(Frame& k, const RowLayout& layout, const Node& op, const Value& row, const Value& begin, const Value& end) {
  const Type type = element_type(k, op);
  return {
      k,    layout,
      type, begin,
      end,  [=, &k, &op](const Value& column) { return k.read(op.operands[0], {row, column}, layout.width, type); }};
}

Reducer reducer_of(const Frame& k, const Node& op) {
  const Type type = element_type(k, op);
  if (op.op == Op::kArgmax) return argmax_reducer(type, op.type == DType::kI64 ? Type::kU64 : Type::kU32);
  return op.op == Op::kSum ? sum_reducer(type) : max_reducer(type);
}

void finish_reduction(Frame& k, const Group& group, const Value& row, const Values& state) {
  const Node& op = k.node(group.anchors[0]);
  k.finish(group, k.index_of(op.shape, row), {{state.back().to(register_type(op.type))}});
}

/// Returns what each element is to be multiplied by.
Value norm_factor(Frame& k, const Node& op, Row& row) {
  const Type type = register_type(op.type);
  Reducer squares = sum_reducer(type);
  squares.lift = [](const Value& x, const Value&) { return Values{x * x}; };
  const Value mean = row.reduce(squares)[0] * reciprocal(k, k.dim(op.shape.back()).to(type));
  return inverse_root(k, mean + k.setting(op.operands[2], type, kDefaultEpsilon));
}

/// A row that is all -inf gives zeros.
Value softmax_factor(Frame& k, Type type, Row& row) {
  Reducer largest = max_reducer(type);
  largest.combine = [](const Values& a, const Values& b) { return Values{max(a[0], b[0])}; };
  const Value top = row.reduce(largest)[0];
  const Value shift = select(top == -HUGE_VAL, 0, top);
  row.transform([&k, shift](const Value& x) { return exponential(k, x - shift); });
  const Value total = row.reduce(sum_reducer(type))[0];
  return select(total == 0, 0, 1 / total);
}

void whole_rows(const Case& c, const Group& group) {
  const Node& op = c.kernel()[group.anchors[0]];
  const Shape& shape = c.kernel()[op.operands[0]].shape;
  const RowLayout layout = choose_layout(c, group, shape);
  const int per_block = layout.team <= kWarpSize ? kSmallestBlock / layout.team : 1;
  Frame k(c, std::string(info(op.op).name), layout.team * per_block);
  const Value rows = k.dim(rows_of(shape));
  k.release_next();
  k.await_previous();
  k.launch(k.for_each_block(
      ceil_div(Expr(rows_of(shape)), per_block), ceil_div(c.bound(rows_of(shape)), per_block), [&](const Value& block) {
        // A team past the last row repeats it, since its shuffles are shared with the rest of the warp.
        const Value wanted = block.to(rows.type()) * per_block + (per_block == 1 ? 0 : k.thread() / layout.team);
        const Value live = per_block == 1 ? Value(true) : wanted < rows;
        const Value index = select(live, wanted, rows - 1);
        Row row = row_of(k, layout, op, index, Value::u32(0), k.dim(shape.back()));
        if (op.op != Op::kRmsnorm && op.op != Op::kSoftmax) {
          const Values state = row.reduce(reducer_of(k, op));
          k.when(live & (k.thread() % layout.team == 0), [&] { finish_reduction(k, group, index, state); });
          return;
        }
        const Type type = register_type(op.type);
        const Value factor = op.op == Op::kRmsnorm ? norm_factor(k, op, row) : softmax_factor(k, type, row);
        k.when(live, [&] {
          row.for_each([&](const Value& column, Values elements) {
            for (Value& x : elements) x = x * factor;
            if (op.op == Op::kRmsnorm && op.operands[1] != kAbsent) {
              const Values gamma = k.read(op.operands[1], {Value::u32(0), column}, layout.width, type);
              for (int i = 0; i < layout.width; i++) elements[i] = elements[i] * gamma[i];
            }
            k.finish(group, {index, column}, {elements});
          });
        });
      }));
}

void rows_in_parts(const Case& c, const Group& group) {
  constexpr int kStateBytes = 16;
  const Node& op = c.kernel()[group.anchors[0]];
  const Shape& shape = c.kernel()[op.operands[0]].shape;
  Workspace& workspace = c.lowering().workspace;
  const Workspace::Slot states = workspace.take(c.bound(rows_of(shape)) * kParts * kStateBytes);
  const auto state_at = [&](Frame& k, const Value& part, size_t i) {
    return k.argument(states.address, Type::kU64, ThreadParameter::kPointer) + part * kStateBytes + i * 8;
  };
  {
    const RowLayout layout{c.vector(shape.back(), natural_vector(c, group)), 256, 0};
    Frame k(c, strf("{}_parts", info(op.op).name), layout.team);
    const Value columns = k.dim(shape.back());
    const int granule = layout.team * layout.width;
    const Value share = ceil_div(columns, kParts * granule) * granule;
    const Value begin = k.block() % kParts * share;
    k.release_next();
    k.await_previous();
    Row row = row_of(k, layout, op, k.block() / kParts, begin, min(begin + share, columns));
    const Values state = row.reduce(reducer_of(k, op));
    k.when(k.thread() == 0, [&] {
      for (size_t i = 0; i < state.size(); i++) k.store(Space::kGlobal, state_at(k, k.block(), i), {state[i]});
    });
    k.launch(Expr(rows_of(shape)) * kParts);
  }
  Frame k(c, strf("{}_merge", info(op.op).name), kParts);
  const Reducer reducer = reducer_of(k, op);
  k.release_next();
  k.await_previous();
  Values state = reducer.identity;
  for (size_t i = 0; i < state.size(); i++)
    state[i] = k.load(Space::kGlobal, state[i].type(), state_at(k, k.block() * kParts + k.thread(), i));
  state = reduce_across(k, reducer, state, kParts);
  k.when(k.thread() == 0, [&] { finish_reduction(k, group, k.block(), state); });
  k.launch(rows_of(shape));
  workspace.release(states);
}

}  // namespace

void schedule_rows(const Case& c, const Group& group) {
  const Node& op = c.kernel()[group.anchors[0]];
  const Shape& shape = c.kernel()[op.operands[0]].shape;
  const bool divisible = op.op != Op::kRmsnorm && op.op != Op::kSoftmax && c.choose("portable", 0) == 0;
  for (const Case& variant : c.by_alignment({shape.back()})) {
    const Case few_and_long = variant.where(divisible ? 1 : 0)
                                  .between(rows_of(shape), 1, kFewRows)
                                  .between(shape.back(), kLongRow, kUnbounded);
    const Case others = variant.where(negation(few_and_long.when()));
    if (few_and_long.possible()) rows_in_parts(few_and_long, group);
    if (others.possible()) whole_rows(others, group);
  }
}

}  // namespace kgen
