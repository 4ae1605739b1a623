// The GEMMs on the tensor cores. Each adds the launches for a case in which no axis is empty or longer than
// kLongestAxis.
#pragma once

#include "compiler/schedules/gemm/operands.h"

namespace kgen {

constexpr int64_t kLongestAxis = 1 << 30;

/// One group, by mma.
void gemm_mma(const Case& c, const Products& p, Operands& operands);
/// One group of dense weights, by wgmma.
void gemm_wgmma(const Case& c, const Products& p, Operands& operands);
/// A whole step of block weights, by wgmma. Returns the calls that it leaves to the others.
Case gemm_blocks(const Case& c, const Products& p, Operands& operands);

/// A size of tile, with the time that one takes, in any unit.
struct TileOption {
  Expr tiles;
  int cost;
};
/// For each option, from small to large, the calls that it serves best.
std::vector<Case> by_tile(const Case& c, const std::vector<TileOption>& options);

}  // namespace kgen
