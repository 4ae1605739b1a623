// The producer of attention by wgmma: a warpgroup that streams keys and values through two rings, or through one if the
// values are part of the keys. Each of its warps brings a quarter of a step's keys.
#pragma once

#include "compiler/schedules/attention/softmax.h"
#include "compiler/tiles/ring.h"

namespace kgen {

class KeyFeed {
 public:
  struct Plan {
    int keys;         ///< Of a step.
    int key_warps;    ///< That read the keys.
    int value_warps;  ///< That read the values, which all of the former do.
    bool one_ring;    ///< The values are read from the keys' stages.
  };
  /// The whole block constructs it.
  KeyFeed(Frame& k, const AttentionShape& a, const Plan& plan);

  /// A persistent block's tiles of `rows` rows, in the same order for all of its warps.
  void for_each_tile(int rows, const std::function<void(const QueryTile&)>& body);

  /// A tile that sees no key still takes one step, in which all is masked.
  Value first_key(const QueryTile& tile) const { return tile.begin / keys_ * keys_; }
  void produce(const QueryTile& tile, const Value& warp);

  /// The consumers' side of the rings. With one ring, a warp acquires and releases only one of the two in a step.
  SharedTile acquire(AttentionOperand::Index cache);
  void release(AttentionOperand::Index cache) { ring(cache).release(); }
  /// Of the keys that `acquire` gave.
  Softmax::Presence presence(const SharedTile& keys);

 private:
  TileLayout layout(AttentionOperand::Index cache) const { return a_.layout(cache, keys_); }
  Ring& ring(AttentionOperand::Index cache) { return cache == AttentionOperand::kK ? rings_.front() : rings_.back(); }
  Value presence_of(const Value& stage) const;
  std::optional<TileSource> source_of(AttentionOperand::Index cache);
  void prefetch_queries(const QueryTile& tile);
  void fill(AttentionOperand::Index cache, const QueryTile& tile, const QueryTile::Run& run, const Value& present,
            const Value& warp);

  Frame& k_;
  const AttentionShape& a_;
  int keys_;
  int run_;  ///< Keys that one warp brings.
  int box_;  ///< Keys of one tile copy.
  int stages_;
  std::vector<AttentionOperand::Index> caches_;
  std::vector<Ring> rings_;
  int presence_;
  std::array<std::optional<TileSource>, 2> sources_;
};

}  // namespace kgen
