// Products of a warpgroup, by wgmma. They run in the background, and their sums can be read only through a wait.
//
//   TensorQueue queue(k);
//   Accumulator sums(queue, DType::kF16, 128);
//   sums.add(a, b);                          // Starts, and returns at once.
//   const RegisterTile& done = sums.wait();  // Products that were started later go on running.
#pragma once

#include <variant>

#include "compiler/tiles/warp_products.h"

namespace kgen {

constexpr int kSlab = 64;  ///< Rows of a warpgroup's product.

/// Counts the products that a warpgroup starts, in the order of the source. They end in that order.
class TensorQueue {
 public:
  explicit TensorQueue(Builder& k) : k_(k) {}

  /// Waits until at most the `newest` products are still running.
  void await_all_but(int newest);

 private:
  friend class Accumulator;

  Builder& k_;
  int started_ = 0;
  int ended_ = 0;
};

class Accumulator {
 public:
  /// The matrix on the left: a slab of a tile, or each warp's rows in its registers.
  using Left = std::variant<SharedTile, Fragments>;

  /// Of zeros.
  Accumulator(TensorQueue& queue, DType type, int columns);

  /// Starts sums += a × b, over the whole of `a`'s rows.
  void add(const Left& a, const SharedTile& b, Along along = Along::kDepth) { start(a, b, along, true); }
  /// Starts sums = a × b.
  void set(const Left& a, const SharedTile& b, Along along = Along::kDepth) { start(a, b, along, false); }

  const RegisterTile& wait();
  /// Waits, and lets `change` work on the sums, which are then ready for another product.
  void update(const std::function<void(RegisterTile&)>& change);

 private:
  void start(const Left& a, const SharedTile& b, Along along, bool keep);
  void pin();

  TensorQueue& queue_;
  Builder& k_;
  DType type_;
  RegisterTile sums_;
  int number_ = 0;  ///< Of its last product in the queue.
};

/// LLVM does not know that wgmma is asynchronous. A pin keeps it from moving arithmetic past a product's start or wait.
Values pinned(Builder& k, Values values);

/// Writes a warp's rows of a slab, for a product to read once the whole warpgroup has passed a barrier.
void store_operand(Builder& k, const Fragments& rows, const SharedTile& to);

}  // namespace kgen
