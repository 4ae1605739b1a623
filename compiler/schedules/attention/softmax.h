// The online softmax of a warp's 16 rows, which all tuned schedules of attention share.
#pragma once

#include "compiler/schedules/attention/attention.h"

namespace kgen {

/// The one of `count` equal runs of a head's columns that a warp works on.
struct HeadPart {
  int count = 1;
  Value number = Value::u32(0);
};

class Softmax {
 public:
  /// Reads the queries.
  Softmax(Frame& k, const AttentionShape& a, const QueryTile& tile, const Value& first_row, const HeadPart& part = {});

  const Fragments& queries() const { return queries_; }

  /// With pages: one word for each run of `run` keys, with a bit for each key that has a row.
  struct Presence {
    Values words;
    int run = 0;
  };
  /// Turns the scores of the keys from `first_key` into weights. Returns what the rows' earlier sums fade by.
  RowVector weigh(RegisterTile& scores, const Value& first_key, const Presence& presence);

  /// Of a row: the exponent, in base 2, that its weights are relative to, and their sum.
  Value exponent(int half) const;
  Value total(int half) const;
  /// What the rows' sums are to be multiplied by at the end.
  RowVector normalisers() const;
  /// Divides by the totals, and runs the epilogue.
  void finish(const RegisterTile& sums);

 private:
  Values read_query(int half, const Value& scale);
  void cap(RegisterTile& scores);
  void for_each_score(NodeId operand, RegisterTile& scores, const Value& first_key,
                      const std::function<Value(Cell, const Value&)>& changed);
  void mask(RegisterTile& scores, const Value& first_key, const Presence& presence);
  void adjust(RegisterTile& scores, const Value& first_key);

  Frame& k_;
  const AttentionShape& a_;
  const QueryTile& tile_;
  Value first_row_;
  HeadPart part_;
  Fragments queries_;
  RowVector scale_;  ///< From the product of a query and a key to a score; positive.
  RowVector rate_;   ///< From what `weigh` makes of that product to an exponent; positive.
  RowVector score_rows_;
  std::array<std::pair<Value, Value>, 2> visible_;
  Vars top_, total_;
};

/// What the sums of a row of the result are multiplied by: 1 / total, with the sink of its head among the weights. It
/// is 0 for a row that saw no key.
Value normaliser(Frame& k, const AttentionShape& a, const Value& row, const Value& exponent, const Value& total);

/// Scales a warp's sums, which start at `first` among the tile's rows and the head's columns, and runs the epilogue.
void finish_sums(Frame& k, const AttentionShape& a, const QueryTile& tile, const Index& first, const RegisterTile& sums,
                 const RowVector& factors);

}  // namespace kgen
