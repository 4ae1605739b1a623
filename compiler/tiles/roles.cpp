#include "compiler/tiles/roles.h"

namespace kgen {

void Roles::run(Builder& k, const Role& produce, const Role& consume) const {
  constexpr int kRegistersOfAPosition = 504;  // That the same thread of all warpgroups has, in units of 8.
  const Value warp = uniform_warp(k);
  k.when(
      warp >= consumers * kGroupWarps,
      [&] {
        if (consumer_registers > 0)
          k.run("registers.release", {kRegistersOfAPosition - consumers * consumer_registers});
        produce(warp % kGroupWarps);
      },
      [&] {
        if (consumer_registers > 0) k.run("registers.claim", {consumer_registers});
        consume(warp);
      });
}

std::vector<RegisterTile> add_teams(Builder& k, const Value& team, const ConsumerBarrier& barrier, int scratch,
                                    const std::vector<const RegisterTile*>& sums) {
  const int half = sums[0]->columns() / 2;
  const auto place = [&](const Value& thread, size_t tile, int first) {
    return thread * 16 + (scratch + (static_cast<int>(tile) * half + first) / 8 * barrier.threads() * 16);
  };
  const auto half_of = [&](size_t tile, int first, const Value& is_first) {
    Values values = sums[tile]->read(first);
    const Values later = sums[tile]->read(half + first);
    for (size_t i = 0; i < values.size(); i++) values[i] = select(is_first, values[i], later[i]);
    return values;
  };
  barrier.sync();
  for (size_t tile = 0; tile < sums.size(); tile++)
    for (int first = 0; first < half; first += 8)
      k.store(Space::kShared, place(k.thread(), tile, first), half_of(tile, first, team == 1));
  barrier.sync();
  const Value partner = (k.thread() + barrier.threads() / 2) % barrier.threads();
  std::vector<RegisterTile> totals;
  for (size_t tile = 0; tile < sums.size(); tile++) {
    RegisterTile& total = totals.emplace_back(k, half);
    for (int first = 0; first < half; first += 8) {
      Values values = half_of(tile, first, team == 0);
      const Values more = k.load(Space::kShared, Type::kF32, place(partner, tile, first), 4);
      for (size_t i = 0; i < values.size(); i++) values[i] = values[i] + more[i];
      total.write(values, first);
    }
  }
  return totals;
}

void Turns::await(const Value& warp) const {
  if (enabled_) k_.run("barrier.group", {warp / kGroupWarps + first_, 2 * kWarpgroup});
}

void Turns::pass(const Value& warp) const {
  if (enabled_) k_.run("barrier.arrive", {first_ + 1 - warp / kGroupWarps, 2 * kWarpgroup});
}

void Turns::during(const Value& warp, const Builder::Body& body) const {
  k_.when(warp >= kGroupWarps, [&] { pass(warp); });
  body();
  // The last turn that was passed on must be taken, or its barrier would stay open.
  k_.when(warp < kGroupWarps, [&] { await(warp); });
}

void Turns::take(const Value& warp, const Builder::Body& body) const {
  await(warp);
  body();
  pass(warp);
}

void sync_cluster(Builder& k) {
  k.run("barrier.cluster.arrive");
  k.run("barrier.cluster.wait");
}

}  // namespace kgen
