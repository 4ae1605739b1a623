#include "executor/profile.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace kgen {
namespace {

/// How much of a weight a pass reads. For a stack of experts, it assumes that each token draws its own evenly.
double share_read(const kgen_argument& weight, const Engine& engine) {
  const Model& model = engine.model();
  const double experts = model.files.real(model.key("expert_count"), 0);
  if (weight.rank != 3 || static_cast<double>(weight.shape[0]) != experts) return 1;
  const double used = model.files.real(model.key("expert_used_count"), experts);
  return 1 - std::pow(1 - used / experts, engine.last_shape().tokens);
}

/// Of a cache or a table, a step moves only the rows that it needs.
int64_t bytes_moved(const Call& call, const Engine& engine) {
  const PassShape& shape = engine.last_shape();
  const std::vector<Binding>& bindings = engine.network().plan().bindings;
  const auto takes = [&](std::string_view field) {
    return std::ranges::any_of(call.stage->bindings, [&](size_t id) {
      return bindings[id].kind == Binding::Kind::kField && bindings[id].name == field;
    });
  };
  int64_t total = 0;
  for (size_t i = 0; i < call.arguments.size(); i++) {
    const kgen_argument& tensor = call.arguments[i];
    const Binding& binding = bindings[call.stage->bindings[i]];
    if (binding.kind == Binding::Kind::kCache) {
      int64_t keys = 0;
      for (const int64_t length : engine.last_lengths())
        keys += binding.window == 0 ? length : std::min(length, binding.window + shape.tokens / shape.sequences);
      total += bytes_of(tensor) / (tensor.shape[0] * kPageTokens) * (takes(fields::kPages) ? keys : shape.tokens);
    } else if (binding.kind == Binding::Kind::kState) {
      total += bytes_of(tensor) / tensor.shape[0] * shape.sequences * 2;
    } else if (binding.kind == Binding::Kind::kWeight && takes(fields::kIds) && tensor.rank == 2) {
      total += bytes_of(tensor) / tensor.shape[0] * shape.tokens;
    } else if (binding.kind == Binding::Kind::kWeight) {
      total += std::llround(static_cast<double>(bytes_of(tensor)) * share_read(tensor, engine));
    } else {
      total += bytes_of(tensor);
    }
  }
  return total;
}

double microseconds_of(const Card& card, const std::function<void()>& enqueue) {
  const Event start(card.device());
  const Event end(card.device());
  start.record(card.stream());
  enqueue();
  end.record(card.stream());
  return static_cast<double>(end.nanoseconds_since(start)) / 1e3;
}

int repeats(const Card& card) { return card.device().info().simulated != 0 ? 1 : 5; }

void profile_card(const Engine& engine, const Card& card, Profile& profile) {
  std::vector<Call> calls;
  card.for_each_call(engine.last_shape(), Card::Stages::kRepeatable, [&](const Call& call) { calls.push_back(call); });
  const Graph graph(card.stream(), [&] {
    for (const Call& call : calls) card.enqueue(call, card.stream());
  });
  const auto replay = [&] {
    for (int i = 0; i < repeats(card); i++) graph.launch(card.stream());
  };
  if (repeats(card) > 1) replay();
  profile.graph_microseconds += microseconds_of(card, replay) / repeats(card);

  std::deque<Event> events;
  for (size_t i = 0; i <= calls.size(); i++) events.emplace_back(card.device());
  if (repeats(card) > 1) replay();  // Keeps the card busy while the host queues the steps.
  events[0].record(card.stream());
  for (size_t i = 0; i < calls.size(); i++) {
    card.enqueue(calls[i], card.stream());
    events[i + 1].record(card.stream());
  }
  for (size_t i = 0; i < calls.size(); i++) {
    const Stage& stage = *calls[i].stage;
    profile.steps.push_back({.role = stage.role,
                             .layer = stage.layer < engine.network().plan().layers ? stage.layer : -1,
                             .microseconds = static_cast<double>(events[i + 1].nanoseconds_since(events[i])) / 1e3,
                             .bytes = bytes_moved(calls[i], engine)});
  }
}

}  // namespace

double read_limit(Engine& engine) {
  const Card& card = engine.network().cards().front();
  const Call call = card.read_call();
  double best = HUGE_VAL;
  for (int i = 0; i < repeats(card); i++) {
    best = std::min(best, microseconds_of(card, [&] {
                      for (int j = 0; j < repeats(card); j++) card.enqueue(call, card.stream());
                    }));
  }
  return static_cast<double>(bytes_of(call.arguments[0])) * repeats(card) / best;
}

Profile profile_last_pass(Engine& engine) {
  const PassShape shape = engine.last_shape();
  engine.restore_table();
  Profile profile{.title = strf("{} of {} token{}", shape.is_decode() ? "decode" : "prefill", shape.tokens,
                                shape.tokens == 1 ? "" : "s"),
                  .limit = read_limit(engine)};
  for (const Card& card : engine.network().cards()) profile_card(engine, card, profile);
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
