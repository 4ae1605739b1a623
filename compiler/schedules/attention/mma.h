// Flash attention by the products of single warps, on the tensor cores or the plain ones. A warp has 16 rows of queries
// in registers, and keys and values come through a few stages of shared memory.
#pragma once

#include "compiler/schedules/attention/softmax.h"
#include "compiler/tiles/stager.h"

namespace kgen {

struct AttentionTiles {
  /// What the warps of a block divide among themselves. With kKeys each brings the keys that it multiplies. Otherwise
  /// they share each step's keys.
  enum Division : uint8_t { kRows, kKeys, kColumns };

  Division division;
  int warps = 4;
  int run;  ///< Keys that a warp looks up in a step. With kColumns all warps look up the same.
  int stages = 2;

  int rows() const { return division == kRows ? kWarpRows * warps : kWarpRows; }
  /// Of a step.
  int keys() const { return division == kColumns ? run : run * warps; }
  int head_parts() const { return division == kColumns ? warps : 1; }
  int stage_bytes(const AttentionShape& a) const { return a.step_bytes(keys()); }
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

  /// The steps that a block takes of its tile.
  struct Steps {
    Value first_key;
    Value stride;  ///< In keys.
    Values pages;  ///< Of the lane's own key, in as many of the first steps as there are stages.
  };
  /// Steps `part`, `part + parts` and so on. It reads only the page table.
  Steps find_steps(const QueryTile& tile, const Value& part, const Value& parts);
  /// Asks L2 for the keys and values of the first step.
  void prefetch(const QueryTile& tile, const Steps& steps);
  /// `finish` gets the softmax and the sums, not yet divided.
  void attend(const QueryTile& tile, const Steps& steps,
              const std::function<void(Softmax&, const RegisterTile&)>& finish);

 private:
  /// A step's first key, and the page of the lane's own key.
  struct Keys {
    Value first, page;
  };
  Value own_first(const Value& first) const;
  Keys keys_from(const QueryTile& tile, const Value& first) const;
  QueryTile::Run own_run(const QueryTile& tile, const Keys& keys) const;
  SharedTile tile_of(AttentionOperand::Index cache, const Value& stage) const;
  void fetch(const QueryTile& tile, const Keys& keys, const Value& stage);
  void refill(const QueryTile& tile, const Keys& keys, const Value& stage);
  void add_other_columns(RegisterTile& scores);
  void step(Softmax& softmax, const Value& first, const Value& stage, RegisterTile& sums);

  Frame& k_;
  const AttentionShape& a_;
  AttentionTiles t_;
  Stager stager_;
  int base_, presence_, exchange_;
};

}  // namespace kgen
