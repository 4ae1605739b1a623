#include "compiler/schedules/gemm/token_order.h"

#include "compiler/kernel/reduction.h"

namespace kgen {

TokenOrder::TokenOrder(const Case& c, const Products& p) : case_(c), p_(p) {
  if (p.experts == kAbsent) return;
  Expr bytes = (Expr(p.tokens) + std::ssize(kHeights)) * 4;
  for (const int height : kHeights) bytes = bytes + tiles(height) * kEntryBytes;
  slot_ = c.lowering().workspace.take(bytes);
  sort();
}

TokenOrder::~TokenOrder() {
  if (slot_) case_.lowering().workspace.release(*slot_);
}

Expr TokenOrder::tiles(int height) const {
  // The last tile of each expert may be short, and the bad ids count as one more expert.
  if (p_.experts != kAbsent) return Expr(p_.tokens) / height + min(Expr(p_.stack_size) + 1, p_.tokens);
  return ceil_div(Expr(p_.run), height) * (p_.grouped ? Expr(p_.tokens) / p_.run : 1);
}

Expr TokenOrder::list_at(int height) const {
  Expr address = slot_.value().address;
  for (const int lower : kHeights)
    if (lower < height) address = address + tiles(lower) * kEntryBytes;
  return address;
}

Value TokenOrder::order_at(Frame& k, const Value& place) const {
  return k.pointer(list_at(kHeights.back() + 1)).value + place.to(Type::kU64) * 4;
}

TokenTile TokenOrder::tile(Frame& k, int height, const Value& number) const {
  if (is_sorted()) {
    ensure(std::ranges::count(kHeights, height) == 1, "no list has tiles of this height");
    const Values entry =
        k.load(Space::kGlobal, Type::kU32, k.pointer(list_at(height)).value + number.to(Type::kU64) * kEntryBytes, 4);
    const Value valid = entry[2] < k.narrow(p_.stack_size);
    return {.first = entry[0],
            .end = entry[1],
            .pick = {.matrix = select(valid, entry[2], 0), .valid = valid},
            // The assembler keeps wgmma asynchronous only under a condition that it knows to be the same in all lanes.
            .live = k.op("vote.any", {entry[0] < entry[1]})};
  }
  const Value run = k.dim(p_.run);
  if (!p_.grouped) return {.first = number.to(run.type()) * height, .end = run};
  const Value each = k.narrow(ceil_div(Expr(p_.run), height));
  const Value start = (number / each * run).to(Type::kU32);
  return {.first = (start + number % each * height).to(Type::kU32),
          .end = (start + run).to(Type::kU32),
          .pick = p_.pick(k, start)};
}

Value TokenOrder::live_tiles(Frame& k, int height) const {
  const int64_t list = std::ranges::find(kHeights, height) - kHeights.begin();
  return k.load(Space::kGlobal, Type::kU32, order_at(k, k.narrow(p_.tokens) + list));
}

Value TokenOrder::token_at(Frame& k, const Value& place) const {
  return is_sorted() ? k.load(Space::kGlobal, Type::kU32, order_at(k, place)) : place;
}

Dim TokenOrder::packed_rows() const { return is_sorted() ? p_.tokens : rows_of(case_.kernel()[p_.input].shape); }

Value TokenOrder::packed_row(Frame& k, const Value& place) const {
  return is_sorted() ? place : p_.input_row(k, place).to(Type::kU32);
}

Value TokenOrder::source_row(Frame& k, const Value& row) const {
  return is_sorted() ? p_.input_row(k, token_at(k, row)) : row;
}

Value TokenOrder::input_row(Frame& k, const TokenTile& tile, const Value& place) const {
  return p_.input_row(k, token_at(k, min(place, tile.end - 1)));
}

void TokenOrder::finish(Frame& k, const TokenTile& tile, const Index& at, const std::vector<Vars>& sums, int first,
                        int count, const Value& factor) const {
  std::vector<Values> results(sums.size());
  for (size_t m = 0; m < sums.size(); m++)
    for (int n = first; n < first + count; n++) results[m].push_back(p_.corrected(sums[m][n], factor, tile.pick));
  k.when((at.row < tile.end) & (at.column < k.dim(p_.matrices[0].outputs)),
         [&] { k.finish(p_.step[0], {token_at(k, at.row), at.column}, results); });
}

/// A thread takes an expert, and turns its count into its first place. The first blocks each list the tiles of a
/// height.
void TokenOrder::list_tiles(Frame& k, const Value& counters) const {
  const Value last = k.narrow(p_.stack_size);
  const Value height = Value::u32(kHeights[0]) << k.block() % kHeights.size();
  Value start = k.pointer(list_at(kHeights[0])).value;
  Value length = Value::u32(0);
  for (size_t i = 0; i < kHeights.size(); i++) {
    start = select(k.block() == i, k.pointer(list_at(kHeights[i])).value, start);
    length = select(k.block() == i, k.narrow(tiles(kHeights[i])), length);
  }
  const auto list = [&](const Value& number, const Value& first, const Value& end, const Value& expert) {
    k.store(Space::kGlobal, start + number.to(Type::kU64) * kEntryBytes, {first, end, expert, Value::u32(0)});
  };
  Var places = k.variable(Value::u32(0));
  Var listed = k.variable(Value::u32(0));
  k.sure_loop(0, last + 1, k.threads(), [&](const Value& first_expert) {
    const Value expert = first_expert + k.thread();
    const Value count = k.guarded(expert <= last, Value::u32(0), 1,
                                  [&] { return k.load(Space::kShared, Type::kU32, counters + expert * 4, 1); })[0];
    const Value own = select(length > 0, ceil_div(count, height), 0);
    // One sum over the block serves both: it has the tiles in its high word, and the tokens in its low one.
    const Prefix prefix = prefix_across_block(k, own.to(Type::kU64) << 32 | count);
    const Value first = places + prefix.before.to(Type::kU32);
    const Value number = listed + (prefix.before >> 32).to(Type::kU32);
    k.when(expert <= last, [&] { k.store(Space::kShared, counters + expert * 4, {first}); });
    k.loop(0, own, 1, [&](const Value& j) { list(number + j, first + j * height, first + count, expert); });
    places += prefix.total.to(Type::kU32);
    listed += (prefix.total >> 32).to(Type::kU32);
  });
  k.when((k.block() < kHeights.size()) & (k.thread() == 0),
         [&] { k.store(Space::kGlobal, order_at(k, k.narrow(p_.tokens) + k.block()), {listed}); });
  const Value none = Value::u32(0);
  k.loop(listed + k.thread(), length, k.threads(), [&](const Value& spare) { list(spare, none, none, none); });
}

/// Every block counts all tokens, and then places those of its own experts, since one SM is slow at scattered stores.
/// The order within an expert differs from run to run. The results do not, since a token's sums do not depend on its
/// place in a tile.
void TokenOrder::sort() const {
  constexpr int kAtOnce = 16;
  constexpr int kBlocks = 32;
  Frame k(case_, "sort_tokens", kMaxBlockThreads);
  k.function().resident_blocks = 1;
  const Value counters = Value::u32(k.shared((case_.bound(p_.stack_size) + 1) * 4));
  const Value last = k.narrow(p_.stack_size);
  const Value tokens = k.narrow(p_.tokens);
  const auto count = [&](const Value& expert) {
    return k.op("atomic.add.shared", {counters + expert * 4, Value::u32(1)});
  };
  // Several ids are loaded before the first is counted, so that their latencies overlap.
  const auto for_each_token = [&](const std::function<void(const Value& token, const Value& expert)>& body) {
    k.loop(k.thread(), tokens, kAtOnce * k.threads(), [&](const Value& first) {
      Values experts;
      for (int i = 0; i < kAtOnce; i++) {
        const Pick pick = p_.pick(k, min(first + i * k.threads(), tokens - 1));
        experts.push_back(select(pick.valid, pick.matrix, last));
      }
      for (int i = 0; i < kAtOnce; i++) body(first + i * k.threads(), experts[i]);
    });
  };
  k.release_next();
  k.loop(k.thread(), last + 1, k.threads(),
         [&](const Value& expert) { k.store(Space::kShared, counters + expert * 4, {Value::u32(0)}); });
  k.await_previous();
  k.run("barrier");
  for_each_token([&](const Value& token, const Value& expert) { k.when(token < tokens, [&] { count(expert); }); });
  k.run("barrier");
  list_tiles(k, counters);
  k.run("barrier");
  for_each_token([&](const Value& token, const Value& expert) {
    k.when((token < tokens) & (expert % kBlocks == k.block()),
           [&] { k.store(Space::kGlobal, order_at(k, count(expert)), {token}); });
  });
  k.launch(min(Expr(p_.stack_size) + std::ssize(kHeights), kBlocks));
}

}  // namespace kgen
