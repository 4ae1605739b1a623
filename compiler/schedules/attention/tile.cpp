// Which queries a tile holds, and how their keys reach shared memory.
#include "compiler/schedules/attention/attention.h"
#include "compiler/tiles/stager.h"

namespace kgen {

using enum AttentionOperand::Index;

QueryTile::QueryTile(Frame& k, const AttentionShape& a, int rows, const Value& item) : k_(k), a_(a) {
  Sequences sequences(k, a.op);
  const Value share = k.narrow(a.share());
  const Value slot = item / k.narrow(a.groups);
  group = item % k.narrow(a.groups);
  Value wide_sequence;
  if (a.has(kStarts)) {
    // Span n owns the slots from that of its first row, plus n. That leaves each enough, wherever it starts.
    const Value own = k.narrow(a.items(rows) / a.groups) - 1 - slot;
    const auto first_slot = [&](const Value& number, const Value& first) {
      return first.to(Type::kU32) * share / rows + number.to(Type::kU32);
    };
    const Sequences::Span span =
        sequences.last_span([&](const Value& number, const Value& first) { return first_slot(number, first) <= own; });
    wide_sequence = span.sequence;
    first_query_ = span.first.to(Type::kU32);
    query_count_ = (span.end - span.first).to(Type::kU32);
    first_row_ = (own - first_slot(span.number, span.first)) * rows;
  } else {
    const Value tiles = k.narrow(ceil_div(Expr(a.op.shape[1]) * a.share(), rows));
    wide_sequence = (slot / tiles).to(Type::kU64);
    query_count_ = k.narrow(a.op.shape[1]);
    first_query_ = slot / tiles * query_count_;
    first_row_ = (tiles - 1 - slot % tiles) * rows;
  }
  sequence = min(wide_sequence, k.narrow(a.batch) - 1).to(Type::kU32);
  length = sequences.length_of(wide_sequence).to(Type::kU32);
  live_rows = min(max(query_count_ * share, first_row_) - first_row_, rows);
  if (a.has(kWindow)) window_ = sequences.window(kMostAttentionRows).to(Type::kI32);
  begin = visible(Value::u32(0)).first;
  end = select(live_rows == 0, 0, visible(Value::u32(rows - 1)).second);
}

Value QueryTile::tensor_row(const Value& row) const {
  const Value share = k_.narrow(a_.share());
  const Value live = first_row_ + min(row, live_rows - 1);
  return (first_query_ + live / share) * k_.narrow(a_.heads) + group * share + live % share;
}

std::pair<Value, Value> QueryTile::visible(const Value& row) const {
  const Value query = (first_row_ + min(row, live_rows - 1)) / k_.narrow(a_.share());
  const Value own_end = (length - query_count_ + query + 1).to(Type::kI32);
  const auto [first, past] = visible_keys(a_.op, own_end, length.to(Type::kI32), window_);
  return {first.to(Type::kU32), past.to(Type::kU32)};
}

QueryTile::Run QueryTile::locate(const Value& first, int count, const Value& limit) const {
  const Value position = first + k_.lane() % count;
  const Value size = k_.narrow(a_.page);
  Value wanted = a_.has(kWindow) ? (position >= begin) & (position < limit) : position < limit;
  if (!a_.has(kPages))
    return {position, select(wanted, (sequence * size + position) * k_.narrow(a_.groups) + group, kNoRow), sequence,
            count};
  // The page is read whatever the length, so that the two loads overlap.
  const Value page =
      k_.read(a_.operand(kPages), {sequence, min(position, k_.narrow(a_.capacity) - 1) / size}).to(Type::kU64);
  wanted = wanted & (page < k_.narrow(k_.node(a_.operand(kK)).shape[0]));
  return {position % size,
          select(wanted, (page.to(Type::kU32) * size + position % size) * k_.narrow(a_.groups) + group, kNoRow),
          page.to(Type::kU32), count};
}

bool QueryTile::copies(Frame& k, const AttentionShape& a, NodeId operand) {
  const Case& c = k.facts();
  const NodeId base = c.lowering().fusion.stored[operand] ? operand : c.kernel().viewed(operand);
  return c.has(Feature::kAsyncCopy) && c.lowering().fusion.stored[base] && k.node(base).type == a.type &&
         k.node(operand).type == a.type && k.address(operand, {k.thread(), k.thread() * 8}, 8).alignment == kUnit;
}

void QueryTile::fetch(AttentionOperand::Index cache, const Run& run, const Destination& to, bool unrolled) const {
  const NodeId operand = a_.operand(cache);
  const int units = to.columns / 8;
  const int count = run.count;
  const bool verbatim = k_.node(operand).type == a_.type && k_.facts().dense_storage(operand);
  const bool asynchronous = copies(k_, a_, operand);
  Stager stager(k_, asynchronous);
  const auto bring = [&](const Value& first) {
    const Value item = first + k_.lane();
    const Value row = k_.shuffle("from", run.row, item / units);
    const Index at{select(row == kNoRow, 0, row), item % units * 8 + to.first_column};
    const Value place = to.tile.at(to.first_row + item / units, item % units);
    const Value active = count * units % kWarpSize == 0 ? Value(true) : item < count * units;
    if (asynchronous || verbatim) {
      stager.copy(place, k_.address(operand, at, 8), active, row != kNoRow);
      return;
    }
    Values words = pack_elements(k_, k_.facts().lowering().features, a_.type, k_.read(operand, at, 8));
    for (Value& word : words) word = select(row == kNoRow, 0, word);
    stager.put(place, words, active);
  };
  const auto rounds = static_cast<int>(ceil_div(count * units, kWarpSize));
  // The loads of a batch are all on their way before the first is stored.
  const int batch = !unrolled ? 1 : asynchronous ? rounds : power_of_two_in(rounds, verbatim ? 8 : 4);
  k_.loop(0, rounds * kWarpSize, batch * kWarpSize, [&](const Value& first) {
    for (int i = 0; i < batch; i++) bring(first + i * kWarpSize);
    stager.land();
  });
}

}  // namespace kgen
