// The fast way out of the wgmma GEMM. A warp turns its 16 rows of sums into panels of 128 bytes a row in shared memory,
// sends each on its way, and goes on.
#pragma once

#include "compiler/schedules/gemm/operands.h"
#include "compiler/schedules/gemm/results.h"

namespace kgen {

class PanelWriter {
 public:
  /// Whether the result has no gaps, rows that start on 16 bytes, and elements of 2 or 4 bytes.
  static bool suits(const Case& c, const Products& p);

  PanelWriter(Frame& k, const Products& p, const TokenOrder& order, const Results& results, int warps);

  /// `pieces` are a warp's fragments from `corner`, in the order of their registers.
  void write(const Value& warp, const TokenTile& tokens, const Index& corner, const std::vector<Piece>& pieces);
  /// Each warp calls this last.
  void finish();

 private:
  void fill(const Value& buffer, std::span<const Values> words);
  void send(const Value& buffer, const TokenTile& tokens, const Index& corner);
  void scatter(const Value& buffer, const TokenTile& tokens, const Index& corner, const Values& rows);

  Frame& k_;
  const Products& p_;
  const TokenOrder& order_;
  const Results& results_;
  DType type_;
  int size_;  ///< Of an element.
  PlainMatrix result_;
  std::optional<Value> map_;  ///< Empty for sorted tokens.
  int buffer_count_;          ///< Of a warp. Three warpgroups get one, which leaves room for another stage.
  int buffers_;
};

}  // namespace kgen
