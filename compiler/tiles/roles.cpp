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
