#include "executor/profile.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace kgen {
namespace {

int64_t bytes_moved(const Call& call, const PassShape& shape, int64_t keys) {
  int64_t total = 0;
  for (size_t i = 0; i < call.arguments.size(); i++) {
    const kgen_argument& tensor = call.arguments[i];
    const std::string& name = call.stage->parameters[i].name;
    if (name == "keys" || name == "values") {
      total += bytes_of(tensor) / (tensor.shape[0] * kPageTokens) *
               (call.stage->role.starts_with("attend") ? keys : shape.tokens);
    } else {
      total += name == "token_embd_weight" ? bytes_of(tensor) / tensor.shape[0] * shape.tokens : bytes_of(tensor);
    }
  }
  return total;
}

double microseconds_of(Engine& engine, const std::function<void()>& enqueue) {
  const Event start(engine.network().device());
  const Event end(engine.network().device());
  start.record(engine.stream());
  enqueue();
  end.record(engine.stream());
  return static_cast<double>(end.nanoseconds_since(start)) / 1e3;
}

int repeats(const Engine& engine) { return engine.network().device().info().simulated != 0 ? 1 : 5; }

}  // namespace

double read_limit(Engine& engine) {
  const Call call = engine.network().read_call();
  double best = HUGE_VAL;
  for (int i = 0; i < repeats(engine); i++) {
    best = std::min(best, microseconds_of(engine, [&] {
                      for (int j = 0; j < repeats(engine); j++) engine.network().enqueue(call, engine.stream());
                    }));
  }
  return static_cast<double>(bytes_of(call.arguments[0])) * repeats(engine) / best;
}

Profile profile_last_pass(Engine& engine) {
  const Network& network = engine.network();
  const PassShape shape = engine.last_shape();
  std::vector<Call> calls = network.calls(shape);
  if (shape.decode) calls.pop_back();  // Without `advance`, a pass can be repeated.
  engine.restore_table();
  Profile profile{.title = strf("{} of {} token{}", shape.decode ? "decode" : "prefill", shape.tokens,
                                shape.tokens == 1 ? "" : "s"),
                  .limit = read_limit(engine)};
  const Graph graph(engine.stream(), [&] {
    for (const Call& call : calls) network.enqueue(call, engine.stream());
  });
  const auto replay = [&] {
    for (int i = 0; i < repeats(engine); i++) graph.launch(engine.stream());
  };
  if (repeats(engine) > 1) replay();
  profile.graph_microseconds = microseconds_of(engine, replay) / repeats(engine);

  std::deque<Event> events;
  for (size_t i = 0; i <= calls.size(); i++) events.emplace_back(network.device());
  if (repeats(engine) > 1) replay();  // Keeps the card busy while the host queues the steps.
  events[0].record(engine.stream());
  for (size_t i = 0; i < calls.size(); i++)
    network.enqueue(calls[i], engine.stream()), events[i + 1].record(engine.stream());
  for (size_t i = 0; i < calls.size(); i++)
    profile.steps.push_back({calls[i].stage->role, calls[i].stage->layer,
                             static_cast<double>(events[i + 1].nanoseconds_since(events[i])) / 1e3,
                             bytes_moved(calls[i], shape, engine.last_keys())});
  return profile;
}

std::string Profile::tree() const {
  const auto line = [&](const std::string& label, double time, int64_t bytes) {
    return strf("{:<32}{:>12.1f}{:>12.2f}{:>13.0f}%\n", label, time, static_cast<double>(bytes) / 1e6,
                100 * static_cast<double>(bytes) / time / limit);
  };
  std::vector<std::string> roles;
  int64_t total = 0;
  for (const Step& step : steps) {
    if (std::ranges::count(roles, step.role) == 0) roles.push_back(step.role);
    total += step.bytes;
  }
  std::string text = strf("{:<32}{:>12}{:>12}{:>14}\n", "", "us", "MB", strf("of {:.0f} GB/s", limit / 1e3)) +
                     line(title + ", a graph", graph_microseconds, total);
  for (const std::string& role : roles) {
    Step sum{role, 0, 0, 0};
    std::string layers;
    for (const Step& step : steps) {
      if (step.role != role) continue;
      sum.microseconds += step.microseconds, sum.bytes += step.bytes;
      if (step.layer >= 0) layers += line(strf("|  +- layer {}", step.layer), step.microseconds, step.bytes);
    }
    text += line("+- " + role, sum.microseconds, sum.bytes) + layers;
  }
  return text + "Each step is timed alone. In the graph they overlap, so it takes less than their sum.\n";
}

std::string trace_of(std::span<const Profile> profiles) {
  nlohmann::json events = nlohmann::json::array();
  double now = 0;
  const auto add = [&](const std::string& name, double start, double end, const nlohmann::json& details) {
    events.push_back(
        {{"name", name}, {"ph", "X"}, {"ts", start}, {"dur", end - start}, {"pid", 1}, {"tid", 1}, {"args", details}});
  };
  for (const Profile& profile : profiles) {
    double end = now;
    for (const Profile::Step& step : profile.steps) end += step.microseconds;
    add(profile.title, now, end, {{"graph_microseconds", profile.graph_microseconds}});
    for (const Profile::Step& step : profile.steps) {
      add(step.role, now, now + step.microseconds, {{"layer", step.layer}, {"bytes", step.bytes}});
      now += step.microseconds;
    }
  }
  return nlohmann::json{{"traceEvents", events}}.dump() + "\n";
}

}  // namespace kgen
