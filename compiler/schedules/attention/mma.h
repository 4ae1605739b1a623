// Flash attention by mma. A warp has 16 rows of queries in registers, and keys and values come through a few stages of
// shared memory. Either the warps have different rows and share each step's keys, or they share the rows and each
// brings and takes its own keys.
#pragma once

#include "compiler/schedules/attention/attention.h"

namespace kgen {

class MmaAttention {
 public:
  struct Tiles {
    int warps;
    int keys;  ///< Of a step.
    int stages;
    bool split;  ///< The warps share their rows.

    int rows() const { return split ? 16 : 16 * warps; }
  };

  MmaAttention(Frame& k, const AttentionShape& a, const Tiles& t);

  /// Bytes of one stage.
  static int stage_bytes(const AttentionShape& a, int keys) {
    return a.layout(AttentionOperand::kK, keys).bytes() + a.layout(AttentionOperand::kV, keys).bytes();
  }
  /// The stages' memory, which is free after `attend` and a barrier.
  int scratch() const { return base_; }

  /// Asks L2 for the first steps' keys and values.
  void prefetch(const QueryTile& tile, const Value& part, const Value& parts);
  /// Over steps `part`, `part + parts` and so on. `finish` gets the softmax and the sums, not yet divided.
  void attend(const QueryTile& tile, const Value& part, const Value& parts,
              const std::function<void(Softmax&, const Vars&)>& finish);

 private:
  Value first_key(const QueryTile& tile, const Value& part) const { return (tile.begin / t_.keys + part) * t_.keys; }
  Value stage_at(const Value& stage) const { return stage * stage_bytes(a_, t_.keys) + base_; }
  void fetch(const QueryTile& tile, const Value& first, const Value& stage);
  void step(Softmax& softmax, const Value& first, const Value& stage, Vars& sums);

  Frame& k_;
  const AttentionShape& a_;
  Tiles t_;
  TileLayout keys_, values_;
  int run_;  ///< Keys that a warp brings.
  int base_, presence_;
};

}  // namespace kgen
