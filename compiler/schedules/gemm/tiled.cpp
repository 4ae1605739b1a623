// The GEMM on the plain cores, for any type. Threads each sum a few quads of rows by a few quads of columns. A
// step's operands are loaded into registers while the last step's are multiplied from shared memory.
#include "compiler/kernel/math.h"
#include "compiler/schedules/gemm/gemm.h"
#include "compiler/schedules/gemm/results.h"

namespace kgen {
namespace {

constexpr int kQuad = 4;
constexpr int kThreads = 256;
constexpr int kSpan = 64;

struct Tiles {
  int rows, columns, depth;
  bool splits = false;

  /// Two blocks on an SM leave each thread 128 registers.
  int resident_blocks() const {
    if (rows * columns == 128 * 128) return depth == 8 ? 2 : 1;
    return splits ? 2 : 1;
  }
  /// The threads form a grid of this many rows.
  int threads_down() const { return std::min(rows, kSpan) / kQuad; }
  int threads_across() const { return kThreads / threads_down(); }
};

/// One operand's way through two buffers of `depth` lines. The padding spreads a transposing store over the banks.
class Staged {
 public:
  using Read = std::function<Values(const Index& at, int count, int piece)>;

  /// With `along_k`, the operand's rows run along K.
  Staged(Frame& k, const Products& p, const Dim& extent, int length, int depth, bool along_k)
      : k_(k),
        p_(p),
        extent_(extent),
        length_(length),
        depth_(depth),
        along_k_(along_k),
        size_(is_wide(p.type) ? 8 : 4),
        base_(k.shared(int64_t{2} * depth * (length + kQuad) * size_)) {}

  int pieces() const { return static_cast<int>(ceil_div(length_ * depth_ / kQuad, kThreads)); }
  /// Along the tile and along K.
  Index place(int piece) {
    const Value item = k_.thread() + piece * kThreads;
    return along_k_ ? Index{item / (depth_ / kQuad), item % (depth_ / kQuad) * kQuad}
                    : Index{item % (length_ / kQuad) * kQuad, item / (length_ / kQuad)};
  }
  Value owns(int piece) {
    return length_ * depth_ / kQuad >= (piece + 1) * kThreads ? Value(true) : k_.thread() < length_ * depth_ / kQuad;
  }

  /// Past the tile's edge the last elements repeat; past the end of K there are zeros.
  Values load(const Value& first, Value depth, const Read& read) {
    // Where K is whole steps, the step after the last is never multiplied, and may as well be the last again.
    const bool whole = !p_.scales() && p_.depth.is_fixed() && p_.depth.number > 0 && p_.depth.number % depth_ == 0;
    if (whole) depth = min(depth, k_.dim(p_.depth) - depth_);
    const int width = k_.facts().vector(along_k_ ? p_.depth : extent_, kQuad);
    Values all;
    for (int piece = 0; piece < pieces(); piece++) {
      for (int i = 0; i < kQuad; i += width) {
        const Value along =
            min(first + place(piece).row + (along_k_ ? 0 : i), k_.dim(extent_) - (along_k_ ? 1 : width));
        const Value line = depth + place(piece).column + (along_k_ ? i : 0);
        extend(all,
               k_.guarded(owns(piece) & (whole ? Value(true) : line < k_.dim(p_.depth)), Value::of(p_.type, 0), width,
                          [&] { return read(along_k_ ? Index{along, line} : Index{line, along}, width, piece); }));
      }
    }
    return all;
  }

  void store(const Value& buffer, const Values& elements) {
    for (int piece = 0; piece < pieces(); piece++) {
      const int width = along_k_ ? 1 : 16 / size_;
      k_.when(owns(piece), [&] {
        for (int i = 0; i < kQuad; i += width)
          k_.store(Space::kShared,
                   address(buffer, place(piece).column + (along_k_ ? i : 0), place(piece).row + (along_k_ ? 0 : i)),
                   part(elements, piece * kQuad + i, width));
      });
    }
  }

