// A model of the dense wgmma GEMM's time on an H100.
//
// A launch takes as long as the slowest of three things: the block with the most work, the power that all blocks draw,
// and device memory. Near a tie they disturb one another, so each maximum is a smooth one.
#include <cmath>

#include "compiler/schedules/gemm/work_list.h"

namespace kgen {
namespace {

// In microseconds. bench/fit_tile_costs.py prints these lines, from the times that bench/tile_times.py measures.
constexpr double kLaunch = 2.05;
constexpr double kClusterLaunch = 0.711;
constexpr double kStepOfAProduct = 0.00106;
constexpr double kStepOfAnOperandRow = 0.000591;
constexpr double kStepOfACopiedRow = 0.000239;
constexpr double kStageLatency = 0.852;
constexpr double kStepOfASharedRow = 0.000726;
constexpr double kPerResult = 3.77e-05;
constexpr double kPerSwappedResult = 0.000107;
constexpr double kPerPaddedProduct = 6.3e-10;
constexpr double kPerL2Byte = 6.73e-08;
constexpr double kPerByte = 3.52e-07;
constexpr double kPerSharedWeightByte = 4.42e-08;
constexpr double kReduce = 0.713;
constexpr double kPerPartialSum = 2.42e-06;

// Two corrections come from shapes outside the fit. Blocks that share their input wait for each other's weights, where
// those are the larger operand. And near a tie, the tile without a cluster is the faster one.
constexpr double kPerAwaitedWeightByte = 0.3 * kPerByte;
constexpr double kClusterMargin = 0.4;

constexpr int kSms = 132;
constexpr int kStepDepth = kPanel / 2;

double smooth_max(std::initializer_list<double> terms) {
  double sum = 0;
  for (const double term : terms) sum += term * term * term * term;
  return std::sqrt(std::sqrt(sum));
}

/// How WorkList deals out a call. It counts in clusters.
struct Deal {
  Deal(const WgmmaTiles& t, const GemmSize& size) {
    const int64_t wave = kSms / t.cluster;
    const int64_t down = ceil_div(size.tokens, t.cluster_tokens());
    const int64_t across = ceil_div(size.outputs, t.cluster_columns());
    const int64_t band =
        std::max<int64_t>(WorkList::kUsualBand * t.tokens / t.cluster_tokens(), ceil_div(wave / 2, across));
    const int64_t height = std::min(down, band);
    const int64_t last_wave = (down * across - 1) % wave + 1;
    const int64_t thin = std::min(ceil_div(last_wave, height), across) * height;
    const int64_t all_steps = ceil_div(size.depth, kStepDepth);
    const int64_t most = std::min<int64_t>(all_steps / WorkList::kFewestSteps, Results::kMostSplits);
    const int64_t splits = t.splits && last_wave <= thin ? std::max<int64_t>(std::min(wave / thin, most), 1) : 1;
    const int64_t all_waves = ceil_div(down * across, wave);
    tiles = static_cast<double>(down) * static_cast<double>(across);
    waves = static_cast<double>(all_waves);
    longest_steps = (waves - 1) * static_cast<double>(all_steps) + static_cast<double>(ceil_div(all_steps, splits));
    split_tiles = static_cast<double>(thin);
    parts = static_cast<double>(splits);
    shares_weights = down > 1;
  }

  double tiles, waves;
  double longest_steps;  ///< Of the block that has the most.
  double split_tiles, parts;
  bool shares_weights;  ///< Several clusters read the same weights.
};

/// The slowest of the tensor cores, their reads of shared memory, the copy engine, and the latency of a stage.
double step_time(const WgmmaTiles& t) {
  constexpr int kUsualStages = 8;
  const int rows = t.stage().rows;
  const int panel_kib = t.swapped ? 0 : t.warpgroups() == 3 ? 24 : 16 * t.warpgroups();
  const int stages = std::min(((226 - panel_kib) << 10) / t.stage().bytes(), kUsualStages);
  const int shared_rows = (t.shares_input ? t.tokens : rows - t.tokens) * (t.cluster - 1);
  return smooth_max({kStepOfAProduct * t.slabs() * t.width(), kStepOfAnOperandRow * t.slabs() * (kSlab + t.width()),
                     kStepOfACopiedRow * rows + kStepOfASharedRow * shared_rows, kStageLatency / (stages - 1)});
}

}  // namespace

double estimate_microseconds(const WgmmaTiles& t, const GemmSize& size) {
  const Deal work(t, size);
  const auto tokens = static_cast<double>(size.tokens);
  const auto outputs = static_cast<double>(size.outputs) * t.matrices;
  const auto depth = static_cast<double>(size.depth);
  const int tile_sums = t.sums();
  const double ending = (t.swapped ? kPerSwappedResult : kPerResult) * tile_sums;
  const double longest = work.waves * ending + work.longest_steps * step_time(t);

  // One wave of large tiles is bound by the tensor cores alone, so a cluster saves it nothing.
  const bool saves = work.waves > 1 || tile_sums < 128 * 224;
  const int copied_rows = saves ? t.cluster_tokens() + t.cluster_columns() * t.matrices : t.stage().rows * t.cluster;
  const double copied = work.tiles * copied_rows * depth * 2;
  const double power = kPerPaddedProduct * work.tiles * t.cluster * tile_sums * depth + kPerL2Byte * copied;

  const double weights = 2 * outputs * depth;
  const double memory = kPerByte * (weights + 2 * tokens * (outputs + depth)) +
                        (work.shares_weights ? kPerSharedWeightByte * weights : 0);

  const double partial_sums = work.parts * std::min(work.split_tiles * t.cluster * tile_sums, tokens * outputs);
  const double adding = work.parts > 1 ? kReduce + kPerPartialSum * partial_sums : 0;
  const double waiting = t.shares_input && outputs > tokens ? kPerAwaitedWeightByte * weights : 0;
  const double clustering = t.cluster > 1 ? kClusterLaunch + kClusterMargin + waiting : 0;
  return kLaunch + clustering + smooth_max({longest, power, memory}) + adding;
}

}  // namespace kgen
