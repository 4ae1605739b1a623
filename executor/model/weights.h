// The tensors of a card's layers, each once and byte for byte as in the file.
#pragma once

#include <functional>
#include <kgen.hpp>
#include <string_view>
#include <utility>

#include "support/arithmetic.h"

namespace kgen {

using Progress = std::function<void(size_t done, size_t total)>;

/// Every range of a card's memory starts at a multiple of this.
constexpr int64_t kRangeAlignment = 256;

/// Hands out aligned ranges of a buffer that is yet to be allocated.
struct RangeList {
  int64_t bytes = 0;

  int64_t take(int64_t size) { return std::exchange(bytes, round_up(bytes + size, kRangeAlignment)); }
};

class Weights {
 public:
  /// Gives their offset. They must stay where they are until `upload`, which reads them.
  int64_t add(std::string_view bytes);
  int64_t bytes() const { return layout_.bytes; }
  /// Several threads copy from the mapped file through pinned staging. `copied` hears of the bytes of each piece.
  void upload(kgen_device device, const std::function<void(size_t)>& copied);

  char* start() const { return start_; }

 private:
  struct Piece {
    int64_t offset;
    std::string_view bytes;
  };

  RangeList layout_;
  std::vector<Piece> pieces_;
  Buffer buffer_;
  char* start_ = nullptr;
};

}  // namespace kgen
