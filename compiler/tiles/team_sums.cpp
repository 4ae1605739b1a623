#include "compiler/tiles/team_sums.h"

namespace kgen {
namespace {

constexpr int kThreadBytes = 16;  // Of eight columns.
constexpr int kColumnBytes = kWarpgroup * kThreadBytes / 8;

}  // namespace

TeamSums::TeamSums(Builder& k, int teams, int cluster, int columns)
    : k_(k),
      teams_(teams),
      cluster_(cluster),
      own_columns_(columns / (teams * cluster)),
      inbox_(k.shared(int64_t{teams} * (teams * cluster - 1) * own_columns_ * kColumnBytes)),
      barrier_(k, teams * kGroupWarps) {
  // A block can be written to only once it has started.
  if (cluster > 1) k.run("barrier.cluster.arrive");
}

Value TeamSums::place(const Value& to, const Value& sender, int first) const {
  const Value slot = to % teams_ * (teams_ * cluster_ - 1) + sender;
  return (slot * own_columns_ + first) * kColumnBytes + k_.thread() % kWarpgroup * kThreadBytes + inbox_;
}

void TeamSums::stand_by() {
  if (cluster_ == 1) return;
  k_.run("barrier.cluster.wait");
  sync_cluster(k_);
}

RegisterTile TeamSums::add(const RegisterTile& sums) {
  const int all = teams_ * cluster_;
  const Value own = own_number();
  RegisterTile totals(k_, own_columns_);
  if (cluster_ > 1) k_.run("barrier.cluster.wait");
  for (int to = 0; to < all; to++) {
    for (int first = 0; first < own_columns_; first += 8) {
      const Values values = sums.read(to * own_columns_ + first);
      const auto send = [&] {
        const Value address = place(Value::u32(to), (own + (all - 1 - to)) % all, first);
        if (cluster_ == 1) {
          k_.store(Space::kShared, address, values);
        } else {
          k_.run("store.cluster", {address, to / teams_, values[0], values[1], values[2], values[3]});
        }
      };
      k_.when(own == to, [&] { totals.write(values, first); }, send);
    }
  }
  cluster_ > 1 ? sync_cluster(k_) : barrier_.sync();
  for (int first = 0; first < own_columns_; first += 8) {
    Values total = totals.read(first);
    for (int sender = 0; sender < all - 1; sender++) {
      const Values more = k_.load(Space::kShared, Type::kF32, place(own, Value::u32(sender), first), 4);
      for (size_t i = 0; i < total.size(); i++) total[i] = total[i] + more[i];
    }
    totals.write(total, first);
  }
  return totals;
}

}  // namespace kgen
