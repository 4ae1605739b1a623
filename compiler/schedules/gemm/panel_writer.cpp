#include "compiler/schedules/gemm/panel_writer.h"

#include "compiler/tiles/register_tile.h"
#include "compiler/tiles/shared_tile.h"

namespace kgen {
namespace {

constexpr int kBufferBytes = kWarpRows * kPanel;
constexpr TileLayout kLayout{kWarpRows, kPanel};
/// No load moves past a panel's barriers, so an epilogue that loads for each element finishes this many pieces at once.
constexpr int kLoadingBatch = 32;

}  // namespace

bool PanelWriter::suits(const Case& c, const Products& p) {
  const int size = info(c.kernel()[p.step[0].root].type).bytes;
  return c.dense_storage(p.step[0].root) && (size == 2 || size == 4) &&
         c.vector(p.matrices[0].outputs * Dim(size), kUnit) == kUnit;
}

PanelWriter::PanelWriter(Frame& k, const Products& p, const TokenOrder& order, const Results& results, int warps)
    : k_(k),
      p_(p),
      order_(order),
      results_(results),
      type_(k.node(p.step[0].root).type),
      size_(info(type_).bytes),
      result_{.address = k.facts().dense_storage(p.step[0].root).value().address,
              .pitch = Expr(p.matrices[0].outputs) * size_},
      buffer_count_(warps > 8 ? 1 : 2),
      buffers_(k.shared(int64_t{warps} * buffer_count_ * kBufferBytes, 1024)) {
  if (order.is_sorted()) return;
  const PlainMatrix::Boxes boxes{.length = p.matrices[0].outputs,
                                 .rows = p.run,
                                 .box_rows = kWarpRows,
                                 .stack = p.grouped ? Expr(p.tokens) / p.run : 0};
  map_ = result_.source(k, size_ == 2 ? DType::kU16 : DType::kU32, boxes).map;
}

void PanelWriter::fill(const Value& buffer, std::span<const Values> words) {
  k_.run("barrier.warp");
  for (size_t i = 0; i < words.size(); i++) {
    const Value byte = (quarter(k_) * 2 + i / 2 * 8) * size_;
    const Value row = fragment_row(k_, static_cast<int>(i % 2));
    k_.store(Space::kShared, buffer + kLayout.at(row, byte / kUnit) + byte % kUnit, words[i]);
  }
}

void PanelWriter::send(const Value& buffer, const TokenTile& tokens, const Index& corner) {
  Values operands = {buffer, map_.value(), corner.column, corner.row};
  if (p_.grouped) {
    const Value run = k_.narrow(p_.run);
    operands.back() = corner.row - (tokens.end - run);
    operands.push_back(tokens.first / run);
  }
  k_.run("fence.async");
  k_.run("barrier.warp");
  k_.when(k_.lane() == 0, [&] {
    k_.run("copy.out", operands);
    k_.run("copy.out.commit");
  });
}

/// Sorted tokens go back to their own rows, which no tile copy can do. Eight lanes write each row's 128 bytes.
void PanelWriter::scatter(const Value& buffer, const TokenTile& tokens, const Index& corner, const Values& rows) {
  const Value column = corner.column + k_.lane() % 8 * (kUnit / size_);
  k_.run("barrier.warp");
  for (size_t i = 0; i < rows.size(); i++) {
    const Value row = k_.lane() / 8 + i * 4;
    const Values words = k_.load(Space::kShared, Type::kU32, buffer + kLayout.at(row, k_.lane() % 8), 4);
    const Value offset =
        rows[i].to(Type::kU64) * k_.argument(result_.pitch, Type::kU64) + column.to(Type::kU64) * size_;
    k_.when((corner.row + row < tokens.end) & (column < k_.narrow(p_.matrices[0].outputs)),
            [&] { k_.store(Space::kGlobal, k_.pointer(result_.address).value + offset, words); });
  }
}

void PanelWriter::write(const Value& warp, const TokenTile& tokens, const Index& corner,
                        const std::vector<Piece>& pieces) {
  const int each = kPanel / size_ / 4;
  const int panels = static_cast<int>(pieces.size()) / each;
  const int in_panels = panels * each;
  const int in_use = panels % buffer_count_ == 0 ? buffer_count_ : 1;
  const int batch = results_.elementwise_inputs(0).empty() ? each : std::max(kLoadingBatch * buffer_count_ / 2, each);
  Values rows;
  for (int row = 0; !map_ && row < kWarpRows; row += 4)
    rows.push_back(order_.token_at(k_, min(corner.row + k_.lane() / 8 + row, tokens.end - 1)));
  std::vector<Values> words;
  for (int first = 0; first < in_panels; first += each) {
    for (int i = first; first % batch == 0 && i < std::min(first + batch, in_panels); i++)
      words.push_back(
          pack_elements(k_, k_.facts().lowering().features, type_, results_.finished(k_, 0, tokens, pieces[i]).values));
    const int panel = first / each;
    const Value buffer = (warp * buffer_count_ + panel % in_use) * kBufferBytes + buffers_;
    if (map_) k_.run("copy.out.wait", {in_use - 1});
    fill(buffer, std::span(words).subspan(first, each));
    const Index at{corner.row, corner.column + panel * kPanel / size_};
    map_ ? send(buffer, tokens, at) : scatter(buffer, tokens, at, rows);
  }
  // A panel that the tile does not fill would write over its neighbour.
  if (in_panels < std::ssize(pieces)) results_.put_whole(k_, 0, tokens, {pieces.begin() + in_panels, pieces.end()});
}

void PanelWriter::finish() {
  if (map_) k_.run("copy.out.wait", {0});
}

}  // namespace kgen
