// What the attention schedules on the tensor cores share.
//
// The query heads that share a key head are rows of the same tile: row r is query r / share and head r % share of the
// group. So one read of the keys serves them all, and a single query is just a short tile.
#pragma once

#include "compiler/plan/selection.h"
#include "compiler/schedules/attention/sequences.h"
#include "compiler/tiles/tiles.h"

namespace kgen {

/// The shapes of one `attention`. In the tuned schedules every count of rows or keys is from 1 to kMostAttentionRows.
struct AttentionShape {
  AttentionShape(const Case& c, Group fused);

  NodeId operand(AttentionOperand::Index which) const { return op.operands[which]; }
  bool has(AttentionOperand::Index which) const { return operand(which) != kAbsent; }
  int size_of(AttentionOperand::Index cache) const { return cache == AttentionOperand::kV ? value_size : size; }
  /// Of a step's keys or values in shared memory.
  TileLayout layout(AttentionOperand::Index cache, int keys) const {
    return {keys, std::max(size_of(cache) * 2, kPanel)};
  }
  Expr share() const { return Expr(heads) / groups; }
  /// Tiles of `rows` rows, for all sequences and groups. With packed queries some turn out empty.
  Expr items(int rows) const;

  Group group;
  const Node& op;
  DType type;  ///< f16 or bf16, which the tensor cores take.
  int size;    ///< Of a head of queries or keys; 0 if it is not fixed.
  int value_size;
  Dim heads, groups, batch;
  Dim queries;  ///< Of all sequences.
  Dim page, capacity;
};

constexpr int64_t kMostAttentionRows = 1 << 30;

std::vector<Task> attention_tasks(const Case& c, const Step& step);

Offer attention_portable(const Case& c, const Step& step);
/// For many queries.
Offer attention_wgmma(const Case& c, const Step& step);
Offer attention_mma(const Case& c, const Step& step);
/// For a few queries of each sequence: warps and blocks split the keys.
Offer attention_split(const Case& c, const Step& step);

/// The offer of a schedule on the tensor cores, which declines what those cannot take.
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
  };
  static constexpr int64_t kNoRow = 0xffffffff;
  /// Finds `count` keys from `first`, one in each lane. Those outside `begin` and `limit` have no row.
  Run locate(const Value& first, int count, const Value& limit) const;
  /// A warp brings a run of a cache to the rows of `tile` from `first_row`, with zeros for keys that have no row. If
  /// `copies(operand)` it only starts cp.async copies.
  void fetch(AttentionOperand::Index cache, const Run& run, int count, const Value& tile, const TileLayout& layout,
             const Value& first_row, bool unrolled) const;
  static bool copies(Frame& k, const AttentionShape& a, NodeId operand);

  Value sequence, group;
  Value live_rows;  ///< May be 0.
  Value length;
  Value begin, end;  ///< Of the keys that any row sees.

 private:
  Frame& k_;
  const AttentionShape& a_;
  Value first_query_, query_count_, first_row_, window_;
};

/// The online softmax of a warp's 16 rows, on fragments of scores.
class Softmax {
 public:
  /// Reads the queries.
  Softmax(Frame& k, const AttentionShape& a, const QueryTile& tile, const Value& first_row);

  /// An A fragment, for 16 columns of the head.
  Values query(int step) const { return part(queries_, 4 * step, 4); }

  /// With pages: one word for each run of `run` keys, with a bit for each key that has a row.
  struct Presence {
    Values words;
    int run = 0;
  };
  /// Turns the scores of the keys from `first_key` into weights. Returns what the two rows' earlier sums fade by.
  std::array<Value, 2> weigh(Vars& scores, const Value& first_key, const Presence& presence);
  /// The weights as A fragments.
  Values fragments(const Vars& weights) const;
  static void fade(Vars& sums, const std::array<Value, 2>& by);

  /// Of a row: the exponent, in base 2, that its weights are relative to, and their sum.
  Value exponent(int half) const;
  Value total(int half) const;
  /// Divides by the totals, and runs the epilogue.
  void finish(const Vars& sums);

 private:
  void read_queries();
  void cap(Vars& scores);
  void for_each_score(NodeId operand, Vars& scores, const Value& first_key,
                      const std::function<Value(size_t, const Value&)>& changed);
  void mask(Vars& scores, const Value& first_key, const Presence& presence);

  Frame& k_;
  const AttentionShape& a_;
  const QueryTile& tile_;
  Value first_row_;
  Values queries_;
  std::array<Value, 2> scale_;  ///< From the product of a query and a key to a score; positive.
  std::array<Value, 2> rate_;   ///< From what `weigh` makes of that product to an exponent; positive.
  std::array<Value, 2> score_rows_;
  std::array<std::pair<Value, Value>, 2> visible_;
  Vars top_, total_;
};

/// What the sums of a row of the result are multiplied by: 1 / total, with the sink of its head among the weights. It
/// is 0 for a row that saw no key.
Value normaliser(Frame& k, const AttentionShape& a, const Value& row, const Value& exponent, const Value& total);

}  // namespace kgen
