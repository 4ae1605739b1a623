// Warps with different jobs in one block, and the barriers among them.
#pragma once

#include "ir/thread/builder.h"

namespace kgen {

constexpr int kWarpgroup = 128;
constexpr int kGroupWarps = kWarpgroup / kWarpSize;

/// The thread's warp, in a form that the assembler knows to be the same in all lanes.
inline Value uniform_warp(Builder& k) { return k.shuffle("from", k.warp(), 0); }

/// The first warpgroups of a block consume, and the warps after them produce.
struct Roles {
  int consumers;
  /// For each of their threads. If it is set, the producers are a whole warpgroup, and give up their registers.
  int consumer_registers = 0;

  /// Each role gets the number of its warp among those of the role.
  using Role = std::function<void(const Value& warp)>;
  void run(Builder& k, const Role& produce, const Role& consume) const;
};

/// A barrier of the first warps of a block.
class ConsumerBarrier {
 public:
  ConsumerBarrier(Builder& k, int warps) : k_(k), number_(k.barrier_numbers(1)), threads_(warps * kWarpSize) {}

  void sync() const { k_.run("barrier.group", {number_, threads_}); }

 private:
  Builder& k_;
  int number_;
  int threads_;
};

/// One barrier for each of the first `warpgroups` warpgroups.
class WarpgroupBarriers {
 public:
  WarpgroupBarriers(Builder& k, int warpgroups) : k_(k), first_(k.barrier_numbers(warpgroups)) {}

  void sync(const Value& warp) const { k_.run("barrier.group", {warp / kGroupWarps + first_, kWarpgroup}); }

 private:
  Builder& k_;
  int first_;
};

/// Makes two warpgroups take turns, if it is enabled.
class Turns {
 public:
  Turns(Builder& k, bool enabled) : k_(k), enabled_(enabled), first_(k.barrier_numbers(2)) {}

  /// Encloses all turns. The first warpgroup has the first.
  void during(const Value& warp, const Builder::Body& body) const;
  void take(const Value& warp, const Builder::Body& body) const;

 private:
  void await(const Value& warp) const;
  void pass(const Value& warp) const;

  Builder& k_;
  bool enabled_;
  int first_;
};

/// A barrier of all blocks of the cluster.
void sync_cluster(Builder& k);

}  // namespace kgen
