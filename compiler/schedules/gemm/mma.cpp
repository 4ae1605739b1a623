// The GEMM by mma and ldmatrix. Eight warps, two down and four across, share stages of 64 bytes along K. Dense operands
// arrive by cp.async where the target has it; otherwise, and for block weights, they pass through registers, which are
// loaded before a step's products and stored after them.
#include <bit>

#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemm/results.h"
#include "compiler/tiles/stager.h"
#include "compiler/tiles/tile_order.h"
#include "compiler/tiles/warp_products.h"

namespace kgen {
namespace {

constexpr int kThreads = 256;
constexpr int kStepBytes = 64;

TileLayout gapless(int rows, int row_bytes) {
  return {.rows = rows, .row_bytes = row_bytes, .pitch = std::min(row_bytes, kPanel)};
}

int columns_for(const Products& p) { return 128 / static_cast<int>(std::bit_ceil(p.matrices.size())); }

int stage_bytes(const Products& p, int rows) {
  return (rows + columns_for(p) * static_cast<int>(p.matrices.size())) * kStepBytes;
}

int stages_for(const Case& c, const Products& p, int rows) {
  if (!c.has(Feature::kAsyncCopy)) return 2;
  // Two blocks should fit an SM.
  const int half = std::max(c.half_memory_kib() << 10, kPortableSharedBytes);
  return std::min(c.choose("gemm.stages", std::min(half / stage_bytes(p, rows), 4)),
                  c.shared_limit() / stage_bytes(p, rows));
}

class MmaGemm {
 public:
  MmaGemm(const Case& c, const Products& p, const Operands& operands, int rows)
      : k_(c, "gemm_mma", kThreads),
        p_(p),
        operands_(operands),
        results_(c, p, operands.order(), operands.factors()),
        stager_(k_, c.has(Feature::kAsyncCopy)),
        type_(operands.type()),
        size_(info(type_).bytes),
        rows_(rows),
        columns_(columns_for(p)),
        depth_(kStepBytes / size_),
        stage_bytes_(stage_bytes(p, rows)),
        stages_(stages_for(c, p, rows)),
        base_(k_.shared(int64_t{stages_} * stage_bytes_)) {}

  void build() {
    const TileOrder order{.down = operands_.order().tiles(rows_),
                          .across = ceil_div(Expr(outputs()), columns_),
                          .band = k_.facts().choose("gemm.band", 8)};
    const Expr steps = ceil_div(Expr(p_.depth), depth_);
    if (rows_ < 128)
      results_.allow_splits({.tiles = order.count(),
                             .tile_size = rows_ * 128,
                             .most = steps / 8,
                             .blocks = Expr::named(kSmCountName) * 2});

    k_.await_previous();
    const Value splits = k_.narrow(results_.splits());
    const Index place = order.place(k_, k_.block() / splits);
    tokens_ = operands_.order().tile(k_, rows_, place.row);
    corner_ = {tokens_.first, place.column * columns_};
    k_.when(tokens_.live, [&] {
      const auto [first, end] = results_.steps_of(k_, k_.block() % splits, steps);
      const auto pieces = pieces_of(sum(first, end));
      k_.mark_epilogue();
      results_.put(k_, 0, tokens_, k_.block() % splits, pieces);
    });
    k_.launch(order.count() * results_.splits());
    results_.reduce();
  }

 private:
  const Dim& outputs() const { return p_.matrices[0].outputs; }
  bool transposed(size_t m) const { return !p_.linear && operands_.weights(p_.matrices[m]).transposed; }
  TileLayout layout(size_t m) const {
    return transposed(m) ? gapless(depth_, columns_ * size_) : gapless(columns_, kStepBytes);
  }
  int offset(size_t m) const { return (rows_ + columns_ * static_cast<int>(m)) * kStepBytes; }
  Value warp_row() { return k_.warp() / 4 * (rows_ / 2); }
  Value warp_column() { return k_.warp() % 4 * (columns_ / 4); }