  /// The quads of the thread at `position`, of the `threads` along this side.
  Values get(const Value& buffer, const Value& line, const Value& position, int threads) {
    Values all;
    for (int first = 0; first < length_; first += threads * kQuad)
      for (int i = 0; i < kQuad; i += 16 / size_)
        extend(all, k_.load(Space::kShared, p_.type, address(buffer, line, position * kQuad) + (first + i) * size_,
                            16 / size_));
    return all;
  }

 private:
  Value address(const Value& buffer, const Value& line, const Value& along) const {
    return (buffer * depth_ * (length_ + kQuad) + along) * size_ + (line * ((length_ + kQuad) * size_) + base_);
  }

  Frame& k_;
  const Products& p_;
  Dim extent_;
  int length_, depth_;
  bool along_k_;
  int size_, base_;
};

class TiledGemm {
 public:
  TiledGemm(const Case& c, const Products& p, const TokenOrder& order, const Tiles& t)
      : k_(c, "gemm", kThreads),
        order_(order),
        results_(c, p, order, std::nullopt),
        p_(p),
        t_(t),
        outputs_(p.matrices[0].outputs),
        input_(k_, p, p.tokens, t.rows, t.depth, true),
        factors_(p.scales() ? k_.shared(int64_t{t.rows} * 8) : 0) {
    for (size_t i = 0; i < p.matrices.size(); i++) weights_.emplace_back(k_, p, outputs_, t.columns, t.depth, p.linear);
    k_.function().resident_blocks = t.resident_blocks();
  }

  void build() {
    const Case& c = k_.facts();
    const Expr down = order_.tiles(t_.rows);
    const Expr count = down * ceil_div(Expr(outputs_), t_.columns);
    int64_t bound = saturating_product(ceil_div(c.bound(outputs_), t_.columns), order_.most_tiles(t_.rows));
    if (t_.splits) {
      constexpr int kFewestSteps = 4;
      results_.allow_splits({.tiles = count,
                             .tile_size = t_.rows * t_.columns,
                             .most = steps() / kFewestSteps,
                             .blocks = Expr::named(kSmCountName) * t_.resident_blocks()});
      bound = saturating_product(bound, Results::kMostSplits);
    }
    // The next launch does not start early: its blocks would crowd onto some SMs and leave others idle.
    k_.await_previous();
    k_.launch(k_.for_each_block(count * results_.splits(), bound, [&](const Value& item) {
      const Value splits = k_.narrow(results_.splits());
      const Value block = item / splits;
      const Value tiles = k_.count(down, bound);
      const TokenTile tokens = order_.tile(k_, t_.rows, block % tiles);
      const Value output = (block / tiles).to(k_.dim(outputs_).type()) * t_.columns;
      k_.when(tokens.live, [&] { tile(tokens, output, (item % splits).to(Type::kU32)); });
    }));
    results_.reduce();
  }

 private:
  Expr steps() const { return ceil_div(Expr(p_.depth), t_.depth); }

  // A warp is 4 × 8 threads, so that each of its loads from shared memory is one access.
  int warps_across() const { return t_.threads_across() / 8; }
  Value own_row() { return k_.warp() / warps_across() * 4 + k_.lane() / 2 % 2 + k_.lane() / 16 * 2; }
  Value own_column() { return k_.warp() % warps_across() * 8 + k_.lane() % 2 + k_.lane() / 4 % 4 * 2; }

  std::vector<Values> load(const TokenTile& tokens, const Value& output, const Value& depth, Vars& statistics) {
    std::vector<Values> all = {input_.load(tokens.first, depth, [&](const Index& at, int count, int piece) {
      const Value row = p_.grouped ? order_.input_row(k_, tokens, at.row) : at.row;
      return p_.read_input(k_, {row, at.column}, count, statistics[piece]);
    })};
    for (size_t m = 0; m < weights_.size(); m++)
      all.push_back(weights_[m].load(output, depth, [&](const Index& at, int count, int) {
        const Matrix& matrix = p_.matrices[m];
        return k_.read(matrix.weight, {p_.weight_row(k_, matrix, tokens.pick, at.row), at.column}, count, p_.type);
      }));
    return all;
  }

