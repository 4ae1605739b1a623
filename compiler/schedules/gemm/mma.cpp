// The GEMM by mma and ldmatrix. Eight warps, two down and four across, share stages of 64 bytes along K. Dense operands
// arrive by cp.async where the target has it; otherwise, and for block weights, they pass through registers, which are
// loaded before a step's products and stored after them.
#include <bit>

#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemm/results.h"
#include "compiler/tiles/tiles.h"

namespace kgen {
namespace {

constexpr int kThreads = 256;
constexpr int kStepBytes = 64;

class MmaGemm {
 public:
  MmaGemm(const Case& c, const Products& p, const Operands& operands, int rows)
      : k_(c, "gemm_mma", kThreads),
        p_(p),
        operands_(operands),
        results_(c, p, operands),
        type_(operands.type()),
        size_(info(type_).bytes),
        rows_(rows),
        columns_(128 / static_cast<int>(std::bit_ceil(p.matrices.size()))),
        depth_(kStepBytes / size_),
        stage_bytes_((rows + columns_ * static_cast<int>(p.matrices.size())) * kStepBytes),
        stages_(c.has(Feature::kAsyncCopy) ? std::min(c.choose("gemm.stages", 4), c.shared_limit() / stage_bytes_) : 2),
        base_(k_.shared(int64_t{stages_} * stage_bytes_)) {}

  void build() {
    const Expr down = operands_.order().tiles(rows_);
    const Expr across = ceil_div(Expr(outputs()), columns_);
    const Expr steps = ceil_div(Expr(p_.depth), depth_);
    if (rows_ < 128) results_.allow_splits(down * across, rows_ * 128, steps / 8, Expr::named(kSmCountName) * 2);

    k_.await_previous();
    const int band = k_.facts().choose("gemm.band", 8);
    const Value splits = k_.narrow(results_.splits());
    const Value tile = k_.block() / splits;
    const Value in_band = k_.narrow(across) * band;
    const Value top = tile / in_band * band;
    const Value height = min(k_.narrow(down) - top, band);
    tokens_ = operands_.order().tile(k_, rows_, top + tile % in_band % height);
    corner_ = {tokens_.first, tile % in_band / height * columns_};
    k_.when(tokens_.live, [&] {
      const auto [first, end] = results_.steps_of(k_, k_.block() % splits, steps);
      results_.put(k_, 0, tokens_, k_.block() % splits, pieces_of(sum(first, end)));
    });
    k_.launch(down * across * results_.splits());
    results_.reduce();
  }

 private:
  /// Units that wait in registers.
  using Pending = std::vector<std::tuple<Value, Value, Values>>;

  const Dim& outputs() const { return p_.matrices[0].outputs; }
  bool transposed(size_t m) const { return !p_.linear && operands_.weights(p_.matrices[m]).transposed; }
  TileLayout layout(size_t m) const {
    return transposed(m) ? TileLayout{depth_, columns_ * size_} : TileLayout{columns_, kStepBytes};
  }
  int offset(size_t m) const { return (rows_ + columns_ * static_cast<int>(m)) * kStepBytes; }
  Value warp_row() { return k_.warp() / 4 * (rows_ / 2); }
  Value warp_column() { return k_.warp() % 4 * (columns_ / 4); }

  /// The tile whose first element is at `from`, with zeros from the row and the column of `end` on.
  void fetch(const PlainMatrix& matrix, const Index& from, const Index& end, const TileLayout& tile, const Value& to,
             const Value& wanted, Pending& pending) {
    const int units = tile.row_bytes / kUnit;
    for (int first = 0; first < tile.rows * units; first += kThreads) {
      const Value item = k_.thread() + first;
      const Value own = first + kThreads <= tile.rows * units ? Value(true) : item < tile.rows * units;
      const Value row = from.row + item / units;
      const Value column = from.column + item % units * (kUnit / size_);
      const Value inside = wanted & own & (row < end.row) & (column < end.column);
      const Address start = k_.pointer(matrix.address, matrix.constant);
      const Value source =
          start.value +
          select(inside, row.to(Type::kU64) * k_.argument(matrix.pitch, Type::kU64) + column.to(Type::kU64) * size_, 0);
      const Value target = to + tile.at(item / units, item % units);
      if (k_.facts().has(Feature::kAsyncCopy)) {
        k_.when(own, [&] { k_.run("copy.async", {target, source, select(inside, Value::u32(kUnit), 0)}); });
      } else {
        pending.emplace_back(own, target, k_.guarded(inside, Value::u32(0), 4, [&] {
          return k_.load(start.space, Type::kU32, source, 4);
        }));
      }
    }
  }

  void decode(size_t m, const Value& depth, const Value& to, const Value& wanted, Pending& pending) {
    const int each = 2 * kUnit / size_;
    const Value own = columns_ * 2 == kThreads ? Value(true) : k_.thread() < columns_ * 2;
    const Index at{corner_.column + k_.thread() / 2, depth + k_.thread() % 2 * each};
    const Values words = k_.guarded(wanted & own & (at.row < k_.narrow(outputs())), Value::u32(0), 8, [&] {
      const Value row = p_.weight_row(k_, p_.matrices[m], tokens_.pick, at.row);
      return pack_elements(k_, k_.facts().lowering().features, type_,
                           k_.read(p_.matrices[m].weight, {row, at.column}, each));
    });
    for (int i = 0; i < 2; i++)
      pending.emplace_back(own, to + layout(m).at(k_.thread() / 2, k_.thread() % 2 * 2 + i), part(words, 4 * i, 4));
  }

