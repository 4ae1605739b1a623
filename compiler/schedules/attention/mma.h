// Flash attention by the products of single warps, on the tensor cores or the plain ones. A warp has 16 rows of queries
// in registers, and keys and values come through a few stages of shared memory.
#pragma once

#include "compiler/schedules/attention/softmax.h"
#include "compiler/tiles/stager.h"

namespace kgen {

struct AttentionTiles {
  /// What the warps of a block divide among themselves. With kRows they share each step's keys. Otherwise they share
  /// their rows, and each brings what it multiplies.
  enum Division : uint8_t { kRows, kKeys, kColumns };

  Division division;
  int warps = 4;
  int run;  ///< Keys that a warp brings in a step.
  int stages = 2;

  int rows() const { return division == kRows ? kWarpRows * warps : kWarpRows; }
  /// Of a step.
  int keys() const { return division == kColumns ? run : run * warps; }
  int head_parts() const { return division == kColumns ? warps : 1; }
  /// A stage has a run of rows for each warp.
  TileLayout layout(const AttentionShape& a, AttentionOperand::Index cache) const {
    return {.rows = run * warps, .row_bytes = a.size_of(cache) / head_parts() * 2};
  }
  int stage_bytes(const AttentionShape& a) const {
    return layout(a, AttentionOperand::kK).bytes() + layout(a, AttentionOperand::kV).bytes();
  }
  /// All of MmaAttention's shared memory.
  int bytes(const AttentionShape& a) const;

  /// Whether the warps are to divide the head. They must where its sums would not fit a warp's registers.
  static bool divides_head(const Case& c, const AttentionShape& a, bool prefers);
  /// Gives up stages, keys and warps until it takes at most `limit` bytes, or is as small as it can be.
  void shrink_to(const Case& c, const AttentionShape& a, int limit);
};

/// Whether the smallest tiles fit, or the calls for which the card has room for them.
Expr has_room_for_attention(const Case& c, const AttentionShape& a);

class MmaAttention {
 public:
  MmaAttention(Frame& k, const AttentionShape& a, const AttentionTiles& t);

  /// The stages' memory, which is free after `attend` and a barrier.
  int scratch() const { return base_; }
  HeadPart head_part() const;

  /// Asks L2 for the first steps' keys and values.
  void prefetch(const QueryTile& tile, const Value& part, const Value& parts);
  /// Over steps `part`, `part + parts` and so on. `finish` gets the softmax and the sums, not yet divided.
  void attend(const QueryTile& tile, const Value& part, const Value& parts,
              const std::function<void(Softmax&, const RegisterTile&)>& finish);

 private:
  Value first_key(const QueryTile& tile, const Value& part) const {
    return (tile.begin / t_.keys() + part) * t_.keys();
  }
  QueryTile::Run own_run(const QueryTile& tile, const Value& first) const;
  SharedTile tile_of(AttentionOperand::Index cache, const Value& stage) const;
  void fetch(const QueryTile& tile, const Value& first, const Value& stage);
  void refill(const QueryTile& tile, const Value& first, const Value& stride, const Value& stage);
  void add_other_columns(RegisterTile& scores);
  void step(Softmax& softmax, const Value& first, const Value& stage, RegisterTile& sums);

  Frame& k_;
  const AttentionShape& a_;
  AttentionTiles t_;
  Stager stager_;
  int base_, presence_, exchange_;
};

}  // namespace kgen
