// Products of one warp: by mma where the target has it, and for 16-bit tiles on the plain cores elsewhere.
#pragma once

#include "compiler/tiles/register_tile.h"
#include "compiler/tiles/shared_tile.h"

namespace kgen {

/// What the tensor cores' instructions call a type. f32 stands for TF32.
std::string_view operand_name(DType type);

/// Four 8 × 8 matrices of 16-bit elements. Lanes 8 i to 8 i + 7 give the rows of the i-th.
Values load_matrices(Builder& k, const Value& address, bool transposed = false);

/// `sums` + a × b by mma, for 16 rows and 8 columns. For each unit along K, of which there are one or two, `a` has two
/// words and `b` one.
Values multiply_add(Frame& k, DType type, const Values& a, const Values& b, Values sums);

/// Whether the target's mma takes this 16-bit type.
bool has_mma_for(const Case& c, DType type);

/// sums += a × b, in a 16-bit type. `sums` has a multiple of 16 columns. The rows of `b` count from `first_unit` on.
void add_product(Frame& k, DType type, const Fragments& a, const SharedTile& b, Along along, RegisterTile& sums,
                 const Value& first_unit = Value::u32(0));

}  // namespace kgen
