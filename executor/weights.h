// A model's tensors on the card, each once and byte for byte as in the file.
#pragma once

#include <functional>
#include <kgen.hpp>
#include <utility>

#include "formats/model.h"

namespace kgen {

using Progress = std::function<void(size_t done, size_t total)>;

/// Hands out aligned ranges of a buffer that is yet to be allocated.
struct RangeList {
  int64_t bytes = 0;

  int64_t take(int64_t size) { return std::exchange(bytes, round_up(bytes + size, 256)); }
};

class Weights {
 public:
  explicit Weights(const Model& model);

  int64_t bytes() const { return layout_.bytes; }
  /// Several threads copy from the mapped file through pinned staging.
  void upload(kgen_device device, const Progress& progress);

  char* start() const { return start_; }
  char* address(const GgufTensor& tensor) const { return start_ + offsets_.at(&tensor); }
  char* rope_divisors() const { return start_; }

 private:
  struct Piece {
    int64_t offset;
    std::string_view bytes;
  };
  int64_t add(std::string_view bytes);

  RangeList layout_;
  std::vector<Piece> pieces_;
  std::map<const GgufTensor*, int64_t> offsets_;
  Buffer buffer_;
  char* start_ = nullptr;
};

}  // namespace kgen
