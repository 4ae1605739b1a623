#include "tools/harness/verdict.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>
#include <random>

#include "ir/reference/reference.h"

namespace kgen {
namespace {

constexpr int kMostTrials = 32;
constexpr int kFewestTrials = 3;
/// The noise is this many times the allowed error, so that the trials meet every tie that real rounding could.
constexpr double kNoiseGain = 2;
/// Over the mean of the trials' errors. They vary much only where a few roundings decide the whole error.
constexpr double kDeviations = 6;
/// An error this many times that of every trial so far is not rounding, so more trials are not worth their time.
constexpr double kHopeless = 1000;

/// A sum's error follows the size of its terms and not its own, so there the terms are disturbed.
bool sums_its_operand(const Node& node) {
  return decides_by_a_sum(node) || (!is_integer(node.type) && node.op->results[node.result].errors == Errors::kSums);
}

CallData run_with_noise(const OpKernel& kernel, CallData data, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  const std::vector<OwnError> errors = own_errors(kernel);
  const auto add_noise = [&](NodeId id, HostTensor& tensor) {
    // The reference rounds a cast itself, and a gather is exact.
    const bool exact = kernel[id].is(ops::kCast) || kernel[id].op->results[0].errors == Errors::kCopies;
    const double deviation = kNoiseGain * std::sqrt(exact ? errors[id].narrowing : errors[id].total());
    if (deviation == 0) return;
    std::vector<double> values = decode(tensor);
    for (double& value : values) value *= 1 + deviation * normal(random);
    tensor = encode(tensor.type, tensor.shape, values);
  };
  const Disturbance noise{.takes_operand = [&](NodeId id) { return sums_its_operand(kernel[id]); }, .apply = add_noise};
  evaluate(kernel, data.dims, data.tensors, &noise);
  return data;
}

double upper_bound_of(const std::vector<double>& samples) {
  const auto count = static_cast<double>(samples.size());
  const double mean = std::accumulate(samples.begin(), samples.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : samples) squares += (sample - mean) * (sample - mean);
  return std::isfinite(mean) ? mean + kDeviations * std::sqrt(squares / count) : HUGE_VAL;
}

/// For each element of a result, the closest value that the trials have shown to be possible.
class Closest {
 public:
  /// With `between`, all that lies between two possible values is possible. That does not hold for indices.
  Closest(std::vector<double> result, std::vector<double> wanted, bool between)
      : result_(std::move(result)), closest_(std::move(wanted)), between_(between) {}

  void add(const std::vector<double>& trial) {
    for (size_t i = 0; i < trial.size(); i++) {
      const double old_miss = closest_[i] - result_[i];
      const double miss = trial[i] - result_[i];
      if (std::abs(miss) < std::abs(old_miss)) closest_[i] = trial[i];
      if (between_ && miss * old_miss < 0) closest_[i] = result_[i];
    }
  }

  const std::vector<double>& values() const { return closest_; }

 private:
  std::vector<double> result_;
  std::vector<double> closest_;
  bool between_;
};

/// A tensor that has missed its tolerance, and what the trials say in its defence.
class Appeal {
 public:
  Appeal(Comparison& comparison, const Tolerance& tolerance, const HostTensor& got, const HostTensor& wanted,
         const HostTensor* before)
      : comparison_(comparison), tolerance_(tolerance), got_(got), wanted_(wanted), before_(before) {
    if (!tolerance.picks && !tolerance.steps) return;
    const std::vector<double> values = decode(wanted);
    const bool between = tolerance.steps || !is_integer(got.type);
    to_result_.emplace(decode(got), values, between);
    to_zeros_.emplace(before ? decode(*before) : std::vector<double>(values.size()), values, between);
  }

  void add(const HostTensor& trial) {
    if (to_result_) {
      to_result_->add(decode(trial));
      to_zeros_->add(decode(trial));
      return;
    }
    const Comparison moved = compare("", trial, wanted_, 0, before_);
    errors_.push_back(moved.error / (kNoiseGain * kNoiseGain));
    worsts_.push_back(moved.worst / kNoiseGain);
  }

  bool is_hopeless() const { return !to_result_ && comparison_.error > kHopeless * std::ranges::max(errors_); }

  void decide() { to_result_ ? decide_by_closest() : decide_by_spread(); }

 private:
  Comparison against(const HostTensor& tensor, const Closest& closest) const {
    return compare(comparison_.name, tensor, encode(DType::kF64, wanted_.shape, closest.values()), tolerance_.error,
                   before_);
  }

  void decide_by_closest() {
    const HostTensor idle = before_ ? *before_ : HostTensor::zeros(got_.type, got_.shape);
    comparison_ = against(got_, *to_result_);
    if (!comparison_.passed || !against(idle, *to_zeros_).passed) return;
    comparison_.passed = false;
    comparison_.conclusive = false;
  }

  void decide_by_spread() {
    const double allowed = upper_bound_of(errors_);
    comparison_.judge(std::max(allowed, comparison_.tolerance), upper_bound_of(worsts_));
    // Rounding alone may explain the error, but so might a result of zeros.
    if (!comparison_.passed && allowed > kLoosestTolerance && comparison_.error <= allowed)
      comparison_.conclusive = false;
  }

  Comparison& comparison_;
  Tolerance tolerance_;
  const HostTensor& got_;
  const HostTensor& wanted_;
  const HostTensor* before_;
  std::optional<Closest> to_result_;
  std::optional<Closest> to_zeros_;
  std::vector<double> errors_;
  std::vector<double> worsts_;
};

}  // namespace

CallData run_reference(const OpKernel& kernel, CallData data) {
  evaluate(kernel, data.dims, data.tensors);
  return data;
}

std::vector<Comparison> judge(const OpKernel& kernel, const CallData& inputs, const CallData& wanted,
                              const CallData& got) {
  const std::vector<Tolerance> limits = tolerances(kernel);
  std::list<Comparison> comparisons;
  std::map<size_t, Appeal> appeals;
  for (size_t i = 0; i < limits.size(); i++) {
    const Parameter& p = kernel.signature.parameters[i];
    if (!p.written()) continue;
    const HostTensor* before = p.role == Parameter::kInout ? &inputs.tensors[i] : nullptr;
    Comparison& c =
        comparisons.emplace_back(compare(p.name, got.tensors[i], wanted.tensors[i], limits[i].error, before));
    if (!c.passed && c.conclusive) appeals.try_emplace(i, c, limits[i], got.tensors[i], wanted.tensors[i], before);
  }
  for (int trial = 0; trial < kMostTrials && !appeals.empty(); trial++) {
    const CallData noisy = run_with_noise(kernel, inputs, trial);
    for (auto& [parameter, appeal] : appeals) appeal.add(noisy.tensors[parameter]);
    if (trial + 1 >= kFewestTrials) std::erase_if(appeals, [](const auto& each) { return each.second.is_hopeless(); });
  }
  for (auto& [parameter, appeal] : appeals) appeal.decide();
  return {comparisons.begin(), comparisons.end()};
}

}  // namespace kgen
