// Values that are computed element by element: each thread writes one vector, or each warp one block.
#include "compiler/block_writer.h"
#include "compiler/schedules/schedules.h"

namespace kgen {
namespace {

constexpr int kThreads = 256;

/// Calls `body` for each item below `items`, which `lanes` consecutive threads share. Returns the grid.
Expr for_each_item(Frame& k, const Expr& items, int64_t bound, int lanes, const std::function<void(Value)>& body) {
  const int per_block = kThreads / lanes;
  const Value total = k.count(items, bound);
  return k.for_each_block(ceil_div(items, per_block), ceil_div(bound, per_block), [&](const Value& block) {
    const Value item = block.to(total.type()) * per_block + k.thread() / lanes;
    k.when(item < total, [&] { body(item); });
  });
}

/// Writes the block of `to` that starts at `to_at`, from the elements of `from`.
void write_block(Frame& k, BlockWriter& writer, NodeId to, const Index& to_at, NodeId from, const Index& from_at) {
  const Address target = k.address(to, to_at, 1);
  if (k.node(from).type == k.node(to).type) {
    writer.copy(target, k.address(from, from_at, 1));
  } else {
    writer.write(target,
                 [&](const Value& i) { return k.read(from, {from_at.row, from_at.column + i}).to(Type::kF32); });
  }
}

void cast_to_blocks(const Case& c, NodeId root) {
  Frame k(c, "quantise", kThreads);
  const Node& cast = k.node(root);
  const Dim count = product(cast.shape);
  const int size = info(cast.type).block;
  BlockWriter writer(k, cast.type);
  k.release_next();
  k.await_previous();
  k.launch(for_each_item(k, Expr(count) / size, c.bound(count), kWarpSize, [&](const Value& item) {
    const Index at = k.index_of(cast.shape, item * size);
    write_block(k, writer, root, at, cast.operands[0], at);
  }));
}

/// Whether a later row names the same slot. The last one wins, so that two runs give the same bits.
Value is_superseded(Frame& k, NodeId slots, const Value& row, const Value& slot) {
  Var found = k.variable(false);
  k.loop(row + 1 + k.lane(), k.dim(product(k.node(slots).shape)), kWarpSize,
         [&](const Value& later) { found = found | (k.read_flat(slots, later).to(Type::kU64) == slot); });
  return k.op("vote.any", {found});
}

void store_rows(const Case& c, NodeId id) {
  Frame k(c, "store", kThreads / 2);
  const Node& store = k.node(id);
  const NodeId cache = store.operands[0];
  const NodeId rows = store.operands[1];
  const NodeId slots = store.operands[2];
  const Shape row(store.shape.begin() + std::ssize(k.node(slots).shape), store.shape.end());
  const Shape& whole = k.node(cache).shape;
  const Dim capacity = product(std::span(whole).first(whole.size() - row.size()));
  const Dim tokens = product(k.node(slots).shape);
  const bool blocks = is_block(store.type);
  const int width = blocks ? info(store.type).block : c.vector(row.back(), natural_vector(c, {id, {}}));
  const int lanes = blocks ? kWarpSize : 1;
  std::optional<BlockWriter> writer;
  if (blocks) writer.emplace(k, store.type);

  k.release_next();
  k.await_previous();
  k.launch(k.for_each_block(tokens, c.bound(tokens), [&](const Value& token) {
    const Value slot = k.read_flat(slots, token).to(Type::kU64);
    k.when((slot < k.dim(capacity)) & !is_superseded(k, slots, token, slot), [&] {
      k.loop(k.thread() / lanes * width, k.dim(product(row)), k.threads() / lanes * width, [&](const Value& position) {
        const Index within = k.index_of(row, position);
        const Index from{token.to(k.dim(rows_of(store.shape)).type()) * k.dim(rows_of(row)) + within.row,
                         within.column};
        const Index to{slot * k.dim(rows_of(row)) + within.row, within.column};
        if (writer) {
          write_block(k, *writer, cache, to, rows, from);
        } else {
          k.write(cache, to, k.read(rows, from, width));
        }
      });
    });
  }));
}

}  // namespace

int natural_vector(const Case& c, const Group& group) {
  int narrowest = info(c.kernel()[group.root].type).bytes;
  for (const Read& read : reads_of(c.kernel(), c.lowering().fusion, group)) {
    const TypeInfo& type = info(c.kernel()[read.node].type);
    narrowest = std::min(narrowest, type.bytes / type.block);
  }
  return 16 / std::max(narrowest, 2);
}

void schedule_elementwise(const Case& c, NodeId root) {
  const Shape& shape = c.kernel()[root].shape;
  if (is_block(c.kernel()[root].type)) {
    cast_to_blocks(c, root);
    return;
  }
  for (const Case& variant : c.by_alignment({columns_of(shape)})) {
    Frame k(variant, "elementwise", kThreads);
    const int width = variant.vector(columns_of(shape), natural_vector(c, {root, {}}));
    k.release_next();
    k.await_previous();
    k.launch(for_each_item(k, Expr(product(shape)) / width, c.bound(product(shape)), 1,
                           [&](const Value& item) { k.finish(root, k.index_of(shape, item * width), width); }));
  }
}

void schedule_store(const Case& c, NodeId store) {
  for (const Case& variant : c.by_alignment({columns_of(c.kernel()[store].shape)})) store_rows(variant, store);
}

void schedule_copy(const Case& c, const Expr& to, const Expr& from, const Expr& count, int size) {
  Frame k(c, "copy", kThreads);
  const DType type = size == 8 ? DType::kU64 : size == 4 ? DType::kU32 : size == 2 ? DType::kU16 : DType::kU8;
  k.release_next();
  k.await_previous();
  k.launch(for_each_item(k, count, count.number().value_or(kUnbounded), 1, [&](const Value& item) {
    const auto at = [&](const Expr& base) {
      return Address{Space::kGlobal,
                     k.argument(base, Type::kU64, ThreadParameter::kPointer) + item.to(Type::kU64) * size, size};
    };
    store_elements(k, {}, type, at(to), load_elements(k, type, at(from), 1));
  }));
}

}  // namespace kgen
