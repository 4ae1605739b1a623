// Brings the rows of sorted tokens from where they lie to the stages of a ring, which no tile copy can do. It saves
// writing a sorted copy of the input. Each warp of the producer takes a quarter of a tile's rows, eight lanes to a row.
#pragma once

#include "compiler/schedules/gemm/operands.h"
#include "compiler/tiles/ring.h"

namespace kgen {

class RowGather {
 public:
  static constexpr int kWarps = 4;

  /// For one tile of `rows` rows, in a ring of `stages` stages.
  RowGather(Frame& k, const Operands& operands, const TokenTile& tile, int rows, int stages);

  /// Starts the copies of a step's 128 bytes of each row. The warp arrives at the stage's barrier once they are in.
  void fill(const Ring::Stage& stage, const Value& step);
  /// Comes after the last step.
  void finish();

 private:
  Value own_row(size_t i) const { return first_row_ + i * 4; }
  void announce(int newer_steps);

  Frame& k_;
  const PlainMatrix& input_;
  int rows_;
  bool overlaps_;  ///< A step is announced only after the next has started.
  Value first_row_;
  Value live_rows_;
  Values sources_;
  Var waiting_;  ///< The barrier of the stage that is not yet announced.
};

}  // namespace kgen
