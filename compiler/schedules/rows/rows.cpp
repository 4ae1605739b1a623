#include "compiler/schedules/rows/rows.h"

#include <bit>

#include "compiler/kernel/row.h"
#include "compiler/schedules/elementwise/elementwise.h"

namespace kgen {
namespace {

constexpr int kSmallestBlock = 128;
/// With no more rows than this the card is not full, so latency counts for more than throughput.
constexpr int kFewRows = 64;
constexpr int64_t kManyThreads = 1 << 18;
constexpr int kLongRow = 16384;
constexpr int kParts = 32;

const Node& reduced_by(const Case& c, const Group& group) { return c.kernel().operand(group.anchors[0], 0); }

bool gives_one_for_each_row(const Case& c, const Group& group) {
  return product(c.kernel()[group.root].shape) == rows_of(reduced_by(c, group).shape);
}

RowLayout choose_layout(const Case& c, const Group& group) {
  constexpr int kMostHeld = 32;
  constexpr int kShortColumn = 256;
  const Node& reduced = reduced_by(c, group);
  const int width = c.vector(reduced.shape.back(), natural_vector(c, group));
  const int64_t columns = c.bound(reduced.shape.back());
  if (columns == kUnbounded) return {.width = width, .team = 256, .vectors = 0};
  // A thread gets no more than it can hold, which for a length that allows no vectors is less.
  const int usual = std::min(RowLayout::kMostVectors * width, 16);
  const int values = c.choose("rows.values", c.bound(rows_of(reduced.shape)) <= kFewRows ? 1 : usual);
  // The rows of a transposed value are neighbours in memory, so neighbouring threads take one each.
  const bool across = reduced.is(ops::kTranspose) && columns <= kShortColumn;
  const int64_t wanted =
      across ? 1 : std::clamp<int64_t>(ceil_div(columns, std::max(values, width)), 1, kMaxBlockThreads);
  const bool wide = is_wide(register_type(reduced.type));
  return RowLayout::for_team(width, static_cast<int>(std::bit_ceil<uint64_t>(wanted)), columns,
                             std::max(values, kMostHeld / (wide ? 2 : 1)));
}

void finish_row(Frame& k, const Group& group, const RowLayout& layout, const Value& index, const Value& live) {
  const Shape& shape = reduced_by(k.facts(), group).shape;
  const Shape& result = k.node(group.root).shape;
  Row row(k, layout, index, Value::u32(0), k.dim(shape.back()));
  if (gives_one_for_each_row(k.facts(), group)) {
    row.with_statistics(group.anchors, kAbsent, [&] {
      k.when(live & (k.thread() % layout.team == 0), [&] { k.finish(group.root, k.index_of(result, index), 1); });
    });
    return;
  }
  const int width = k.facts().vector(columns_of(result), layout.width);
  const auto finish_vector = [&](const Index& at) {
    for (int i = 0; i < layout.width; i += width)
      k.finish(group.root, k.reshaped(shape, result, {at.row, at.column + i}), width);
  };
  row.with_statistics(group.anchors, group.root, [&] { k.when(live, [&] { row.for_each(finish_vector); }); });
}

void build_whole_rows(const Case& c, const Group& group) {
  const Dim count = rows_of(reduced_by(c, group).shape);
  const RowLayout layout = choose_layout(c, group);
  // The card starts about one block a nanosecond, so small blocks of short rows could not keep up with the memory.
  const bool has_many_rows = saturating_product(c.bound(count), layout.team) >= kManyThreads;
  const bool holds_little = layout.vectors > 0 && layout.vectors * layout.width <= RowLayout::kMostVectors;
  const int threads = has_many_rows && holds_little ? 2 * kSmallestBlock : kSmallestBlock;
  const int per_block = layout.team <= kWarpSize ? threads / layout.team : 1;
  Frame k(c, "rows", layout.team * per_block);
  // Left to itself, the assembler spills in the loops over a long row in order to fit more blocks.
  if (layout.vectors == 0) k.function().resident_blocks = kMaxBlockThreads / k.threads();
  const Value rows = k.dim(count);
  k.release_next();
  k.await_previous();
  k.launch(
      k.for_each_block(ceil_div(Expr(count), per_block), ceil_div(c.bound(count), per_block), [&](const Value& block) {
        // A team past the last row repeats it, since its shuffles are shared with the rest of the warp.
        const Value wanted = block.to(rows.type()) * per_block + (per_block == 1 ? 0 : k.thread() / layout.team);
        const Value live = per_block == 1 ? Value(true) : wanted < rows;
        finish_row(k, group, layout, select(live, wanted, rows - 1), live);
      }));
}

void build_parts(const Case& c, const Group& group) {
  constexpr int kStateBytes = 16;
  const NodeId anchor = group.anchors[0];
  const Shape& shape = reduced_by(c, group).shape;
  Workspace& workspace = c.lowering().workspace;
  const Workspace::Slot states = workspace.take(c.bound(rows_of(shape)) * kParts * kStateBytes);
  const auto state_at = [&](Frame& k, const Value& part, size_t i) {
    return k.pointer(states.address).value + part * kStateBytes + i * 8;
  };
  {
    const RowLayout layout{.width = c.vector(shape.back(), natural_vector(c, group)), .team = 256, .vectors = 0};
    Frame k(c, "rows_in_parts", layout.team);
    const Value columns = k.dim(shape.back());
    const int granule = layout.team * layout.width;
    const Value share = ceil_div(columns, kParts * granule) * granule;
    const Value begin = k.block() % kParts * share;
    k.release_next();
    k.await_previous();
    const Values state = Row(k, layout, k.block() / kParts, begin, min(begin + share, columns)).reduce(anchor);
    k.when(k.thread() == 0, [&] {
      for (size_t i = 0; i < state.size(); i++) k.store(Space::kGlobal, state_at(k, k.block(), i), {state[i]});
    });
    k.launch(Expr(rows_of(shape)) * kParts);
  }
  Frame k(c, "rows_merge", kParts);
  const Reducer reducer = reducer_of(k, k.node(anchor));
  k.release_next();
  k.await_previous();
  Values state = reducer.identity;
  for (size_t i = 0; i < state.size(); i++)
    state[i] = k.load(Space::kGlobal, state[i].type(), state_at(k, k.block() * kParts + k.thread(), i));
  const Value result = reduce_across(k, reducer, state, kParts).back().to(register_type(k.node(anchor).type));
  k.with_value(anchor, result, [&] {
    k.when(k.thread() == 0, [&] { k.finish(group.root, k.index_of(k.node(group.root).shape, k.block()), 1); });
  });
  k.launch(rows_of(shape));
  workspace.release(states);
}

}  // namespace

Offer whole_rows(const Case& /*c*/, const Step& step) {
  return Offer::take([group = step[0]](const Case& c) {
    for (const Case& variant : c.by_alignment({reduced_by(c, group).shape.back()})) build_whole_rows(variant, group);
  });
}

Offer rows_in_parts(const Case& c, const Step& step) {
  const Group& group = step[0];
  if (group.anchors.size() > 1 || !gives_one_for_each_row(c, group))
    return Offer::decline("it takes one reduction, with one result for each row");
  const Shape& shape = reduced_by(c, group).shape;
  const auto few_and_long = [shape](const Case& calls) {
    return calls.between(rows_of(shape), 1, kFewRows).between(shape.back(), kLongRow, kUnbounded);
  };
  return {.when = few_and_long(c.unguarded()).when(),
          .build =
              [group, columns = shape.back(), calls = few_and_long(c)](const Case&) {
                for (const Case& variant : calls.by_alignment({columns})) build_parts(variant, group);
              },
          .why_not = strf("it is for up to {} rows of at least {} elements", kFewRows, kLongRow)};
}

}  // namespace kgen