  /// The tile whose first element is at `from`, with zeros from the row and the column of `end` on.
  void fetch(const PlainMatrix& matrix, const Index& from, const Index& end, const TileLayout& tile, const Value& to,
             const Value& wanted) {
    const int units = tile.row_bytes / kUnit;
    for (int first = 0; first < tile.rows * units; first += kThreads) {
      const Value item = k_.thread() + first;
      const Value own = first + kThreads <= tile.rows * units ? Value(true) : item < tile.rows * units;
      const Value row = from.row + item / units;
      const Value column = from.column + item % units * (kUnit / size_);
      const Value inside = wanted & own & (row < end.row) & (column < end.column);
      const Value offset = row.to(Type::kU64) * k_.argument(matrix.pitch, Type::kU64) + column.to(Type::kU64) * size_;
      stager_.copy(to + tile.at(item / units, item % units),
                   k_.pointer(matrix.address, matrix.constant).plus(select(inside, offset, 0), kUnit), own, inside);
    }
  }

  void decode(size_t m, const Value& depth, const Value& to, const Value& wanted) {
    const int each = 2 * kUnit / size_;
    const Value own = columns_ * 2 == kThreads ? Value(true) : k_.thread() < columns_ * 2;
    const Index at{corner_.column + k_.thread() / 2, depth + k_.thread() % 2 * each};
    const Values words = k_.guarded(wanted & own & (at.row < k_.narrow(outputs())), Value::u32(0), 8, [&] {
      const Value row = p_.weight_row(k_, p_.matrices[m], tokens_.pick, at.row);
      return pack_elements(k_, k_.facts().lowering().features, type_,
                           k_.read(p_.matrices[m].weight, {row, at.column}, each));
    });
    for (int i = 0; i < 2; i++)
      stager_.put(to + layout(m).at(k_.thread() / 2, k_.thread() % 2 * 2 + i), part(words, 4 * i, 4), own);
  }

  void start_stage(const Value& stage, const Value& step, const Value& end) {
    const Value depth = step * depth_;
    const Value first_row = operands_.order().packed_row(k_, tokens_.first);
    const Value end_row = p_.grouped ? first_row + (tokens_.end - tokens_.first) : tokens_.end;
    fetch(operands_.input(), {first_row, depth}, {end_row, k_.narrow(p_.depth)}, gapless(rows_, kStepBytes), stage,
          step < end);
    for (size_t m = 0; m < p_.matrices.size(); m++) {
      if (operands_.decodes(p_.matrices[m])) {
        decode(m, depth, stage + offset(m), step < end);
        continue;
      }
      const Index size = transposed(m) ? Index{k_.narrow(p_.depth), k_.narrow(outputs())}
                                       : Index{k_.narrow(outputs()), k_.narrow(p_.depth)};
      const Index from = transposed(m) ? Index{depth, corner_.column} : Index{corner_.column, depth};
      const Matrix& matrix = p_.matrices[m];
      const Value skipped = tokens_.pick.matrix.to(Type::kU32) * (p_.linear ? k_.narrow(matrix.height) : size.row) +
                            k_.narrow(matrix.first_row);
      fetch(operands_.weights(matrix), {skipped + from.row, from.column}, {skipped + size.row, size.column}, layout(m),
            stage + offset(m), step < end);
    }
    stager_.commit();
  }

  Values fragments(const Value& address, bool transposes) {
    Values words = load_matrices(k_, address, transposes);
    for (Value& word : words)
      if (type_ == DType::kF32) word = k_.op("to_tf32", {word.as(Type::kF32)});
    return words;
  }

  int blocks_across() const { return columns_ / 32 * static_cast<int>(p_.matrices.size()); }

  void multiply(const Value& stage, std::vector<RegisterTile>& sums) {
    std::vector<Values> b;
    for (size_t m = 0; m < p_.matrices.size(); m++) {
      for (int column = 0; column < columns_ / 4; column += 8) {
        const Value at = transposed(m) ? layout(m).at(k_.lane(), (warp_column() + column) / 8)
                                       : layout(m).at(warp_column() + column + k_.lane() % 8, k_.lane() / 8);
        b.push_back(fragments(stage + offset(m) + at, transposed(m)));
      }
    }
    const auto read_a = [&](int i, int half) {
      const TileLayout tile = gapless(rows_, kStepBytes);
      return fragments(stage + tile.at(warp_row() + k_.lane() % 16 + i * 16, k_.lane() / 16 + 2 * half), false);
    };
    if (type_ == DType::kF8e4m3) {
      for (int i = 0; i < rows_ / 32; i++) multiply_fp8({read_a(i, 0), read_a(i, 1)}, b, sums[i]);
      return;
    }
    for (int half = 0; half < 2; half++) {
      for (int i = 0; i < rows_ / 32; i++) {
        const Values a = read_a(i, half);
        for (int j = 0; j < blocks_across(); j++)
          sums[i].write(multiply_add(k_, type_, a, part(b[j], 2 * half, 2), sums[i].read(8 * j)), 8 * j);
      }
    }
  }

