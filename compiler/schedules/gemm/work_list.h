// What the persistent blocks of the dense wgmma GEMM work on, and in which order.
//
// Blocks take whole tiles in turn. If those leave a last wave that fills at most half of the card, its tiles are split
// along K among all blocks. They are the last columns of the last band, so their partial sums form a rectangle.
#pragma once

#include "compiler/schedules/gemm/results.h"
#include "compiler/schedules/gemm/wgmma_tiles.h"
#include "compiler/tiles/tile_order.h"

namespace kgen {

/// A tile, or some of its steps along K.
struct GemmWork {
  TokenTile tokens;
  Value column;
  Value is_part;
  Value part;
  Value first_step, end_step;
};

class WorkList {
 public:
  static constexpr int kUsualBand = 16;
  static constexpr int kFewestSteps = 4;  ///< Of a part.

  /// It tells `results` what is split.
  WorkList(const Case& c, const Products& p, const Operands& operands, const WgmmaTiles& t, Results& results);

  void for_each(Frame& k, const std::function<void(const GemmWork&)>& body) const;
  Expr grid() const;

 private:
  /// That the card runs at once.
  Expr clusters() const { return max(Expr::named(kSmCountName) / t_.cluster, 1); }
  Expr items() const { return order_.count() + split_tiles_ * (results_.splits() - 1); }

  const TokenOrder& tokens_;
  WgmmaTiles t_;
  const Results& results_;
  TileOrder order_;
  Expr steps_;
  Expr split_tiles_ = 0;
};

}  // namespace kgen
