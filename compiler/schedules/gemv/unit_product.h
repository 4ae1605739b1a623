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

/// For block weights, a launch of its own first rounds the input to 8 bits. This is how it leaves a unit: the words of
/// the lanes' fragments, and then a line of floats for each token.
struct UnitLayout {
  static constexpr int kLineBytes = 128;
  static constexpr int kSidedTokens = kGemvTokens / 2;

  int columns;
  /// Four tokens would leave half of a product empty. So the unit is cut into two sides, which alternate after this
  /// many columns, and the second side's sums take the place of the other four tokens. That halves the work on scales.
  int side = 0;

  int tokens() const { return side > 0 ? kSidedTokens : kGemvTokens; }
  int bytes() const { return (columns + kLineBytes) * tokens(); }
};
/// The `side` that suits these weights.
int side_columns(const Products& p);

void quantise_units(const Case& c, const Products& p, const UnitLayout& layout, const Expr& address);
/// The same for each tile of eight sorted tokens, whose units follow those of the tile before.
void quantise_tiles(const Case& c, const Products& p, const TokenOrder& order, const UnitLayout& layout,
                    const Expr& address);
/// Where K is not whole units, the last reaches back into the one before, and has zeros for those columns.
Value first_column_of(const Products& p, int unit, const Value& number);
/// `unit` is where the quantised unit lies. With sides, a product gives a lane only two sums: those of the row
/// quad + 8 (quarter / 2), for the tokens 2 (quarter % 2) and the next.
UnitProduct block_unit(Frame& k, const Products& p, const StagedGrids& grids, const UnitLayout& layout,
                       const Address& unit);
/// That unit's part of the sum which the input's scale needs.
Value unit_statistic(Frame& k, const UnitLayout& layout, const Address& unit, const Value& token);

}  // namespace kgen