  Pending start_stage(const Value& stage, const Value& step, const Value& end) {
    Pending pending;
    const Value depth = step * depth_;
    const Value first_row = operands_.input_row(k_, tokens_.first);
    const Value end_row = p_.grouped ? first_row + (tokens_.end - tokens_.first) : tokens_.end;
    fetch(operands_.input(), {first_row, depth}, {end_row, k_.narrow(p_.depth)}, {rows_, kStepBytes}, stage, step < end,
          pending);
    for (size_t m = 0; m < p_.matrices.size(); m++) {
      if (operands_.decodes(p_.matrices[m])) {
        decode(m, depth, stage + offset(m), step < end, pending);
        continue;
      }
      const Index size = transposed(m) ? Index{k_.narrow(p_.depth), k_.narrow(outputs())}
                                       : Index{k_.narrow(outputs()), k_.narrow(p_.depth)};
      const Index from = transposed(m) ? Index{depth, corner_.column} : Index{corner_.column, depth};
      const Value skipped = tokens_.pick.matrix.to(Type::kU32) * size.row;
      fetch(operands_.weights(p_.matrices[m]), {skipped + from.row, from.column}, {skipped + size.row, size.column},
            layout(m), stage + offset(m), step < end, pending);
    }
    if (k_.facts().has(Feature::kAsyncCopy)) k_.run("copy.commit");
    return pending;
  }

  void land(const Pending& pending) {
    for (const auto& unit : pending)
      k_.when(std::get<0>(unit), [&] { k_.store(Space::kShared, std::get<1>(unit), std::get<2>(unit)); });
  }

  Values fragments(const Value& address, bool transposes) {
    Values words = load_matrices(k_, address, transposes);
    for (Value& word : words)
      if (type_ == DType::kF32) word = k_.op("to_tf32", {word.as(Type::kF32)});
    return words;
  }

  int blocks_across() const { return columns_ / 32 * static_cast<int>(p_.matrices.size()); }

  void multiply(const Value& stage, Vars& sums) {
    std::vector<Values> b;
    for (size_t m = 0; m < p_.matrices.size(); m++) {
      for (int column = 0; column < columns_ / 4; column += 8) {
        const Value at = transposed(m) ? layout(m).at(k_.lane(), (warp_column() + column) / 8)
                                       : layout(m).at(warp_column() + column + k_.lane() % 8, k_.lane() / 8);
        b.push_back(fragments(stage + offset(m) + at, transposed(m)));
      }
    }
    const auto read_a = [&](int i, int half) {
      const TileLayout tile{rows_, kStepBytes};
      return fragments(stage + tile.at(warp_row() + k_.lane() % 16 + i * 16, k_.lane() / 16 + 2 * half), false);
    };
    if (type_ == DType::kF8e4m3) {
      for (int i = 0; i < rows_ / 32; i++) multiply_fp8({read_a(i, 0), read_a(i, 1)}, b, sums, i * blocks_across() * 4);
      return;
    }
    for (int half = 0; half < 2; half++) {
      for (int i = 0; i < rows_ / 32; i++) {
        const Values a = read_a(i, half);
        for (int j = 0; j < blocks_across(); j++)
          multiply_add(k_, type_, a, part(b[j], 2 * half, 2), sums, (i * blocks_across() + j) * 4);
      }
    }
  }

  /// The tensor cores keep only some 14 bits of a sum of fp8 products, so each stage's sums move on into f32.
  void multiply_fp8(const std::array<Values, 2>& a, const std::vector<Values>& b, Vars& sums, int first) {
    for (int j = 0; j < blocks_across(); j++) {
      Vars recent = k_.variables(4, Value::f32(0));
      for (int half = 0; half < 2; half++) multiply_add(k_, type_, a[half], part(b[j], 2 * half, 2), recent, 0);
      for (int r = 0; r < 4; r++) sums[first + j * 4 + r] += recent[r];
    }
  }

  Values sum(const Value& first, const Value& end) {
    Vars sums = k_.variables(static_cast<size_t>(rows_) / 32 * blocks_across() * 4, Value::of(p_.type, 0));
    const auto stage = [&](const Value& step) { return (step - first) % stages_ * stage_bytes_ + base_; };
    k_.sure_loop(first, first + (stages_ - 1), 1,
                 [&](const Value& step) { land(start_stage(stage(step), step, end)); });
    k_.sure_loop(first, end, 1, [&](const Value& step) {
      if (k_.facts().has(Feature::kAsyncCopy)) k_.run("copy.wait", {stages_ - 2});
      k_.run("barrier");
      const Pending pending = start_stage(stage(step + (stages_ - 1)), step + (stages_ - 1), end);
      multiply(stage(step), sums);
      land(pending);
    });
    return read_all(sums);
  }

  std::vector<Piece> pieces_of(const Values& sums) {
    std::vector<Piece> pieces;
    const int each = columns_ / 32;
    for (int row = 0; row < rows_ / 16; row++) {
      for (int j = 0; j < each; j++) {
        Piece& piece = pieces.emplace_back(Piece{{corner_.row + warp_row() + fragment_row(k_, row),
                                                  corner_.column + warp_column() + quarter(k_) * 2 + j * 8}});
        for (int block = j; block < blocks_across(); block += each)
          piece.sums.push_back(part(sums, (row / 2 * blocks_across() + block) * 4 + row % 2 * 2, 2));
      }
    }
    return pieces;
  }

  Frame k_;
  const Products& p_;
  const Operands& operands_;
  Results results_;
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
  for (size_t i = 0; i < cases.size(); i++)
    if (cases[i].possible()) MmaGemm(cases[i], p, operands, i == 0 ? 32 : 128).build();
}

}  // namespace

Offer gemm_mma(const Case& c, const Step& step) {
  const Products p(c, step);
  return decline_tensor_cores(c, p).value_or(offer_tensor_cores(p, build));
}

}  // namespace kgen
