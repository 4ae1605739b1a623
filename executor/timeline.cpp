#include "executor/timeline.h"

#include <algorithm>
#include <span>

#include "formats/stamps.h"
#include "targets/targets.h"

namespace kgen {
namespace {

/// Lists the launches of a capture, and gives each its record if there is memory for those.
struct Recorder {
  LaunchStamps* records = nullptr;
  int call = 0;
  std::vector<TimedLaunch> launches;

  static void* record(void* user, const char* symbol) {
    Recorder& self = *static_cast<Recorder*>(user);
    std::string_view name = symbol;
    name.remove_prefix(name.rfind("__") + 2);
    const size_t stem = name.find_last_not_of("0123456789");
    self.launches.push_back(
        {.function = std::string(name[stem] == '_' ? name.substr(0, stem) : name), .call = self.call});
    return self.records ? self.records + self.launches.size() - 1 : nullptr;
  }

  Graph capture(const Stream& stream, int calls, const HintedCall& enqueue) {
    launches.clear();
    return Graph(stream, [&] {
      for (call = 0; call < calls; call++) enqueue(call, {.stamps = record, .user = this});
    });
  }
};

/// A launch's blocks taken together, in nanoseconds.
struct Extremes {
  uint64_t started = UINT64_MAX;
  uint64_t last_started = 0;
  uint64_t admitted = UINT64_MAX;
  uint64_t prologue = 0;  ///< The median block's.
  uint64_t finishing = 0;
  uint64_t ended = 0;
  double megahertz = 0;

  explicit Extremes(const LaunchStamps& stamps) {
    std::vector<uint64_t> prologues;
    uint64_t cycles = 0;
    uint64_t nanoseconds = 0;
    for (const BlockStamps& block : stamps.blocks) {
      if (block.admitted == 0) continue;
      started = std::min(started, block.started);
      last_started = std::max(last_started, block.started);
      admitted = std::min(admitted, block.admitted);
      finishing = std::max(finishing, block.finishing);
      ended = std::max(ended, block.ended);
      if (block.streaming >= block.admitted) prologues.push_back(block.streaming - block.admitted);
      cycles += block.left_cycles - block.admitted_cycles;
      nanoseconds += block.left - block.admitted;
    }
    std::ranges::sort(prologues);
    if (!prologues.empty()) prologue = prologues[prologues.size() / 2];
    if (nanoseconds > 0) megahertz = 1e3 * static_cast<double>(cycles) / static_cast<double>(nanoseconds);
  }
};

void fill_times(std::span<TimedLaunch> launches, std::span<const LaunchStamps> records, const kgen_device_info& card) {
  const uint64_t origin = Extremes(records[0]).started;
  const auto microseconds = [&](uint64_t time) { return time < origin ? 0 : static_cast<double>(time - origin) / 1e3; };
  const int f16_rate = tensor_operations_per_cycle({card.capability_major, card.capability_minor}) * card.sm_count;
  double now = 0;
  // Blocks overlap, so a phase ends no sooner than the one before it.
  const auto until = [&](uint64_t time) {
    const double before = std::exchange(now, std::max(now, microseconds(time)));
    return now - before;
  };
  for (size_t i = 0; i < launches.size(); i++) {
    const Extremes times(records[i]);
    TimedLaunch& launch = launches[i];
    launch.started = microseconds(times.started);
    launch.last_started = microseconds(times.last_started);
    launch.phases.hand_over = until(times.admitted);
    launch.admitted = now;
    launch.phases.prologue = until(times.admitted + times.prologue);
    launch.phases.stream = until(times.finishing != 0 ? times.finishing : times.ended);
    launch.phases.epilogue = until(times.ended);
    launch.megahertz = times.megahertz;
    if (const auto bits = static_cast<double>(records[i].tensor_bits); bits > 0)
      launch.tensor_capacity = f16_rate * (16 / bits) * launch.megahertz * launch.phases.total();
  }
}

}  // namespace

void Phases::add(const Phases& other) {
  hand_over += other.hand_over;
  prologue += other.prologue;
  stream += other.stream;
  epilogue += other.epilogue;
}

std::vector<TimedLaunch> time_launches(const Device& device, const Stream& stream, int calls,
                                       const HintedCall& enqueue) {
  // Nothing may be allocated under capture, so a first one only counts the launches.
  Recorder recorder;
  recorder.capture(stream, calls, enqueue);
  if (recorder.launches.empty()) return {};
  std::vector<LaunchStamps> records(recorder.launches.size());
  const Buffer memory(device, records.size() * sizeof(LaunchStamps));
  memory.fill(0, stream);
  recorder.records = memory.pointer<LaunchStamps>();
  const Graph graph = recorder.capture(stream, calls, enqueue);

  const kgen_device_info card = device.info();
  const int tries = card.simulated != 0 ? 1 : 5;
  std::vector<std::vector<TimedLaunch>> timelines(tries, recorder.launches);
  for (std::vector<TimedLaunch>& timeline : timelines) {
    // Each replay overwrites the times of the last, so those before the final one only keep the card busy.
    for (int replay = 0; replay < tries; replay++) graph.launch(stream);
    memory.read(records.data(), memory.size(), stream);
    fill_times(timeline, records, card);
  }
  std::ranges::sort(timelines, {}, [](const std::vector<TimedLaunch>& launches) { return launches.back().ended(); });
  return timelines[tries / 2];
}

}  // namespace kgen
