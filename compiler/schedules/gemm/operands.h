// What the tensor cores take: matrices of one type with rows that start on 16 bytes. Any other operand is packed into
// the workspace by a launch of its own, which also runs its prologue.
#pragma once

#include "compiler/schedules/gemm/token_order.h"
#include "compiler/tiles/tile_source.h"

namespace kgen {

/// The type in which the tensor cores can do these products within their precision, if any. f32 stands for TF32.
std::optional<DType> tensor_core_type(const Case& c, const Products& p);

struct PlainMatrix {
  Expr address;
  Expr pitch;  ///< In bytes. A row's last unit ends in zeros.
  bool constant = false;
  bool transposed = false;  ///< Its rows run along N, not K.

  struct Boxes {
    Expr length;  ///< Of a row, in elements.
    Expr rows;
    int box_rows;
    /// The matrices of a stack are a third axis, so that a tile past the edge of one gets zeros and not the next.
    Expr stack = 0;
    Expr height = rows;  ///< From a matrix of the stack to the next.
  };
  /// For tile copies whose boxes are swizzled panels.
  TileSource source(Frame& k, DType type, const Boxes& boxes) const;
};

class Operands {
 public:
  /// What a GEMM can do about sorted tokens.
  enum class Rows : uint8_t { kMustFollow, kMayGather };

  /// The products must have a `tensor_core_type`. In the calls where `unpacks` holds, which must be all or none of
  /// those of `c`, block weights are decoded into the workspace, and the GEMM takes them as dense ones.
  Operands(const Case& c, const Products& p, Rows rows, Expr unpacks = 0);
  Operands(const Operands&) = delete;
  Operands& operator=(const Operands&) = delete;
  ~Operands();

  DType type() const { return type_; }
  const TokenOrder& order() const { return order_; }

  /// Whether the input keeps its own rows although the tokens are sorted, so that the GEMM must gather them.
  bool gathers() const { return gathers_; }
  /// With experts and no gathering it has a row for each token, in their sorted order.
  const PlainMatrix& input() const { return input_; }
  /// For tile copies of 128 bytes of each of `rows` rows.
  TileSource input_source(Frame& k, int rows) const;
  /// One f32 for each row of it, by which its sums are still to be multiplied.
  const std::optional<Expr>& factors() const { return factors_; }

  /// Whether the GEMM decodes these weights itself. If not, it takes `weights`.
  bool decodes(const Matrix& matrix) const { return p_.linear && is_block(matrix.type) && !unpacks(); }
  bool unpacks() const { return unpacks_.number() != 0; }
  /// They start at the first row of the stack, which need not be the product's.
  const PlainMatrix& weights(const Matrix& matrix) const { return weights_.at(matrix.weight); }

 private:
  PlainMatrix plain(NodeId id, bool transposes);
  PlainMatrix sorted_input();
  PlainMatrix scaled_input();
  Expr take(const Expr& bytes);

  Case case_;
  const Products& p_;
  Expr unpacks_;
  DType type_;
  TokenOrder order_;
  bool gathers_ = false;
  std::vector<Workspace::Slot> slots_;
  std::optional<Expr> factors_;
  PlainMatrix input_;
  std::map<NodeId, PlainMatrix> weights_;
};

}  // namespace kgen
