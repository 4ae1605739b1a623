// The producer of the dense wgmma GEMM: a ring, and the copies that fill it with both operands. The two blocks of a
// cluster share one operand, and each fetches half of it for both.
#pragma once

#include "compiler/schedules/gemm/work_list.h"
#include "compiler/tiles/ring.h"

namespace kgen {

class WgmmaFeed {
 public:
  /// The whole block constructs it. The ring takes the shared memory that is left.
  WgmmaFeed(Frame& k, const Products& p, const Operands& operands, const WgmmaTiles& t);

  /// Whether this warp of the producer has anything to do.
  Value is_producer(const Value& warp) const { return operands_.gathers() ? Value(true) : warp == 0; }
  void produce(const GemmWork& work);

  /// The matrices of a warpgroup's products in a step.
  struct Step {
    std::vector<SharedTile> slabs;
    SharedTile right;
    Along along;
  };
  /// The consumers' side of the ring.
  Step acquire(const Value& warpgroup);
  void release() { ring_->release(); }

  /// Where a warpgroup's slab starts, among the tile's tokens or, if it is swapped, among the columns of its matrix.
  Value slab_start(const Value& warpgroup, int slab) const;

 private:
  /// The rows of the input, or of one matrix of weights. The copy engine takes some four times as long to fill a row
  /// with zeros as to copy it. So a copy that would reach past the edge takes a shorter box, and the other rows keep
  /// what they held, whose sums nobody reads.
  struct Rows {
    int count;  ///< Of a tile.
    TileCopy::Mode mode;
    std::map<int, TileSource> boxes;  ///< By their rows.
    bool is_ragged = false;
  };
  /// `total` is the number of rows that the tiles cover, if that is fixed.
  Rows plan_rows(int count, std::optional<int64_t> total, bool shared,
                 const std::function<TileSource(int)>& source) const;
  /// Of the tile that starts at `at`, and has `live` rows before the edge.
  static void add_copies(std::vector<TileCopy>& all, const Rows& rows, const Values& at, const Value& live,
                         const SharedTile& to);
  std::vector<TileCopy> copies(const Value& stage, const GemmWork& work, const Value& row, const Value& step) const;

  Frame& k_;
  const Products& p_;
  const Operands& operands_;
  WgmmaTiles t_;
  int depth_;  ///< Of a step.
  bool transposed_;
  int stages_;
  std::optional<Rows> input_;  ///< None where it is gathered.
  std::vector<Rows> weights_;
  std::optional<Ring> ring_;
};

}  // namespace kgen