  void store(const Value& buffer, const std::vector<Values>& all) {
    input_.store(buffer, all[0]);
    for (size_t m = 0; m < weights_.size(); m++) weights_[m].store(buffer, all[m + 1]);
    k_.run("barrier");
  }

  /// The input's quads of a line, and then each matrix's.
  Values get(const Value& buffer, const Value& line) {
    Values all = input_.get(buffer, line, own_row(), t_.threads_down());
    for (Staged& weights : weights_) extend(all, weights.get(buffer, line, own_column(), t_.threads_across()));
    return all;
  }

  /// Every other row goes backwards, so that neighbouring products share an operand.
  void multiply(const Values& line, std::vector<Vars>& sums) const {
    const size_t down = t_.rows / t_.threads_down();
    const size_t across = t_.columns / t_.threads_across();
    for (size_t m = 0; m < sums.size(); m++) {
      for (size_t i = 0; i < down * across; i++) {
        const size_t column = i / across % 2 == 0 ? i % across : across - 1 - i % across;
        Var& sum = sums[m][i / across * across + column];
        sum = fma(line[i / across], line[down + m * across + column], sum);
      }
    }
  }

  void tile(const TokenTile& tokens, const Value& output, const Value& split) {
    Value begin = Value::u32(0);
    Value end = k_.dim(p_.depth);
    if (t_.splits) {
      const auto [first_step, end_step] = results_.steps_of(k_, split, steps());
      begin = first_step * t_.depth;
      end = end_step * t_.depth;
    }
    Vars statistics = k_.variables(input_.pieces(), Value::of(p_.type, 0));
    std::vector<Vars> sums;
    for (size_t m = 0; m < weights_.size(); m++)
      sums.push_back(k_.variables(t_.rows * t_.columns / kThreads, Value::of(p_.type, 0)));
    store(Value::u32(0), load(tokens, output, begin, statistics));
    Vars line;
    for (const Value& element : get(Value::u32(0), Value::u32(0))) line.push_back(k_.variable(element));
    const auto advance = [&](const Value& buffer, const Value& number) {
      const Values next = get(buffer, number);
      multiply(read_all(line), sums);
      for (size_t i = 0; i < next.size(); i++) line[i] = next[i];
    };
    k_.loop(begin, end, t_.depth, [&](const Value& depth) {
      const Value buffer = ((depth - begin) / t_.depth % 2).to(Type::kU32);
      const std::vector<Values> next = load(tokens, output, depth + t_.depth, statistics);
      k_.unrolled_loop(Value::u32(1), Value::u32(t_.depth), 1,
                       t_.columns == kSpan && t_.rows == kSpan ? 1 : t_.depth - 1,
                       [&](const Value& number) { advance(buffer, number); });
      store(buffer ^ 1, next);
      advance(buffer ^ 1, Value::u32(0));
    });

    for (int piece = 0; p_.scales() && piece < input_.pieces(); piece++) {
      const Value row = order_.input_row(k_, tokens, tokens.first + input_.place(piece).row);
      const Value factor = p_.row_factor(k_, row, across_lanes(k_, statistics[piece], add, t_.depth / kQuad));
      k_.when(input_.owns(piece) & (input_.place(piece).column == 0),
              [&] { k_.store(Space::kShared, input_.place(piece).row * 8 + factors_, {factor}); });
    }
    if (p_.scales()) k_.run("barrier");
    finish(tokens, output, split, sums);
  }

  void finish(const TokenTile& tokens, const Value& output, const Value& split, const std::vector<Vars>& sums) {
    const int width = k_.facts().vector(outputs_, kQuad);
    const int across = t_.columns / t_.threads_across();
    std::vector<Piece> pieces;
    for (int i = 0; i < t_.rows / t_.threads_down(); i++) {
      const Value row = own_row() * kQuad + (i / kQuad * kSpan + i % kQuad);
      const Value scale = p_.scales() ? k_.load(Space::kShared, p_.type, row * 8 + factors_) : Value();
      for (int j = 0; j < across; j += width) {
        const Index at{tokens.first + row,
                       output + own_column() * kQuad + (j / kQuad * t_.threads_across() * kQuad + j % kQuad)};
        if (!t_.splits) {
          order_.finish(k_, tokens, at, sums, i * across + j, width, scale);
        } else if (j % kQuad == 0) {
          pieces.push_back({.at = at, .sums = {part(read_all(sums[0]), i * across + j, kQuad)}});
        }
      }
    }
    if (t_.splits) results_.put(k_, 0, tokens, split, pieces);
  }

