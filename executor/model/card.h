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
  kgen_launch_hints hints = {};
};

/// Refuses a plan that is damaged. `why` follows "the bundle's model plan".
[[noreturn]] void bad_plan(const std::string& why);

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
    bool fp8 = false;  ///< Whether long passes are those of the plan's Fp8Prefill.
  };
  /// Loads the kernels, and allocates nothing.
  Card(const Part& part, const Bundle& bundle, const Device& device);

  const Device& device() const { return device_; }
  const Stream& stream() const { return stream_; }
  int64_t weight_bytes() const { return weights_.bytes(); }
  /// Of the fp8 copies.
  int64_t copy_bytes() const { return copy_layout_.bytes; }
  int64_t state_bytes(const Capacity& capacity) const { return plan_states(capacity).bytes; }
  int64_t scratch_bytes(const Capacity& capacity) const { return plan_scratch(capacity).bytes; }
  /// `copied` hears of the bytes of each piece of the weights.
  void load(const Capacity& capacity, const std::function<void(size_t)>& copied);

  enum class Stages : uint8_t {
    kAll,
    kRepeatable,  ///< All but `advance`, which follows a decode pass.
    kAfterLayers,
  };
  /// In order. A pass with no rows ends with its layers.
  void for_each_call(const PassShape& shape, Stages which, const std::function<void(const Call&)>& take) const;
  void enqueue(const PassShape& shape, Stages which, const Stream& stream) const;
  /// A plain read of up to 2 GiB of the weights.
  Call read_call() const;
  void enqueue(const Call& call, const Stream& stream) const;
  /// Of the caches that the stage takes; 0 where it has none, or they keep every token.
  int64_t window_of(const Stage& stage) const;

  /// Offsets in the scratch memory.
  int64_t table() const { return scratch_plan_.table; }
  int64_t logits() const { return scratch_plan_.logits; }
  int64_t ids() const { return scratch_plan_.ids; }
  /// Of a PickRecord.
  int64_t picks(int parity) const { return scratch_plan_.picks + parity * int64_t{sizeof(PickRecord)}; }
  /// What goes into the first layer, and what leaves the last. Both last until the next pass.
  int64_t input(const PassShape& shape) const { return stream_offset(shape, part_.first_layer); }
  int64_t output(const PassShape& shape) const { return stream_offset(shape, part_.end_layer); }
  /// Of the input. The first card has none.
  int64_t input_bytes(const PassShape& shape) const;

  void write(int64_t offset, const void* from, int64_t bytes) const { scratch_.write(from, bytes, stream_, offset); }
  void read(int64_t offset, void* to, int64_t bytes, kgen_stream stream) const {
    scratch_.read(to, bytes, stream, offset);
  }
  void copy(int64_t to, int64_t from, int64_t bytes) const {
    check(kgen_buffer_copy(scratch_, to, scratch_, from, bytes, stream_));
  }

 private:
  using Offsets = std::map<size_t, int64_t>;  ///< By binding.

  struct Range {
    int64_t offset;
    uint64_t bytes;
  };
  /// As in `kgen_launch_hints`.
  struct NextWeights {
    Range range;
    uint32_t experts;
  };
  struct StatePlan {
    Offsets offsets;
    int64_t bytes = 0;
  };
  struct ScratchPlan {
    int64_t table = 0;
    int64_t ids = 0;
    int64_t picks = 0;
    int64_t logits = 0;
    std::map<const Stage*, Range> workspaces;  ///< Of the stages of the passes, among their buffers.
    Range other_workspace{};                   ///< Of all other stages.
    std::map<const Pass*, Offsets> buffers;
    Offsets read_buffers;
    Offsets sampling_buffers;
    int64_t bytes = 0;
  };

  // card.cpp
  void add_stage(const Stage& stage, const Bundle& bundle);
  Range streamed_by(const Stage& stage) const;
  NextWeights experts_of(const Stage& stage) const;
  void note_next_weights(std::span<const Stage> stages);
  std::span<const Stage> stages_of(const Pass& pass) const;
  const Pass& pass_for(const PassShape& shape) const;
  int64_t stream_offset(const PassShape& shape, int layer) const;
  Call shaped(const Stage& stage, const PassShape& shape, const Capacity& capacity) const;
  void bind(Call& call, const PassShape& shape, const TableLayout& layout, const Offsets& buffers) const;
  const void* field(const Binding& binding, const PassShape& shape, const TableLayout& layout) const;
  bool has_logits() const { return part_.end_layer > part_.plan.layers; }
  /// Those that this card has, in their order.
  std::vector<Stage> sampling_stages() const;

  // card_fp8.cpp
  void add_fp8_prefill(const Bundle& bundle);
  void make_copies();

  // card_memory.cpp
  StatePlan plan_states(const Capacity& capacity) const;
  ScratchPlan plan_scratch(const Capacity& capacity) const;

  Part part_;
  const Device& device_;
  Stream stream_;
  std::vector<const Pass*> passes_;  ///< Those for the type of the cache.
  const Pass* fp8_pass_ = nullptr;   ///< The last of them, where there is one.
  std::vector<Stage> copy_stages_;
  std::map<std::string, LoadedKernel> kernels_;
  Weights weights_;
  Offsets weight_offsets_;
  RangeList copy_layout_;
  Offsets copy_offsets_;
  std::map<const Stage*, NextWeights> next_weights_;  ///< The weights that are streamed after each stage.
  std::map<size_t, std::vector<double>> rope_divisors_;
  std::map<size_t, float> scalars_;
  Capacity capacity_;
  StatePlan state_plan_;
  ScratchPlan scratch_plan_;
  Buffer states_;
  Buffer scratch_;
  Buffer copies_;
  char* states_start_ = nullptr;
  char* scratch_start_ = nullptr;
  char* copies_start_ = nullptr;
};

}  // namespace kgen
