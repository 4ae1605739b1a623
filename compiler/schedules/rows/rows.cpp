#include "compiler/schedules/rows/rows.h"

#include <bit>

#include "compiler/kernel/row.h"
#include "compiler/schedules/elementwise/elementwise.h"

namespace kgen {
namespace {

constexpr int kSmallestBlock = 128;
/// With no more rows than this the card is not full, so latency counts for more than throughput.
constexpr int kFewRows = 64;
constexpr int kRowsOfAWave = 1024;
constexpr int64_t kManyThreads = 1 << 18;
constexpr int kLongRow = 16384;
constexpr int kParts = 32;
constexpr int kMostHeld = 32;

const Node& reduced_by(const Case& c, const Group& group) { return c.kernel().operand(group.anchors[0], 0); }

bool gives_one_for_each_row(const Case& c, const Group& group) {
  return product(c.kernel()[group.root].shape) == rows_of(reduced_by(c, group).shape);
}

RowLayout choose_layout(const Case& c, const Group& group) {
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

/// Where groups share a launch, a team lies within a warp or is the whole block. A store needs whole warps.
RowLayout layout_in(const Case& c, const Step& step, const Group& group) {
  const Node& root = c.kernel()[group.root];
  const RowLayout alone = choose_layout(c, group);
  if (step.size() == 1 && !root.is(ops::kStore)) return alone;
  const int64_t columns = c.bound(reduced_by(c, group).shape.back());
  // A warp writes one block of a cache at a time.
  const int64_t wanted = is_block(root.type) ? columns : ceil_div(columns, std::max(alone.width, 8));
  const int least = root.is(ops::kStore) ? kWarpSize : static_cast<int>(std::bit_ceil<uint64_t>(wanted));
  const int team = wanted > kWarpSize ? kSmallestBlock : least;
  return RowLayout::for_team(alone.width, team, columns, kMostHeld);
}

/// The work of one team, on the row `index`.
class RowTeam {
 public:
  RowTeam(Frame& k, const Group& group, const RowLayout& layout, const Value& index)
      : k_(k),
        group_(group),
        root_(k.node(group.root)),
        reduced_(reduced_by(k.facts(), group).shape),
        layout_(layout),
        index_(index),
        row_(k, layout, index, Value::u32(0), k.dim(reduced_.back())) {}

  void run(const Value& live) {
    if (!gives_one_for_each_row(k_.facts(), group_)) {
      root_.is(ops::kStore) ? store(live) : write(live);
      return;
    }
    k_.await_previous();
    row_.with_statistics(group_.anchors, kAbsent, [&] {
      k_.when(live & (k_.thread() % layout_.team == 0),
              [&] { k_.finish(group_.root, k_.index_of(root_.shape, index_), 1); });
    });
  }

 private:
  /// The elements of the result that come from one row. A slice or a concat makes them differ from the row's own.
  Dim result_columns() const {
    if (product(root_.shape) == product(reduced_)) return reduced_.back();
    return divide(product(root_.shape), rows_of(reduced_)).value();
  }

  /// Waits for the last launch and takes the statistics. Then `finish` gets each run of the result's elements.
  void for_each_result(const Value& live, const std::function<void(const Value& column, int count)>& finish) {
    const Case& c = k_.facts();
    const Dim columns = result_columns();
    const int width = c.vector(columns, layout_.width);
    const int count = c.vector(columns_of(root_.shape), width);
    const auto finish_vector = [&](const Index& at) {
      for (int i = 0; i < width; i += count) finish(at.column + i, count);
    };
    const bool same_columns = columns == reduced_.back();
    // With many rows the memory sets the pace, and early loads would only take registers.
    const Dim rows = rows_of(reduced_);
    same_columns && (!rows.is_fixed() || rows.number <= kRowsOfAWave) ? row_.await_previous() : k_.await_previous();
    row_.with_statistics(group_.anchors, group_.root, [&] {
      if (same_columns) {
        row_.for_each(finish_vector, live);
        return;
      }
      const RowLayout layout{.width = width, .team = layout_.team, .vectors = 0};
      Row(k_, layout, index_, Value::u32(0), k_.dim(columns)).for_each(finish_vector, live);
    });
  }

  void write(const Value& live) {
    const Shape by_row = {rows_of(reduced_), result_columns()};
    for_each_result(live, [&](const Value& column, int count) {
      k_.finish(group_.root, k_.reshaped(by_row, root_.shape, {index_, column}), count);
    });
  }

  void store(const Value& live) {
    const NodeId slots = root_.operands[2];
    const Value rows_each = k_.dim(divide(rows_of(reduced_), product(k_.node(slots).shape)).value());
    if (!k_.is_constant(slots)) k_.await_previous();
    const CacheRow target(k_, root_, index_ / rows_each);
    const Value columns = k_.dim(result_columns());
    const Value first = k_.widened(index_ % rows_each, k_.facts().bound(product(root_.shape))) * columns;
    if (!is_block(root_.type)) {
      for_each_result(live & target.is_written(),
                      [&](const Value& column, int count) { target.write(first + column, count); });
      return;
    }
    k_.await_previous();
    row_.with_statistics(group_.anchors, kAbsent, [&] {
      k_.when(live & target.is_written(), [&] { target.write_blocks(first, first + columns, layout_.team); });
    });
  }

  Frame& k_;
  const Group& group_;
  const Node& root_;
  const Shape& reduced_;
  RowLayout layout_;
  Value index_;
  Row row_;
};

Part rows_part(Frame& k, const Group& group, const RowLayout& layout) {
  const Dim count = rows_of(reduced_by(k.facts(), group).shape);
  const int per_block = k.threads() / layout.team;
  // Left to itself, the assembler spills in the loops over a long row in order to fit more blocks.
  if (layout.vectors == 0) k.function().resident_blocks = kMaxBlockThreads / k.threads();
  const auto body = [=, &k, &group](const Value& block) {
    // A team past the last row repeats it, since its shuffles are shared with the rest of the warp.
    const Value rows = k.dim(count);
    const Value wanted = block.to(rows.type()) * per_block + (per_block == 1 ? 0 : k.thread() / layout.team);
    const Value live = per_block == 1 ? Value(true) : wanted < rows;
    RowTeam(k, group, layout, select(live, wanted, rows - 1)).run(live);
  };
  return {
      .blocks = ceil_div(Expr(count), per_block), .bound = ceil_div(k.facts().bound(count), per_block), .body = body};
}

int block_threads(const Case& c, const Step& step) {
  if (step.size() > 1) return kSmallestBlock;
  const RowLayout layout = layout_in(c, step, step[0]);
  if (layout.team > kWarpSize) return layout.team;
  // The card starts about one block a nanosecond, so small blocks of short rows could not keep up with the memory.
  const int64_t rows = c.bound(rows_of(reduced_by(c, step[0]).shape));
  const bool has_many_rows = saturating_product(rows, layout.team) >= kManyThreads;
  const bool holds_little = layout.vectors > 0 && layout.vectors * layout.width <= RowLayout::kMostVectors;
  return has_many_rows && holds_little ? 2 * kSmallestBlock : kSmallestBlock;
}

void build_whole_rows(const Case& c, const Step& step) {
  Frame k(c, "rows", block_threads(c, step));
  k.prefetch_constants(step.size() > 1 ? step : Step());
  std::vector<Part> parts;
  for (const Group& group : step)
    parts.push_back(group.anchors.empty() ? elementwise_part(k, group.root)
                                          : rows_part(k, group, layout_in(c, step, group)));
  launch_parts(k, parts);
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
  return Offer::take([step](const Case& c) {
    std::vector<Dim> columns;
    for (const Group& group : step)
      columns.push_back(columns_of(group.anchors.empty() ? c.kernel()[group.root].shape : reduced_by(c, group).shape));
    for (const Case& variant : c.by_alignment(columns)) build_whole_rows(variant, step);
  });
}

Offer rows_in_parts(const Case& c, const Step& step) {
  const Group& group = step[0];
  if (step.size() > 1 || group.anchors.size() > 1 || !gives_one_for_each_row(c, group))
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