  /// The tensor cores keep only some 14 bits of a sum of fp8 products, so each stage's sums move on into f32.
  void multiply_fp8(const std::array<Values, 2>& a, const std::vector<Values>& b, RegisterTile& sums) {
    for (int j = 0; j < blocks_across(); j++) {
      Values recent(4, Value::f32(0));
      for (int half = 0; half < 2; half++) recent = multiply_add(k_, type_, a[half], part(b[j], 2 * half, 2), recent);
      const Values earlier = sums.read(8 * j);
      for (size_t r = 0; r < recent.size(); r++) recent[r] = earlier[r] + recent[r];
      sums.write(recent, 8 * j);
    }
  }

  /// A tile for each 16 of the warp's rows, with the matrices side by side.
  std::vector<RegisterTile> sum(const Value& first, const Value& end) {
    std::vector<RegisterTile> sums;
    for (int i = 0; i < rows_ / 32; i++) sums.emplace_back(k_, blocks_across() * 8, p_.type);
    const auto stage = [&](const Value& step) { return (step - first) % stages_ * stage_bytes_ + base_; };
    k_.sure_loop(first, first + (stages_ - 1), 1, [&](const Value& step) {
      start_stage(stage(step), step, end);
      stager_.land();
    });
    k_.sure_loop(first, end, 1, [&](const Value& step) {
      stager_.await_all_but(stages_ - 2);
      k_.run("barrier");
      start_stage(stage(step + (stages_ - 1)), step + (stages_ - 1), end);
      multiply(stage(step), sums);
      stager_.land();
    });
    return sums;
  }

  std::vector<Piece> pieces_of(const std::vector<RegisterTile>& sums) {
    std::vector<Piece> pieces;
    const int each = columns_ / 4;
    for (int row = 0; row < rows_ / 16; row++) {
      for (int column = 0; column < each; column += 8) {
        Piece piece{.at = {corner_.row + warp_row() + fragment_row(k_, row),
                           corner_.column + warp_column() + quarter(k_) * 2 + column}};
        for (int own = column; own < sums[0].columns(); own += each)
          piece.sums.push_back(sums[row / 2].pair({.half = row % 2, .column = own}));
        pieces.push_back(piece);
      }
    }
    return pieces;
  }

  Frame k_;
  const Products& p_;
  const Operands& operands_;
  Results results_;
  Stager stager_;
  DType type_;
  int size_;
  int rows_;
  int columns_;  ///< Of each matrix.
  int depth_;
  int stage_bytes_, stages_, base_;
  TokenTile tokens_;
  Index corner_;
};

void build(const Case& c, const Products& p, const Operands& operands) {
  const auto tiles = [&](int rows) {
    return operands.order().tiles(rows) * ceil_div(Expr(p.matrices[0].outputs) * std::ssize(p.matrices), 128);
  };
  const std::vector<Case> cases = by_tile(c, {{tiles(32), 40}, {tiles(128), 100}});
  for (size_t i = 0; i < cases.size(); i++) {
    const int rows = i == 0 ? 32 : 128;
    cases[i].for_each_memory([&](const Case& roomy) { return stages_for(roomy, p, rows) * stage_bytes(p, rows); },
                             [&](const Case& calls) { MmaGemm(calls, p, operands, rows).build(); });
  }
}

}  // namespace

Offer gemm_mma(const Case& c, const Step& step) {
  const Products p(c, step);
  return decline_tensor_cores(c, p).value_or(offer_tensor_cores(p, build));
}

}  // namespace kgen
