// A model's plan, loaded on one card or several.
#pragma once

#include <deque>

#include "executor/model/card.h"

namespace kgen {

struct ModelOptions {
  std::string device;   ///< As `device_names` takes it.
  std::string kernels;  ///< Empty looks beside the model, then in the cache.
  int64_t context = 0;  ///< Tokens of all sequences together; 0 is the model's, or what fits.
  int64_t sequences = 1;
  int64_t chunk = 0;  ///< Tokens of one prefill pass; 0 chooses.
  DType cache = DType::kF16;
  bool graphs = true;
  /// Long passes multiply fp8 copies of the weights. Where that cannot be, there is a warning, and they do not.
  bool fp8_prefill = false;
  /// Someone waits for each token. The graphs of short prompts are then captured at load, and unless `chunk` is given,
  /// prompts are read in short passes while a reply is being written.
  bool interactive = false;
  int64_t drafts = 0;          ///< The most tokens that are drafted for a sequence in one pass; 0 is no speculation.
  std::string draft_model;     ///< The path of the model that drafts. With none, drafts come from n-grams.
  std::string draft_kernels;   ///< As `kernels`, for that model.
  std::vector<double> shares;  ///< Of the layers, for each device. Empty splits them by free memory.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
  Progress progress = [](size_t, size_t) {};
};

/// The `kgen model` command that makes a bundle for this card, for an error's fix.
std::string compile_command(const Model& model, const Device& device, const std::string& output,
                            const std::vector<std::string>& flags = {});

class Network {
 public:
  /// Refuses what would not fit, before it loads anything.
  Network(const Model& model, const ModelOptions& options);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  const ModelPlan& plan() const { return plan_; }
  /// In the order of their layers.
  const std::deque<Card>& cards() const { return cards_; }
  const Capacity& capacity() const { return capacity_; }
  int64_t context() const { return capacity_.context; }
  int64_t chunk() const { return capacity_.chunk; }
  int64_t vocabulary() const { return plan_.vocabulary; }
  /// Such as "NVIDIA H100", or several of those joined by " + ".
  std::string device_name() const;

  // Of all cards together.
  int64_t weight_bytes() const;
  int64_t copy_bytes() const;  ///< Of the fp8 copies; 0 where prefill is as usual.
  int64_t cache_bytes() const;
  int64_t scratch_bytes() const;

 private:
  // network.cpp
  void read_plan(const Bundle& bundle, const std::string& name, DType cache);
  std::vector<int> layer_ends(const ModelOptions& options, const std::vector<Device>& devices) const;
  void make_cards(const ModelOptions& options, const Bundle& bundle, const std::vector<int>& ends, bool fp8);

  // network_fp8.cpp
  std::string obstacle_to_fp8(const ModelOptions& options, const Bundle& bundle, const std::string& path) const;
  std::string plan_capacity_with_copies(const ModelOptions& options);

  // network_memory.cpp
  void plan_capacity(const ModelOptions& options);

  const Model& model_;
  ModelPlan plan_;
  std::vector<Device> devices_;  ///< One for each card.
  std::deque<Card> cards_;
  Capacity capacity_;
};

}  // namespace kgen
