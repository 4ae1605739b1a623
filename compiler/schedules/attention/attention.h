// What the tuned attention schedules share.
//
// The query heads that share a key head are rows of the same tile: row r is query r / share and head r % share of the
// group. So one read of the keys serves them all, and a single query is just a short tile.
#pragma once

#include "compiler/plan/selection.h"
#include "compiler/schedules/attention/sequences.h"
#include "compiler/tiles/register_tile.h"
#include "compiler/tiles/shared_tile.h"

namespace kgen {

/// The shapes of one `attention`. In the tuned schedules every count of rows or keys is from 1 to kMostAttentionRows.
struct AttentionShape {
  AttentionShape(const Case& c, Group fused);

  NodeId operand(AttentionOperand::Index which) const { return op.operands[which]; }
  bool has(AttentionOperand::Index which) const { return operand(which) != kAbsent; }
  int size_of(AttentionOperand::Index cache) const { return cache == AttentionOperand::kV ? value_size : size; }
  /// Of a step's keys or values in shared memory.
  TileLayout layout(AttentionOperand::Index cache, int keys) const {
    return {.rows = keys, .row_bytes = size_of(cache) * 2};
  }
  /// Those that are brought to shared memory.
  std::vector<AttentionOperand::Index> caches() const;
  /// Of the keys and values of a step.
  int step_bytes(int keys) const;
  int largest_size() const { return std::max(size, value_size); }
  /// Whether each of four warps can take whole fragments of a head.
  bool divides_among_warps() const { return size % 64 == 0 && value_size % 64 == 0; }
  /// The most keys that a query sees, as far as the host knows.
  Expr reach() const { return window_keys == kUnbounded ? Expr(capacity) : min(capacity, window_keys); }
  Expr share() const { return Expr(heads) / groups; }
  /// Tiles of `rows` rows, for all sequences and groups. With packed queries some turn out empty.
  Expr items(int rows) const;

  Group group;
  const Node& op;
  DType type;  ///< f16 or bf16, in which tiles hold the keys and values.
  int size;    ///< Of a head of queries or keys; 0 if it is not fixed.
  int value_size;
  Dim heads, groups, batch;
  Dim queries;  ///< Of all sequences.
  Dim page, capacity;
  int64_t window_keys = kUnbounded;  ///< The most that a query sees through a window of a fixed size.
  /// The values are the first columns of the keys, as in latent attention, so that one tile holds both.
  bool values_in_keys;
};

constexpr int64_t kMostAttentionRows = 1 << 30;
/// The sums of a larger head do not fit the registers of one warp.
constexpr int kLargestWholeHead = 256;

std::vector<Task> attention_tasks(const Case& c, const Step& step);

Offer attention_portable(const Case& c, const Step& step);
/// For many queries.
Offer attention_wgmma(const Case& c, const Step& step);
Offer attention_mma(const Case& c, const Step& step);
/// For a few queries of each sequence: warps and blocks split the keys.
Offer attention_split(const Case& c, const Step& step);

/// The offer of a tuned schedule, which declines what those cannot take.
Offer offer_attention(const Case& c, const Step& step, void (*build)(const Case&, const AttentionShape&));

/// One tile of rows, and the keys that it sees. All values are u32 and the same in every thread.
class QueryTile {
 public:
  /// Within a sequence, tiles of later queries come first, since under a causal mask they take longest.
  QueryTile(Frame& k, const AttentionShape& a, int rows, const Value& item);

  /// Of a row of the tile. One past the last live row stands for the last.
  Value tensor_row(const Value& row) const;
  std::pair<Value, Value> visible(const Value& row) const;

  struct Run {
    Value position;
    Value row;  ///< In k and v; kNoRow for a key that must not be read.
    Value page;
    int count;
  };
  static constexpr int64_t kNoRow = 0xffffffff;
  /// Finds `count` keys from `first`, one in each lane. Those outside `begin` and `limit` have no row.
  Run locate(const Value& first, int count, const Value& limit) const {
    return locate(first, count, limit, page_of(first, count));
  }
  /// Its two halves, for a schedule that reads the page table a step ahead.
  Value page_of(const Value& first, int count) const;
  Run locate(const Value& first, int count, const Value& limit, const Value& page) const;
  struct Destination {
    SharedTile tile;
    Value first_row;
  };
  /// A warp brings a run of a cache, with zeros for keys that have no row. If `copies(operand)` it only starts cp.async
  /// copies. A warp with registers to spare is `roomy`, and has more loads on their way at once.
  void fetch(AttentionOperand::Index cache, const Run& run, const Destination& to, bool roomy) const;
  static bool copies(Frame& k, const AttentionShape& a, NodeId operand);

  Value sequence, group;
  Value live_rows;  ///< May be 0.
  Value length;
  Value begin, end;  ///< Of the keys that any row sees.

 private:
  void copy_panels(NodeId operand, const Run& run, const Destination& to) const;

  Frame& k_;
  const AttentionShape& a_;
  Value first_query_, query_count_, first_row_, window_;
};

}  // namespace kgen
