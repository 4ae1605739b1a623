// The ways from the dense wgmma GEMM's accumulators to memory.
#pragma once

#include "compiler/schedules/gemm/panel_writer.h"
#include "compiler/schedules/gemm/work_list.h"

namespace kgen {

class WgmmaOutput {
 public:
  WgmmaOutput(Frame& k, const Products& p, const TokenOrder& order, const WgmmaTiles& t, const Results& results);

  /// A warp's sums of one slab, which starts at `start` within the tile.
  struct Slab {
    Value start;
    const RegisterTile* sums;
  };
  void write(const Value& warp, const GemmWork& work, const std::vector<Slab>& slabs);
  /// Each warp calls this last.
  void finish();

 private:
  std::vector<Piece> plain_pieces(const Index& corner, const RegisterTile& sums);
  std::vector<Piece> swapped_pieces(const Value& warp, const GemmWork& work, const std::vector<Slab>& slabs);

  Frame& k_;
  WgmmaTiles t_;
  const Results& results_;
  std::optional<PanelWriter> panels_;
};

}  // namespace kgen
