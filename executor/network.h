// A model on a card: its weights, its KV cache and one planned block of scratch memory, and the kernel calls of a pass.
#pragma once

#include <compare>

#include "executor/stages.h"
#include "executor/weights.h"

namespace kgen {

struct ModelOptions {
  std::string device;   ///< Empty is the default.
  std::string kernels;  ///< Empty looks beside the model, then in the cache.
  int64_t context = 0;  ///< Tokens of all sequences together; 0 is the model's, or what fits.
  int64_t sequences = 1;
  int64_t chunk = 0;  ///< Tokens of one prefill pass; 0 chooses.
  DType cache = DType::kF16;
  bool graphs = true;
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  Progress progress = [](size_t, size_t) {};
};

/// All that a pass's kernel calls depend on. The rest is read on the device, from the pass's table.
struct PassShape {
  bool decode = false;  ///< One token of each sequence, taken from the other parity's picks.
  int64_t tokens = 0, sequences = 0;
  int64_t pages = 0;  ///< Columns of the page table.
  int64_t rows = 0;   ///< That get logits.
  int parity = 0;  ///< Which of two places takes the picks, so that the host reads one while the card fills the other.

  auto operator<=>(const PassShape&) const = default;
};

/// Where the lists of a pass lie in its table of i32. The first three go up by one from token to token.
struct TableLayout {
  explicit TableLayout(const PassShape& s);

  int64_t positions = 0, slots, lengths, starts, rows, row_starts, pages, ids, size;
};

struct Call {
  const Stage* stage;
  std::vector<kgen_argument> arguments;
  std::vector<int64_t> dims;
};

class Network {
 public:
  /// Refuses what would not fit, before it loads anything.
  Network(const Model& model, const ModelOptions& options);

  const Device& device() const { return device_; }
  int64_t context() const { return context_; }
  int64_t chunk() const { return chunk_; }
  /// The most rows of logits of one pass.
  int64_t rows() const { return rows_; }
  int64_t weight_bytes() const { return weights_.bytes(); }
  int64_t cache_bytes() const { return cache_bytes_for(context_); }
  int64_t scratch_bytes() const { return static_cast<int64_t>(scratch_.size()); }

  /// In order. With `layers` false, only those from the last layer's output on.
  std::vector<Call> calls(const PassShape& shape, bool layers = true) const;
  /// A plain read of up to 2 GiB of the weights.
  Call read_call() const;
  void enqueue(const Call& call, kgen_stream stream) const;

  /// A named range of the scratch memory.
  void write(const std::string& name, const void* from, int64_t bytes, kgen_stream stream) const {
    scratch_.write(from, bytes, stream, offsets_.at(name));
  }
  void read(const std::string& name, int64_t offset, void* to, int64_t bytes, kgen_stream stream) const {
    scratch_.read(to, bytes, stream, offsets_.at(name) + offset);
  }
  /// Holds kMostSequences token ids, then their logits.
  static std::string picks(int parity) { return parity == 0 ? "picks0" : "picks1"; }

 private:
  int64_t layer_cache_bytes(int64_t context) const;
  int64_t cache_bytes_for(int64_t context) const { return layer_cache_bytes(context) * 2 * std::ssize(model_.layers); }
  int64_t plan_scratch();
  void plan_memory(const ModelOptions& options);
  Call shaped(const Stage& stage, const PassShape& shape) const;
  Call bound(const Stage& stage, const PassShape& shape) const;
  kgen_value value_of(const Stage& stage, const std::string& name, const PassShape& shape) const;

  const Model& model_;
  Device device_;
  DType cache_type_;
  Stages stages_;
  Weights weights_;
  int64_t context_ = 0, chunk_ = 0, sequences_, rows_;
  std::map<std::string, int64_t> offsets_;
  int64_t workspace_bytes_ = 0;
  Buffer cache_, scratch_;
  char* cache_start_ = nullptr;
  char* scratch_start_ = nullptr;
};

/// Of a tensor argument.
int64_t bytes_of(const kgen_argument& argument);

}  // namespace kgen
