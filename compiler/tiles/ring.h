// A ring of stages in shared memory, which producers fill by asynchronous copies while others drain it.
#pragma once

#include "compiler/tiles/tile_source.h"

namespace kgen {

class Ring {
 public:
  struct Plan {
    int stages;
    int stage_bytes;
    int in_flight = stages;  ///< Stages that may be on their way at once. Small loads queue behind them.
    int copiers = 1;         ///< Arrivals that announce a stage.
    int consumer_warps;
    bool evict_first = false;
    int cluster = 1;         ///< Blocks that fill one another's stages, so that all must have freed one.
    int producer_warps = 1;  ///< That share out the copiers of `fill`.
    /// The first producer warp sets the ring up by itself, so that nobody else's start waits for that.
    bool opened_by_producer = false;
  };
  static constexpr int kMostStages = 16;
  static constexpr int kOverheadBytes = kMostStages * 16 + 128;

  /// Stages that may be swizzled tiles start on 1 KiB.
  static int alignment_for(int stage_bytes) { return stage_bytes % 1024 == 0 ? 1024 : 128; }
  /// How many stages fit beside the shared memory that the function has reserved so far.
  static int most_stages(Builder& k, int limit, int stage_bytes);

  /// The whole block must construct it. It ends with a barrier, unless it is `opened_by_producer`.
  Ring(Builder& k, const Plan& plan);
  /// For such a ring, that warp calls `open` first. All others call `join` before their first stage, and it is a
  /// barrier among them too.
  void open();
  void join();

  struct Stage {
    Value data;
    Value barrier;  ///< Which the copiers arrive at, and which counts their bytes.
  };
  /// Each producer warp calls this for every stage. It waits for the next to be free.
  Stage claim();
  /// Each consumer warp calls these for every stage. It may hold several; `release` frees the oldest.
  Value acquire();
  void release();
  /// Comes between a warp's last ordinary load from a stage and its release. Without it the loads may still be on
  /// their way when the copy engine refills the stage. wgmma needs none, since it reads by the copy engine's path.
  void fence_loads();

  /// One thread starts these copies into a stage that it has claimed, and announces their bytes.
  void load(const Stage& stage, const std::vector<TileCopy>& copies);
  /// The same where `count` lanes, those that are `active`, each have such copies. The first lane is one of them.
  void load_by_lanes(const Stage& stage, const std::vector<TileCopy>& copies, int count, const Value& active);
  /// The whole warp announces a stage that it has filled by stores or by cp.async.
  void publish(const Stage& stage);

  /// Each whole producer warp calls this. Each copier brings `bytes`, perhaps none, from `source` to `offset` in the
  /// next free stage. All three are multiples of 16.
  void fill(const Value& offset, const Value& source, const Value& bytes);

  /// After its last stage, the producer warp waits until that has arrived.
  void await_arrivals();

  /// Acquires a stage, lets `use` load from its address, and releases it. With the count of all stages that will ever
  /// be filled, it saves the release of those that are not filled again.
  void drain(const std::function<void(Value)>& use, const std::optional<Value>& total = std::nullopt);

 private:
  /// A stage, and the parity of the turn around the ring.
  struct Cursor {
    Var stage, parity;
  };
  void expect(const Stage& stage, const std::vector<TileCopy>& copies, int times);
  void start_copies(const Stage& stage, const std::vector<TileCopy>& copies);
  Cursor start();
  void advance(Cursor& cursor) const;
  Value full(const Cursor& cursor) const { return cursor.stage * 8 + barriers_; }
  Value empty(const Cursor& cursor) const { return full(cursor) + plan_.stages * 8; }
  Value data(const Cursor& cursor) const { return cursor.stage * plan_.stage_bytes + data_; }

  Builder& k_;
  Plan plan_;
  int data_;
  int barriers_;
  Cursor next_;      ///< Each thread has one role, so both share it.
  Cursor oldest_;    ///< The producer's oldest in flight, or the consumer's oldest held.
  Var passed_;       ///< The stages that the producer has claimed, or that the consumer has drained.
  int opening_ = 0;  ///< The number of the barrier between `open` and `join`.
};

}  // namespace kgen