  Frame k_;
  const TokenOrder& order_;
  Results results_;
  const Products& p_;
  Tiles t_;
  Dim outputs_;
  Staged input_;
  std::vector<Staged> weights_;
  int factors_;
};

void build_small(const Case& c, const Products& p) {
  TiledGemm(c, p, TokenOrder(c, p), {kSpan, kSpan, p.matrices.size() > 1 ? 8 : 16}).build();
}

/// Few tokens give too few large tiles to fill the card, and small ones wait for shared memory. So they get wide tiles
/// with K split. Returns the calls that this serves.
Expr build_skinny(const Case& c, const Products& p, const TokenOrder& order) {
  constexpr int64_t kLarge = 1 << 20;
  constexpr int kColumns = 256;
  const Dim& outputs = p.matrices[0].outputs;
  if (p.grouped || p.scales() || !p.depth.is_fixed() || !outputs.is_fixed() || c.choose("gemm.tile", -1) >= 0) return 0;
  if (c.bound(outputs * p.depth) < kLarge || std::max(outputs.number, p.depth.number) > kLongestAxis) return 0;
  // Beyond this many tokens, the largest tiles fill half of the card.
  const int64_t most = std::max<int64_t>(c.target().typical_sms / 2 / ceil_div(outputs.number, kColumns), 1) * 128;
  int64_t fewest = 1;
  for (const int rows : {16, 32, 64, 128}) {
    const Case calls = c.between(p.tokens, fewest, rows == 128 ? most : rows);
    const Tiles t{.rows = rows, .columns = rows < 64 ? kColumns : 128, .depth = 16, .splits = true};
    if (calls.possible()) TiledGemm(calls, p, order, t).build();
    fewest = rows + 1;
  }
  return at_most(p.tokens, most);
}

void build(const Case& c, const Products& p) {
  const Dim& outputs = p.matrices[0].outputs;
  const bool dense = p.type == Type::kF32 && p.matrices.size() == 1 && !is_block(p.matrices[0].type);
  if (!dense || c.vector(p.linear ? p.depth : outputs, kQuad) < kQuad) {
    build_small(c, p);
    return;
  }
  const int depth = c.shared_limit() > kPortableSharedBytes ? c.choose("gemm.depth", 16) / 8 * 8 : 8;
  const Tiles large{.rows = 128, .columns = c.choose("gemm.columns", 256) / 128 * 128, .depth = depth};
  const std::array<Tiles, 3> sizes = {{{kSpan, kSpan, 16}, {128, kSpan, 16}, large}};
  const std::array costs = {18, 29, large.columns * 100 / 256};
  const TokenOrder order(c, p);
  std::vector<TileOption> options;
  for (size_t i = 0; i < sizes.size(); i++)
    options.push_back({order.tiles(sizes[i].rows) * ceil_div(Expr(outputs), sizes[i].columns), costs[i]});
  const std::vector<Case> cases = by_tile(c.where(negation(build_skinny(c, p, order))), options);
  for (size_t i = 0; i < sizes.size(); i++)
    if (cases[i].possible()) TiledGemm(cases[i], p, order, sizes[i]).build();
}

}  // namespace

Offer gemm_tiled(const Case& /*c*/, const Step& step) { return offer_each_group(step, build); }

Offer gemm_small_tiles(const Case& c, const Step& step) {
  if (Products(c, step).grouped) return Offer::decline("it takes one matrix");
  return Offer::take([step](const Case& calls) {
    for (const Group& group : step) build_small(calls, Products(calls, {group}));
  });
}

}  // namespace kgen
