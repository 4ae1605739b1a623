// Adds up a tile that several warpgroups have summed over different parts of K. They are the first `teams` of each
// block of a cluster. Each ends with the totals of its own run of the columns.
#pragma once

#include "compiler/tiles/register_tile.h"
#include "compiler/tiles/roles.h"

namespace kgen {

class TeamSums {
 public:
  /// The whole block constructs it. With one team it is of no use, and costs nothing.
  TeamSums(Builder& k, int teams, int cluster, int columns);

  /// Every team calls this once, and every other warp `stand_by`.
  RegisterTile add(const RegisterTile& sums);
  void stand_by();

  /// Of the calling team's run.
  Value first_column() const { return own_number() * own_columns_; }

 private:
  Value own_number() const { return k_.block() % cluster_ * teams_ + k_.thread() / kWarpgroup; }
  /// In the block of team `to`: where the `sender`-th of the other teams puts eight columns.
  Value place(const Value& to, const Value& sender, int first) const;

  Builder& k_;
  int teams_;
  int cluster_;
  int own_columns_;
  int inbox_;
  ConsumerBarrier barrier_;
};

}  // namespace kgen
