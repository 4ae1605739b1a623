// A run of a plan's layers on one device: their kernels, weights and states, and one block of scratch memory.
#pragma once

#include <memory>

#include "executor/model/capacity.h"
#include "executor/model/table.h"
#include "executor/model/weights.h"
#include "formats/model_plan.h"

namespace kgen {

struct LoadedKernel {
  Kernel kernel;
  std::vector<std::string> dims;
};

struct Call {
  const Stage* stage;
  const LoadedKernel* kernel;
  std::vector<kgen_argument> arguments;
  std::vector<int64_t> dims;
};

/// Of a tensor argument.
int64_t bytes_of(const kgen_argument& argument);

class Card {
 public:
  struct Part {
    const Model& model;
    const ModelPlan& plan;
    DType cache;
    /// As Stage counts them, so the first card starts at -1 and the last one ends after the logits.
    int first_layer;
    int end_layer;
  };
  /// Loads the kernels, and allocates nothing.
  Card(const Part& part, const Bundle& bundle, const Device& device);

  const Device& device() const { return device_; }
  const Stream& stream() const { return stream_; }
  int64_t weight_bytes() const { return weights_.bytes(); }
  int64_t state_bytes(const Capacity& capacity) const { return plan_states(capacity).bytes; }
  int64_t scratch_bytes(const Capacity& capacity) const { return plan_scratch(capacity).bytes; }
  /// `copied` hears of the bytes of each piece of the weights.
  void load(const Capacity& capacity, const std::function<void(size_t)>& copied);

  /// In order, from `first_layer` on.
  std::vector<Call> calls(const PassShape& shape, int first_layer = -1) const;
  /// It follows the calls of a decode pass.
  Call advance_call(const PassShape& shape) const {
    return bound(part_.plan.advance, shape, scratch_plan_.read_buffers);
  }
  /// A plain read of up to 2 GiB of the weights.
  Call read_call() const { return bound(part_.plan.read, {}, scratch_plan_.read_buffers); }
  void enqueue(const Call& call) const;

  /// Offsets in the scratch memory.
  int64_t table() const { return scratch_plan_.table; }
  int64_t logits() const { return scratch_plan_.logits; }
  /// Holds kMostSequences token ids, then their logits.
  int64_t picks(int parity) const { return scratch_plan_.picks + parity * kPicksBytes; }
  /// What goes into the first layer, and what leaves the last. Both last until the next pass.
  int64_t input(const PassShape& shape) const { return stream_offset(shape, part_.first_layer); }
  int64_t output(const PassShape& shape) const { return stream_offset(shape, part_.end_layer); }
  /// Of the input. The first card has none.
  int64_t input_bytes(const PassShape& shape) const;

  void write(int64_t offset, const void* from, int64_t bytes) const { scratch_.write(from, bytes, stream_, offset); }
  void read(int64_t offset, void* to, int64_t bytes, kgen_stream stream) const {
    scratch_.read(to, bytes, stream, offset);
  }

 private:
  static constexpr int64_t kPicksBytes = kMostSequences * 8;
  using Offsets = std::map<size_t, int64_t>;  ///< By binding.

  struct StatePlan {
    Offsets offsets;
    int64_t bytes = 0;
  };
  struct ScratchPlan {
    int64_t table = 0;
    int64_t picks = 0;
    int64_t logits = 0;
    int64_t workspace = 0;
    int64_t workspace_bytes = 0;
    std::map<const Pass*, Offsets> buffers;
    Offsets read_buffers;
    int64_t bytes = 0;
  };

  // card.cpp
  void add_stage(const Stage& stage, const Bundle& bundle);
  std::span<const Stage> stages_of(const Pass& pass) const;
  const Pass& pass_for(const PassShape& shape) const;
  int64_t stream_offset(const PassShape& shape, int layer) const;
  Call shaped(const Stage& stage, const PassShape& shape, const Capacity& capacity) const;
  Call bound(const Stage& stage, const PassShape& shape, const Offsets& buffers) const;
  const void* field(const Binding& binding, const PassShape& shape) const;

  // card_memory.cpp
  StatePlan plan_states(const Capacity& capacity) const;
  ScratchPlan plan_scratch(const Capacity& capacity) const;

  Part part_;
  const Device& device_;
  Stream stream_;
  std::vector<const Pass*> passes_;  ///< Those for the type of the cache.
  std::map<std::string, LoadedKernel> kernels_;
  Weights weights_;
  Offsets weight_offsets_;
  std::map<size_t, std::vector<double>> rope_divisors_;
  std::map<size_t, float> scalars_;
  Capacity capacity_;
  StatePlan state_plan_;
  ScratchPlan scratch_plan_;
  Buffer states_;
  Buffer scratch_;
  char* states_start_ = nullptr;
  char* scratch_start_ = nullptr;
};

}  // namespace kgen
