#include "executor/profile.h"

#include <cmath>

namespace kgen {
namespace {

/// How much of a weight one token meets: all of it, but for a stack of experts.
double share_of_a_token(const kgen_argument& weight, const Model& model) {
  const auto experts = static_cast<double>(model.experts_in(std::span(weight.shape, weight.rank)));
  if (experts == 0) return 1;
  return model.files.real(model.key("expert_used_count"), experts) / experts;
}

/// How much of a weight a pass reads. It assumes that each token draws its own experts evenly.
double share_read(const kgen_argument& weight, const Engine& engine) {
  return 1 - std::pow(1 - share_of_a_token(weight, engine.model()), engine.last_shape().tokens);
}

bool takes_field(const Call& call, const Engine& engine, std::string_view field) {
  const std::vector<Binding>& bindings = engine.network().plan().bindings;
  return std::ranges::any_of(call.stage->bindings, [&](size_t id) {
    return bindings[id].kind == Binding::Kind::kField && bindings[id].name == field;
  });
}

double elements_of(const kgen_argument& tensor) {
  return static_cast<double>(element_count(std::span(tensor.shape, tensor.rank)));
}

/// The keys that a query of the pass sees on average, if its sequences have equal shares of the tokens.
double mean_keys(const Engine& engine, int64_t window) {
  const auto sequences = static_cast<double>(engine.last_lengths().size());
  const double later = static_cast<double>(engine.last_shape().tokens) / sequences / 2;
  double total = 0;
  for (const int64_t length : engine.last_lengths())
    total += std::clamp(static_cast<double>(length) - later, 0.0, window == 0 ? HUGE_VAL : static_cast<double>(window));
  return total / sequences;
}

/// Each weight meets each token once. In attention, each element of the queries and of the results meets each key.
double operations_of(const Call& call, const Card& card, const Engine& engine) {
  if (takes_field(call, engine, fields::kIds)) return 0;
  const ModelPlan& plan = engine.network().plan();
  const PassShape& shape = engine.last_shape();
  const auto tokens = static_cast<double>(call.stage->layer < plan.layers ? shape.tokens : shape.rows);
  double products = 0;
  std::vector<double> buffers;
  for (size_t i = 0; i < call.arguments.size(); i++) {
    const kgen_argument& tensor = call.arguments[i];
    const Binding& binding = plan.bindings[call.stage->bindings[i]];
    if (binding.kind == Binding::Kind::kBuffer) buffers.push_back(elements_of(tensor));
    if (binding.kind == Binding::Kind::kWeight && tensor.rank >= 2)
      products += elements_of(tensor) * share_of_a_token(tensor, engine.model()) * tokens;
  }
  if (takes_field(call, engine, fields::kPages) && !buffers.empty())
    products += (buffers.front() + buffers.back()) * mean_keys(engine, card.window_of(*call.stage));
  return 2 * products;
}

/// Of a cache or a table, a step moves only the rows that it needs.
int64_t bytes_moved(const Call& call, const Engine& engine) {
  const PassShape& shape = engine.last_shape();
  const std::vector<Binding>& bindings = engine.network().plan().bindings;
  const auto takes = [&](std::string_view field) { return takes_field(call, engine, field); };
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

/// For kernels that take no timestamps. An event after each call keeps it from overlapping with the next.
std::vector<TimedLaunch> time_alone(const Card& card, const std::vector<Call>& calls) {
  std::deque<Event> events;
  for (size_t i = 0; i <= calls.size(); i++) events.emplace_back(card.device());
  events[0].record(card.stream());
  for (size_t i = 0; i < calls.size(); i++) {
    card.enqueue(calls[i], card.stream());
    events[i + 1].record(card.stream());
  }
  const auto time_of = [&](size_t i) { return static_cast<double>(events[i].nanoseconds_since(events[0])) / 1e3; };
  std::vector<TimedLaunch> steps;
  for (size_t i = 0; i < calls.size(); i++)
    steps.push_back({.call = static_cast<int>(i),
                     .started = time_of(i),
                     .admitted = time_of(i),
                     .phases = {.stream = time_of(i + 1) - time_of(i)}});
  return steps;
}

std::vector<TimedLaunch> time_in_graph(const Card& card, std::vector<Call> calls) {
  return time_launches(card.device(), card.stream(), static_cast<int>(calls.size()),
                       [&](int number, const kgen_launch_hints& hints) {
                         Call& call = calls[number];
                         call.hints.stamps = hints.stamps;
                         call.hints.user = hints.user;
                         card.enqueue(call, card.stream());
                       });
}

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

  std::vector<TimedLaunch> launches = time_in_graph(card, calls);
  profile.has_phases = !launches.empty();
  if (!profile.has_phases) {
    if (repeats(card) > 1) replay();  // Keeps the card busy while the host queues the steps.
    launches = time_alone(card, calls);
  }

  // The cards take turns, so this one's times follow those of the cards before it.
  Phases earlier;
  for (const Profile::Step& step : profile.steps)
    for (const TimedLaunch& launch : step.launches) earlier.add(launch.phases);
  const size_t first = profile.steps.size();
  for (const Call& call : calls)
    profile.steps.push_back({.role = call.stage->role,
                             .layer = call.stage->layer < engine.network().plan().layers ? call.stage->layer : -1,
                             .bytes = bytes_moved(call, engine),
                             .operations = operations_of(call, card, engine)});
  for (TimedLaunch& launch : launches) {
    for (double* time : {&launch.started, &launch.last_started, &launch.admitted}) *time += earlier.total();
    profile.steps[first + launch.call].launches.push_back(std::move(launch));
  }
}

std::string title_of(const PassShape& shape) {
  if (shape.verifies) return strf("verification of {} tokens", shape.tokens);
  return strf("{} of {} token{}", shape.is_decode() ? "decode" : "prefill", shape.tokens, shape.tokens == 1 ? "" : "s");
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
  Profile profile{.title = title_of(shape), .limit = read_limit(engine)};
  for (const Card& card : engine.network().cards()) profile_card(engine, card, profile);
  return profile;
}

}  // namespace kgen
