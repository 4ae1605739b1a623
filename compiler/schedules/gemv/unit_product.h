// What a warp of the tensor-core GEMV does with a unit of the columns: it takes the tokens' part into its registers as
// B fragments, and multiplies that with 16 rows of weights at a time.
#pragma once

#include "compiler/quant/codebook.h"
#include "compiler/schedules/gemm/token_order.h"
#include "compiler/tiles/register_tile.h"

namespace kgen {

struct UnitProduct {
  /// Gives a fragment of sums. `rows` point at the unit in the lane's two rows.
  std::function<Values(DType type, const std::array<Address, 2>& rows)> multiply;
  /// Where the input has a scale: the unit's part of its sum, for the token of the lane's quad.
  Value statistic;
};

/// An input that 16-bit weights' type cannot hold is the sum of this many that it can, which keep f32's precision.
int dense_terms(const Frame& k, const Products& p);
/// For 16-bit weights. `column` is the first of the unit.
UnitProduct dense_unit(Frame& k, const Products& p, int unit, const Value& column);

/// For block weights, a launch of its own first rounds the input to 8 bits, and writes it as fragments to `address`.
int64_t quantised_unit_bytes(int unit);
void quantise_units(const Case& c, const Products& p, int unit, const Expr& address);
/// The same for each tile of eight sorted tokens, whose units follow those of the tile before.
void quantise_tiles(const Case& c, const Products& p, const TokenOrder& order, int unit, const Expr& address);
/// Where K is not whole units, the last reaches back into the one before, and has zeros for those columns.
Value first_column_of(const Products& p, int unit, const Value& number);
/// `number` counts the units from `address`.
UnitProduct block_unit(Frame& k, const Products& p, const StagedGrids& grids, int unit, const Expr& address,
                       const Value& number);
/// That unit's part of the sum which the input's scale needs.
Value unit_statistic(Frame& k, int unit, const Expr& address, const Value& number, const Value& token);

}  // namespace kgen
