// Values that are computed element by element: each thread writes one vector, or each warp one block.
#include "compiler/schedules/elementwise/elementwise.h"

#include "compiler/quant/block_writer.h"
#include "compiler/schedules/schedules.h"

namespace kgen {
namespace {

constexpr int kThreads = 256;

/// Calls `body` for each item below `items`, which `lanes` consecutive threads share.
Part for_each_item(Frame& k, const Expr& items, int64_t bound, int lanes, const std::function<void(Value)>& body) {
  const int per_block = k.threads() / lanes;
  const Value total = k.count(items, bound);
  return {ceil_div(items, per_block), ceil_div(bound, per_block), [=, &k](const Value& block) {
            const Value item = block.to(total.type()) * per_block + k.thread() / lanes;
            k.await_previous();
            k.when(item < total, [&] { body(item); });
          }};
}

void run_own_part(Frame& k, std::span<const Part> parts, const Value& block, int64_t bound) {
  if (parts.size() == 1) {
    parts[0].body(block);
    return;
  }
  const Value first_blocks = k.count(parts[0].blocks, bound);
  k.when(
      block < first_blocks, [&] { parts[0].body(block); },
      [&] { run_own_part(k, parts.subspan(1), block - first_blocks, bound); });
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

Part write_blocks(Frame& k, NodeId to, NodeId from) {
  const Node& target = k.node(to);
  const Dim count = product(target.shape);
  const int size = info(target.type).block;
  return for_each_item(k, Expr(count) / size, k.facts().bound(count), kWarpSize, [=, &k, &target](const Value& item) {
    BlockWriter writer(k, target.type);
    const Index at = k.index_of(target.shape, item * size);
    write_block(k, writer, to, at, from, at);
  });
}

Part compute_elements(Frame& k, NodeId root) {
  const Case& c = k.facts();
  const Node& node = k.node(root);
  const Dim count = product(node.shape);
  const int width = c.vector(columns_of(node.shape), natural_vector(c, {.root = root}));
  return for_each_item(k, Expr(count) / width, c.bound(count), 1, [=, &k, &node](const Value& item) {
    const Index at = k.index_of(node.shape, item * width);
    if (node.is(ops::kAssign)) {
      k.write(node.operands[0], at, k.read_broadcast(node.shape, node.operands[1], at, width));
    } else {
      k.finish(root, at, width);
    }
  });
}

Shape row_of(const Frame& k, const Node& store) {
  return {store.shape.begin() + std::ssize(k.node(store.operands[2]).shape), store.shape.end()};
}

/// Whether a later row names the same slot. The last one wins, so that two runs give the same bits.
Value is_superseded(Frame& k, NodeId slots, const Value& row, const Value& slot) {
  constexpr int kUnroll = 4;
  const Dim count = product(k.node(slots).shape);
  Var found = k.variable(false);
  k.unrolled_loop(row + 1 + k.lane(), k.dim(count), kWarpSize,
                  k.facts().bound(count) > kUnroll * kWarpSize ? kUnroll : 1,
                  [&](const Value& later) { found = found | (k.read_flat(slots, later).to(Type::kU64) == slot); });
  return k.op("vote.any", {found});
}

void store_row(Frame& k, NodeId id, const Value& token) {
  const Node& store = k.node(id);
  const Shape row = row_of(k, store);
  if (!k.is_constant(store.operands[2])) k.await_previous();
  const CacheRow target(k, store, token);
  if (k.is_constant(store.operands[2])) k.await_previous();
  k.when(target.is_written(), [&] {
    if (is_block(store.type)) {
      target.write_blocks(Value::u32(0), k.dim(product(row)), k.threads());
      return;
    }
    const int width = k.facts().vector(row.back(), natural_vector(k.facts(), {id, {}}));
    k.loop(k.thread() * width, k.dim(product(row)), k.threads() * width,
           [&](const Value& position) { target.write(position, width); });
  });
}

}  // namespace

CacheRow::CacheRow(Frame& k, const Node& store, const Value& token)
    : k_(k),
      store_(store),
      token_(token),
      slot_(k.read_flat(store.operands[2], token).to(Type::kU64)),
      is_written_(is_in_cache(k, store, slot_) & !is_superseded(k, store.operands[2], token, slot_)) {}

Index CacheRow::source_of(const Value& position) const {
  const Shape row = row_of(k_, store_);
  const Index within = k_.index_of(row, position);
  return {token_.to(k_.dim(rows_of(store_.shape)).type()) * k_.dim(rows_of(row)) + within.row, within.column};
}

void CacheRow::write(const Value& position, int count) const {
  k_.write(store_.operands[0], cache_index(k_, store_, slot_, position),
           k_.read(store_.operands[1], source_of(position), count));
}

void CacheRow::write_blocks(const Value& begin, const Value& end, int team) const {
  const int size = info(store_.type).block;
  BlockWriter writer(k_, store_.type);
  k_.loop(begin + k_.thread() % team / kWarpSize * size, end, team / kWarpSize * size, [&](const Value& position) {
    write_block(k_, writer, store_.operands[0], cache_index(k_, store_, slot_, position), store_.operands[1],
                source_of(position));
  });
}

Part elementwise_part(Frame& k, NodeId root) {
  const Node& node = k.node(root);
  if (!node.is(ops::kStore)) {
    if (!is_block(node.type)) return compute_elements(k, root);
    return node.is(ops::kAssign) ? write_blocks(k, node.operands[0], node.operands[1])
                                 : write_blocks(k, root, node.operands[0]);
  }
  const Dim tokens = product(k.node(node.operands[2]).shape);
  return {tokens, k.facts().bound(tokens), [root, &k](const Value& token) { store_row(k, root, token); }};
}

void launch_parts(Frame& k, const std::vector<Part>& parts) {
  Expr blocks = 0;
  int64_t bound = 0;
  for (const Part& part : parts) {
    blocks = blocks + part.blocks;
    bound += std::min(part.bound, kMaxElements);
  }
  k.release_next();
  // A grid that may be too large becomes a loop, and no path may lead past that without a wait.
  if (bound > kMaxGridX) k.await_previous();
  k.launch(k.for_each_block(blocks, bound, [&](const Value& block) { run_own_part(k, parts, block, bound); }));
}

int natural_vector(const Case& c, const Group& group) {
  int narrowest = info(c.kernel()[group.root].type).bytes;
  for (const Read& read : reads_of(c.kernel(), c.lowering().fusion, group)) {
    const TypeInfo& type = info(c.kernel()[read.node].type);
    narrowest = std::min(narrowest, type.bytes / type.block);
  }
  return 16 / std::max(narrowest, 2);
}

Index cache_index(Frame& k, const Node& store, const Value& slot, const Value& position) {
  const Shape row = row_of(k, store);
  const Index within = k.index_of(row, position);
  return {slot * k.dim(rows_of(row)) + within.row, within.column};
}

Value is_in_cache(Frame& k, const Node& store, const Value& slot) {
  const Shape& whole = k.node(store.operands[0]).shape;
  return slot < k.dim(product(std::span(whole).first(whole.size() - row_of(k, store).size())));
}

Offer elementwise(const Case& /*c*/, const Step& step) {
  return Offer::take([step](const Case& c) {
    std::vector<Dim> columns;
    bool stores = false;
    for (const Group& group : step) {
      columns.push_back(columns_of(c.kernel()[group.root].shape));
      stores |= c.kernel()[group.root].is(ops::kStore);
    }
    for (const Case& variant : c.by_alignment(columns)) {
      Frame k(variant, stores ? "store" : "elementwise", stores ? kThreads / 2 : kThreads);
      k.prefetch_constants(stores ? step : Step());
      std::vector<Part> parts;
      for (const Group& group : step) parts.push_back(elementwise_part(k, group.root));
      launch_parts(k, parts);
    }
  });
}

void build_copy(const Case& c, const InputCopy& copy) {
  const int size = copy.size;
  const Expr bytes = copy.count * size;
  c.lowering().output.current = {.schedule = "copy", .bytes = bytes * 2, .workspace_bytes = bytes};
  Frame k(c.where(copy.when), "copy", kThreads);
  const DType type = size == 8 ? DType::kU64 : size == 4 ? DType::kU32 : size == 2 ? DType::kU16 : DType::kU8;
  const auto copy_one = [&](const Value& item) {
    const auto at = [&](const Expr& base) { return k.pointer(base).plus(item.to(Type::kU64) * size, size); };
    store_elements(k, {}, type, at(copy.to), load_elements(k, type, at(copy.from), 1));
  };
  launch_parts(k, {for_each_item(k, copy.count, copy.count.number().value_or(kUnbounded), 1, copy_one)});
}

}  // namespace kgen
