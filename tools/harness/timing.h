// Times a kernel as a model would meet it: launch after launch in a graph, with no large tensor left in L2.
#pragma once

#include "executor/timeline.h"
#include "tools/harness/device_call.h"

namespace kgen {

/// Microseconds for each of `count` calls of `enqueue`, replayed in one graph: the median of several replays.
double time_in_graph(kgen_device device, int count, const std::function<void(kgen_stream, int)>& enqueue);

class Benchmark {
 public:
  /// With `chained`, each launch takes its first input from the first output of the launch before it.
  Benchmark(const Device& device, const Signature& signature, const CallData& data, bool chained);

  /// Any kernel with the signature.
  double microseconds(const Kernel& kernel) const;
  /// The same calls of a kernel that was compiled with --phases. Empty for any other.
  std::vector<TimedLaunch> timeline(const Kernel& kernel) const;
  int calls() const { return launches_; }
  /// Of `reader`, a kernel (const u32[N]) -> u32[1], plainly launched over the largest tensor that is read.
  double read_only_microseconds(const Kernel& reader) const;
  /// Of the driver's copy of that tensor.
  double copy_microseconds() const;

  int64_t largest_bytes() const { return std::ssize(data_.tensors[largest_].bytes); }
  /// Of all tensors, each moved once.
  int64_t bytes() const;

 private:
  void enqueue(const Kernel& kernel, kgen_stream stream, int launch, const Buffer& workspace,
               const kgen_launch_hints& hints) const;
  const Buffer& copy_of(size_t parameter, int launch) const {
    return copies_[parameter][launch % copies_[parameter].size()];
  }

  const Device& device_;
  const Signature& signature_;
  const CallData& data_;
  std::vector<std::vector<Buffer>> copies_;  ///< For each parameter; several of a large one.
  size_t largest_ = 0;
  int launches_ = 1;
  std::optional<std::pair<size_t, size_t>> chain_;
  std::array<Buffer, 2> links_;
};

/// Multiplications and additions of the products and of attention, where masks and lengths hide nothing but the causal
/// half.
double operation_count(const OpKernel& kernel, std::span<const int64_t> dims);

}  // namespace kgen
