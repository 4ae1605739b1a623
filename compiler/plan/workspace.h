// Slots of a call's workspace. Those of equal size are reused once released.
#pragma once

#include "formats/plan.h"

namespace kgen {

class Workspace {
 public:
  struct Slot {
    Expr bytes;
    Expr address;
  };

  Slot take(const Expr& bytes);
  void release(const Slot& slot) { free_.push_back(slot); }
  Expr bytes() const;

 private:
  std::vector<std::pair<Expr, int64_t>> counts_;  ///< By size, so that an offset stays a short expression.
  std::vector<Slot> free_;
};

/// The bytes of a dense tensor.
Expr bytes_of(DType type, const Shape& shape);

}  // namespace kgen
