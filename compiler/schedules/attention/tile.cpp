// Which queries a tile holds, and how their keys reach shared memory.
#include "compiler/schedules/attention/attention.h"
#include "compiler/tiles/stager.h"

namespace kgen {

using enum AttentionOperand::Index;

constexpr int kUnitsOfAPanel = kPanel / kUnit;
constexpr int kRowsOfACopy = kWarpSize / kUnitsOfAPanel;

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

/// The page is read whatever the length, so that the two loads overlap.
Value QueryTile::page_of(const Value& first, int count) const {
  if (!a_.has(kPages)) return sequence;
  const Value position = min(first + k_.lane() % count, k_.narrow(a_.capacity) - 1);
  return k_.read(a_.operand(kPages), {sequence, position / k_.narrow(a_.page)});
}

QueryTile::Run QueryTile::locate(const Value& first, int count, const Value& limit, const Value& page) const {
  const Value position = first + k_.lane() % count;
  const Value size = k_.narrow(a_.page);
  Value wanted = a_.has(kWindow) ? (position >= begin) & (position < limit) : position < limit;
  if (!a_.has(kPages))
    return {position, select(wanted, (sequence * size + position) * k_.narrow(a_.groups) + group, kNoRow), sequence,
            count};
  wanted = wanted & (page.to(Type::kU64) < k_.narrow(k_.node(a_.operand(kK)).shape[0]));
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

/// Eight lanes take a row's panel at a time. All panels of a row then lie at fixed distances from the first, so that a
/// copy needs no arithmetic of its own.
void QueryTile::copy_panels(NodeId operand, const Run& run, const Destination& to) const {
  Stager stager(k_, true);
  for (int first = 0; first < run.count; first += kRowsOfACopy) {
    const Value key = k_.lane() / kUnitsOfAPanel + first;
    const Value unit = k_.lane() % kUnitsOfAPanel;
    const Value row = k_.shuffle("from", run.row, key);
    const Address from = k_.address(operand, {select(row == kNoRow, 0, row), unit * 8}, 8);
    const Value place = to.tile.at(to.first_row + key, unit);
    for (int panel = 0; panel < to.tile.layout.panels(); panel++)
      stager.copy(place + panel * to.tile.layout.panel_bytes(), from.plus(int64_t{panel} * kPanel), true,
                  row != kNoRow);
  }
}

void QueryTile::fetch(AttentionOperand::Index cache, const Run& run, const Destination& to, bool roomy) const {
  const NodeId operand = a_.operand(cache);
  const bool verbatim = k_.node(operand).type == a_.type && k_.facts().dense_storage(operand);
  const bool asynchronous = copies(k_, a_, operand);
  if (asynchronous && verbatim && to.tile.layout.row_bytes % kPanel == 0 && run.count % kRowsOfACopy == 0) {
    copy_panels(operand, run, to);
    return;
  }
  // An item is what a lane brings at a time. The elements of a block share the loads of their scale and their bytes.
  const int width = is_block(k_.node(operand).type) ? power_of_two_in(a_.size_of(cache), 32) : 8;
  const int each = a_.size_of(cache) / width;
  const int items = run.count * each;
  Stager stager(k_, asynchronous);
  const auto bring = [&](const Value& first) {
    const Value item = first + k_.lane();
    const Value row = k_.shuffle("from", run.row, item / each);
    const Index at{select(row == kNoRow, 0, row), item % each * width};
    const auto place = [&](int unit) { return to.tile.at(to.first_row + item / each, at.column / 8 + unit); };
    const Value active = items % kWarpSize == 0 ? Value(true) : item < items;
    if (asynchronous || verbatim) {
      stager.copy(place(0), k_.address(operand, at, 8), active, row != kNoRow);
      return;
    }
    Values words = pack_elements(k_, k_.facts().lowering().features, a_.type, k_.read(operand, at, width));
    for (Value& word : words) word = select(row == kNoRow, 0, word);
    for (int unit = 0; unit < width / 8; unit++) stager.put(place(unit), part(words, 4 * unit, 4), active);
  };
  const auto rounds = static_cast<int>(ceil_div(items, kWarpSize));
  // The loads of a batch are all on their way before the first is stored.
  const int most_loads = verbatim ? 8 : width > 8 ? 3 : 4;
  int batch = !roomy ? 1 : asynchronous ? rounds : std::min(rounds, most_loads);
  while (rounds % batch != 0) batch--;
  k_.loop(0, rounds * kWarpSize, batch * kWarpSize, [&](const Value& first) {
    for (int i = 0; i < batch; i++) bring(first + i * kWarpSize);
    stager.land();
  });
}

}  // namespace kgen
