// A profile as a table for people, and as a trace for Perfetto.
#include <nlohmann/json.hpp>

#include "executor/profile.h"

namespace kgen {
namespace {

/// The launches of a pass, of a role, or of one function of a role.
struct Line {
  std::string label;
  int launches = 0;
  Phases phases;
  double bytes = 0;
  double operations = 0;
  double tensor_capacity = 0;
  double tensor_time = 0;  ///< Of the launches that have that capacity.
  std::vector<Line> parts;

  Line& part(const std::string& name) {
    const auto found = std::ranges::find(parts, name, &Line::label);
    return found != parts.end() ? *found : parts.emplace_back(Line{.label = name});
  }

  void add(const TimedLaunch& launch) {
    launches++;
    phases.add(launch.phases);
    tensor_capacity += launch.tensor_capacity;
    if (launch.tensor_capacity > 0) tensor_time += launch.phases.total();
  }

  void add(const Profile::Step& step) {
    bytes += static_cast<double>(step.bytes);
    operations += step.operations;
    for (const TimedLaunch& launch : step.launches) add(launch);
  }

  /// The limit is whichever unit would take longer at its full rate.
  std::string share_of_limit(double memory_limit) const {
    const double memory = bytes / memory_limit;
    const double tensor = tensor_capacity > 0 ? operations / tensor_capacity * tensor_time : 0;
    return strf("{:>6.0f}% of {}", 100 * std::max(memory, tensor) / phases.total(),
                tensor > memory ? "the tensor cores" : "memory");
  }
};

std::string row_of(const Profile& profile, const std::string& indent, const Line& line) {
  const Phases& phases = line.phases;
  std::string text = strf("{:<30}{:>9}", indent + line.label, line.launches / profile.repeats);
  for (const double time : {phases.hand_over, phases.prologue, phases.stream, phases.epilogue})
    if (profile.has_phases) text += strf("{:>11.2f}", time / profile.repeats);
  text += strf("{:>11.2f}", phases.total() / profile.repeats);
  if (line.bytes > 0)
    text += strf("{:>10.2f}{}", line.bytes / 1e6 / profile.repeats, line.share_of_limit(profile.limit));
  return text + "\n";
}

class Trace {
 public:
  void add(const Profile& profile) {
    double end = 0;
    for (const Profile::Step& step : profile.steps)
      for (const TimedLaunch& launch : step.launches) end = add(step, launch, profile.has_phases);
    slice(profile.title, 0, 0, end, {{"graph_microseconds", profile.graph_microseconds}});
    origin_ += end;
    busy_until_.clear();
  }

  std::string text() const { return nlohmann::json{{"traceEvents", events_}}.dump() + "\n"; }

 private:
  void slice(const std::string& name, size_t track, double start, double length, const nlohmann::json& details) {
    events_.push_back({{"name", name},
                       {"ph", "X"},
                       {"ts", origin_ + start},
                       {"dur", length},
                       {"pid", 1},
                       {"tid", track},
                       {"args", details}});
  }

  /// Launches that overlap lie on different tracks.
  size_t free_track(double start, double end) {
    auto track = std::ranges::find_if(busy_until_, [&](double time) { return time <= start; });
    if (track == busy_until_.end()) track = busy_until_.emplace(track);
    *track = end;
    return track - busy_until_.begin() + 1;
  }

  /// Returns the launch's end.
  double add(const Profile::Step& step, const TimedLaunch& launch, bool has_phases) {
    const Phases& phases = launch.phases;
    const double end = launch.ended();
    const size_t track = free_track(launch.started, end);
    nlohmann::json details = {{"layer", step.layer}, {"bytes", step.bytes}};
    if (has_phases)
      details.update({{"function", launch.function},
                      {"hand_over", phases.hand_over},
                      {"prologue", phases.prologue},
                      {"stream", phases.stream},
                      {"epilogue", phases.epilogue},
                      {"last_block_started", origin_ + launch.last_started},
                      {"megahertz", launch.megahertz}});
    slice(step.role, track, launch.started, end - launch.started, details);
    double now = launch.started;
    for (const auto& [name, length] : {std::pair{"waiting", launch.admitted - launch.started},
                                       {"prologue", phases.prologue},
                                       {"stream", phases.stream},
                                       {"epilogue", phases.epilogue}}) {
      if (has_phases && length > 0) slice(name, track, now, length, nlohmann::json::object());
      now += length;
    }
    return end;
  }

  nlohmann::json events_ = nlohmann::json::array();
  double origin_ = 0;
  std::vector<double> busy_until_;  ///< For each track.
};

}  // namespace

std::string Profile::tree() const {
  Line whole{.label = title};
  for (const Step& step : steps) {
    whole.add(step);
    Line& role = whole.part(step.role);
    role.add(step);
    for (const TimedLaunch& launch : step.launches) role.part(launch.function).add(launch);
  }
  std::string text = strf("{:<30}{:>9}", "microseconds", has_phases ? "launches" : "steps");
  for (const char* phase : {"hand-over", "prologue", "stream", "epilogue"})
    if (has_phases) text += strf("{:>11}", phase);
  text += strf("{:>11}{:>10}{:>10}\n", "in all", "MB", "limit") + row_of(*this, "", whole);
  for (const Line& role : whole.parts) {
    const bool repeats_title = role.label == title;
    if (!repeats_title) text += row_of(*this, "+- ", role);
    for (const Line& function : role.parts)
      if (repeats_title || role.parts.size() > 1) text += row_of(*this, repeats_title ? "+- " : "|  +- ", function);
  }
  text +=
      strf("Memory gives {:.0f} GB/s. Without timestamps the graph takes {:.2f}.\n", limit / 1e3, graph_microseconds);
  if (has_phases) return text;
  return text +
         "These kernels take no timestamps, so each step was timed alone, and the sum is too large. For the graph as "
         "it runs, use `kgen run --profile`, or a bundle from `kgen model --phases`.\n";
}

std::string trace_of(std::span<const Profile> profiles) {
  Trace trace;
  for (const Profile& profile : profiles) trace.add(profile);
  return trace.text();
}

}  // namespace kgen
