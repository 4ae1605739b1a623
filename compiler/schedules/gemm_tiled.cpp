// The portable GEMM: 64 × 64 outputs a block, 4 × 4 a thread, through shared memory in steps of 16 along K.
#include "compiler/math.h"
#include "compiler/schedules/product.h"

namespace kgen {
namespace {

constexpr int kTile = 64;
constexpr int kDepth = 16;
constexpr int kEach = 4;
constexpr int kThreads = (kTile / kEach) * (kTile / kEach);

/// kDepth lines of kTile elements. The padding spreads a transposing store over the banks.
class SharedTile {
 public:
  SharedTile(Frame& k, Type type)
      : k_(k), type_(type), size_(is_wide(type) ? 8 : 4), base_(k.shared(int64_t{kDepth} * kPitch * size_)) {}

  void put(const Value& line, const Value& column, const Value& element) {
    k_.store(Space::kShared, address(line, column), {element});
  }

  Values get(const Value& line, const Value& column) {
    Values all;
    for (int i = 0; i < kEach; i += 16 / size_)
      for (const Value& element : k_.load(Space::kShared, type_, address(line, column + i), 16 / size_))
        all.push_back(element);
    return all;
  }

 private:
  static constexpr int kPitch = kTile + 4;
  Value address(const Value& line, const Value& column) const { return (line * kPitch + column) * size_ + base_; }

  Frame& k_;
  Type type_;
  int size_;
  int base_;
};

/// kEach elements along a row, with zeros past either edge.
Values read_padded(Frame& k, Type type, const Index& at, const Dim& rows, const Dim& columns,
                   const std::function<Values(const Index&, int)>& read) {
  const int width = k.facts().vector(columns, kEach);
  Values all;
  for (int i = 0; i < kEach; i += width) {
    const Index piece{at.row, at.column + i};
    const Value inside = (piece.row < k.dim(rows)) & (piece.column < k.dim(columns));
    for (const Value& element : k.guarded(inside, Value::of(type, 0), width, [&] { return read(piece, width); }))
      all.push_back(element);
  }
  return all;
}

class TiledGemm {
 public:
  TiledGemm(const Case& c, const Products& p)
      : k_(c, "gemm", kThreads), p_(p), outputs_(p.matrices[0].outputs), input_(k_, p.type) {
    for (size_t i = 0; i < p.matrices.size(); i++) weights_.emplace_back(k_, p.type);
  }

  void build() {
    const Case& c = k_.facts();
    const Expr across = ceil_div(Expr(outputs_), kTile);
    const int64_t bound = saturating_product(ceil_div(c.bound(outputs_), kTile), ceil_div(c.bound(p_.tokens), kTile));
    k_.release_next();
    k_.await_previous();
    k_.launch(k_.for_each_block(across * ceil_div(Expr(p_.tokens), kTile), bound, [&](const Value& block) {
      const Value tiles = k_.count(across, bound);
      tile((block / tiles).to(k_.dim(p_.tokens).type()) * kTile, (block % tiles).to(k_.dim(outputs_).type()) * kTile);
    }));
  }

 private:
  void stage(const Value& token, const Value& output, const Value& depth, Var& squares) {
    const Value row = k_.thread() / (kDepth / kEach);
    const Value line = k_.thread() % (kDepth / kEach) * kEach;
    const Values x = read_padded(k_, p_.type, {token + row, depth + line}, p_.tokens, p_.depth,
                                 [&](const Index& at, int count) { return p_.read_input(k_, at, count, squares); });
    for (int i = 0; i < kEach; i++) input_.put(line + i, row, x[i]);
    for (size_t m = 0; m < weights_.size(); m++) {
      const auto read = [&](const Index& at, int count) { return k_.read(p_.matrices[m].weight, at, count, p_.type); };
      if (p_.linear) {
        const Values w = read_padded(k_, p_.type, {output + row, depth + line}, outputs_, p_.depth, read);
        for (int i = 0; i < kEach; i++) weights_[m].put(line + i, row, w[i]);
      } else {
        const Values w =
            read_padded(k_, p_.type, {depth + own_row() / kEach, output + own_column()}, p_.depth, outputs_, read);
        for (int i = 0; i < kEach; i++) weights_[m].put(own_row() / kEach, own_column() + i, w[i]);
      }
    }
  }

  Value own_row() { return k_.thread() / (kTile / kEach) * kEach; }
  Value own_column() { return k_.thread() % (kTile / kEach) * kEach; }

  void tile(const Value& token, const Value& output) {
    Var squares = k_.variable(Value::of(p_.type, 0));
    std::vector<Vars> sums;
    for (size_t m = 0; m < weights_.size(); m++)
      sums.push_back(k_.variables(size_t{kEach} * kEach, Value::of(p_.type, 0)));
    k_.loop(0, k_.dim(p_.depth), kDepth, [&](const Value& depth) {
      stage(token, output, depth, squares);
      k_.run("barrier");
      k_.loop(0, kDepth, 1, [&](const Value& line) {  // The assembler unrolls this one.
        const Values x = input_.get(line, own_row());
        for (size_t m = 0; m < weights_.size(); m++) {
          const Values w = weights_[m].get(line, own_column());
          for (int i = 0; i < kEach * kEach; i++) sums[m][i] = fma(x[i / kEach], w[i % kEach], sums[m][i]);
        }
      });
      k_.run("barrier");
    });

    const Value factor = p_.norm ? p_.norm_factor(k_, across_lanes(k_, squares, add, kDepth / kEach)) : Value();
    const int width = k_.facts().vector(outputs_, kEach);
    for (int i = 0; i < kEach; i++) {
      // The threads that staged a token's row are in the same warp as those that own its sums.
      const Value scale =
          p_.norm ? k_.shuffle("from", factor, (own_row() + i) * (kDepth / kEach) % kWarpSize) : Value();
      for (int j = 0; j < kEach; j += width) {
        std::vector<Values> results(sums.size());
        for (size_t m = 0; m < sums.size(); m++)
          for (int n = j; n < j + width; n++)
            results[m].push_back(p_.norm ? sums[m][i * kEach + n] * scale : sums[m][i * kEach + n].get());
        const Index at{token + own_row() + i, output + own_column() + j};
        k_.when((at.row < k_.dim(p_.tokens)) & (at.column < k_.dim(outputs_)),
                [&] { k_.finish(p_.step[0], at, results); });
      }
    }
  }

  Frame k_;
  const Products& p_;
  Dim outputs_;
  SharedTile input_;
  std::vector<SharedTile> weights_;
};

}  // namespace

void gemm_tiled(const Case& c, const Products& p) { TiledGemm(c, p).build(); }

}  // namespace kgen
