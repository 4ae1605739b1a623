// A model of the dense wgmma GEMM's time. Its constants are fitted to the times that `bench/sweep.py --fit` measures.
#include <cmath>

#include "compiler/schedules/gemm/work_list.h"

namespace kgen {
namespace {

// In microseconds.
constexpr double kLaunch = 2.5;
constexpr double kClock = 1 / 1750.0;

}  // namespace

double estimate_microseconds(const WgmmaTiles& t, const GemmSize& size) {
  const int64_t tiles = ceil_div(size.tokens, t.tokens) * ceil_div(size.outputs, t.columns);
  const int64_t steps = ceil_div(size.depth, 64);
  const int64_t splits =
      t.splits ? std::clamp<int64_t>(132 / std::max<int64_t>(tiles % 132, 1), 1, std::max<int64_t>(steps / 4, 1)) : 1;
  const double step = std::max(t.slabs() * t.width() * 2, t.slabs() * (64 + t.width()) + t.stage().rows) * kClock;
  const double waves = static_cast<double>(tiles / 132) + (tiles % 132 == 0 ? 0 : 1.0 / static_cast<double>(splits));
  const double memory = static_cast<double>(size.outputs * size.depth * t.matrices) * 2 / 3e6;
  return kLaunch + std::hypot(waves * (step * static_cast<double>(steps) + (t.swapped ? 2 : 1)), memory) +
         (splits > 1 ? 3 : 0);
}

}  // namespace kgen
