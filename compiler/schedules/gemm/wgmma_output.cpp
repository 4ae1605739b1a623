#include "compiler/schedules/gemm/wgmma_output.h"

#include "compiler/tiles/roles.h"

namespace kgen {

WgmmaOutput::WgmmaOutput(Frame& k, const Products& p, const TokenOrder& order, const WgmmaTiles& t,
                         const Results& results)
    : k_(k), t_(t), results_(results) {
  if (!t.swapped && PanelWriter::suits(k.facts(), p) && k.facts().choose("gemm.store", 1) == 1)
    panels_.emplace(k, p, order, results, t.warpgroups() * kGroupWarps);
}

std::vector<Piece> WgmmaOutput::plain_pieces(const Index& corner, const RegisterTile& sums) {
  std::vector<Piece> pieces;
  for (int column = 0; column < t_.columns; column += 8) {
    for (int half = 0; half < 2; half++) {
      Piece piece{.at = {corner.row + fragment_row(k_, half), corner.column + quarter(k_) * 2 + column}};
      for (int m = 0; m < t_.matrices; m++)
        piece.sums.push_back(sums.pair({.half = half, .column = m * t_.columns + column}));
      pieces.push_back(piece);
    }
  }
  return pieces;
}

/// A lane holds one column for two tokens, and its neighbour in the next quad the next column. They swap a sum.
std::vector<Piece> WgmmaOutput::swapped_pieces(const Value& warp, const GemmWork& work,
                                               const std::vector<Slab>& slabs) {
  const Value odd = k_.lane() / 4 % 2;
  const size_t each = slabs.size() / t_.matrices;
  std::vector<Piece> pieces;
  for (int token = 0; token < t_.tokens; token += 8) {
    for (size_t s = 0; s < each; s++) {
      for (int half = 0; half < 2; half++) {
        const Value column = slabs[s].start + warp % kGroupWarps * kWarpRows + fragment_row(k_, half) - odd;
        Piece piece{.at = {work.tokens.first + quarter(k_) * 2 + odd + token, work.column + column}};
        for (size_t m = s; m < slabs.size(); m += each) {
          const Values own = slabs[m].sums->pair({.half = half, .column = token});
          const Value other = k_.shuffle("xor", select(odd == 1, own[0], own[1]), 4);
          piece.sums.push_back({select(odd == 1, other, own[0]), select(odd == 1, own[1], other)});
        }
        pieces.push_back(piece);
      }
    }
  }
  return pieces;
}

void WgmmaOutput::write(const Value& warp, const GemmWork& work, const std::vector<Slab>& slabs) {
  const auto put = [&](const std::vector<Piece>& pieces, const Index& corner) {
    k_.when(
        work.is_part, [&] { results_.put_part(k_, 0, work.tokens, work.part, pieces); },
        [&] {
          panels_ ? panels_->write(warp, work.tokens, corner, pieces) : results_.put_whole(k_, 0, work.tokens, pieces);
        });
  };
  if (t_.swapped) {
    put(swapped_pieces(warp, work, slabs), {});
    return;
  }
  for (const Slab& slab : slabs) {
    const Index corner{.row = work.tokens.first + slab.start + warp % kGroupWarps * kWarpRows, .column = work.column};
    put(plain_pieces(corner, *slab.sums), corner);
  }
}

void WgmmaOutput::finish() {
  if (panels_) panels_->finish();
}

}  // namespace kgen
