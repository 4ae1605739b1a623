// The schedules of products with many tokens.
#pragma once

#include "compiler/schedules/gemm/operands.h"

namespace kgen {

constexpr int64_t kLongestAxis = 1 << 30;

/// The calls that the GEMMs can take, and the others. On the tensor cores and in a grouped product, no axis may be
/// empty or longer than kLongestAxis.
std::pair<Case, Case> within_gemm_limits(const Case& c, const Products& p);

/// Block weights, by wgmma.
Offer gemm_blocks(const Case& c, const Step& step);
/// Block weights with so many tokens that it pays to decode them once, and then to run `gemm_wgmma`.
Offer gemm_unpacked(const Case& c, const Step& step);
/// Dense weights, by wgmma.
Offer gemm_wgmma(const Case& c, const Step& step);
/// Block weights, on the 8-bit tensor cores.
Offer gemm_int8(const Case& c, const Step& step);
Offer gemm_mma(const Case& c, const Step& step);
Offer gemm_dp4a(const Case& c, const Step& step);
/// Few outputs, with the precision of f32, on the tensor cores.
Offer gemm_narrow(const Case& c, const Step& step);
/// On the plain cores, for any type.
Offer gemm_tiled(const Case& c, const Step& step);
/// The same in one variant, for calls that are rare.
Offer gemm_small_tiles(const Case& c, const Step& step);

/// Why the tensor cores cannot take these products, if they cannot.
std::optional<Offer> decline_tensor_cores(const Case& c, const Products& p);
/// The operands are prepared once, and `build` gets each group by itself. `unpacks` is as `Operands` takes it.
Offer offer_tensor_cores(const Products& p, void (*build)(const Case&, const Products&, const Operands&),
                         Operands::Rows rows = Operands::Rows::kMustFollow, const Expr& unpacks = 0);

/// The calls for which tiles of 32, of 64 and of 128 tokens are best. Experts are judged by their mean load.
std::array<Case, 3> by_token_count(const Case& c, const Products& p);

/// A size of tile, with the time that one takes, in any unit.
struct TileOption {
  Expr tiles;
  int cost;
};
/// For each option, from small to large, the calls that it serves best.
std::vector<Case> by_tile(const Case& c, const std::vector<TileOption>& options);

}  // namespace kgen
