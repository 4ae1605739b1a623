#include "tools/serve/engine_loop.h"

#include <utility>

namespace kgen {

void EngineLoop::run(Generator& generator, const std::function<void()>& ready,
                     const std::function<void(PassOutputs)>& deliver) {
  publish(generator.counts());
  ready();
  while (true) {
    Orders orders = take_orders(generator.idle());
    if (orders.stops) return;
    PassOutputs pass;
    obey(generator, std::move(orders));
    if (!generator.idle()) step(generator, pass);
    pass.time = std::chrono::steady_clock::now();
    // The counts go first, so that a client that has its reply finds it in the metrics.
    publish(generator.counts());
    if (!pass.outputs.empty()) deliver(std::move(pass));
  }
}

EngineLoop::Orders EngineLoop::take_orders(bool waits) {
  std::unique_lock lock(mutex_);
  ordered_.wait(lock, [&] { return !waits || orders_.stops || !orders_.submitted.empty(); });
  return std::exchange(orders_, {});
}

void EngineLoop::obey(Generator& generator, Orders orders) {
  for (auto& [choice, request] : orders.submitted) {
    const RequestId id = generator.submit(std::move(request));
    choices_[id] = choice;
    requests_[choice] = id;
  }
  for (const ChoiceId choice : orders.cancelled) {
    const auto request = requests_.extract(choice);
    if (!request) continue;
    generator.cancel(request.mapped());
    choices_.erase(request.mapped());
  }
}

void EngineLoop::step(Generator& generator, PassOutputs& pass) {
  for (Output& output : generator.step()) {
    const ChoiceId choice = choices_.at(output.request);
    if (output.stop != Stop::kNone) {
      choices_.erase(output.request);
      requests_.erase(choice);
    }
    pass.outputs.emplace_back(choice, std::move(output));
  }
}

void EngineLoop::publish(const Generator::Counts& counts) {
  const std::scoped_lock lock(mutex_);
  counts_ = counts;
}

void EngineLoop::submit(ExchangeId exchange, std::vector<Request> choices) {
  {
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < choices.size(); i++)
      orders_.submitted.emplace_back(ChoiceId{.exchange = exchange, .index = i}, std::move(choices[i]));
  }
  ordered_.notify_one();
}

void EngineLoop::cancel(ChoiceId choice) {
  // A loop that sleeps has nothing to cancel, so this need not wake it.
  const std::scoped_lock lock(mutex_);
  orders_.cancelled.push_back(choice);
}

void EngineLoop::stop() {
  {
    const std::scoped_lock lock(mutex_);
    orders_.stops = true;
  }
  ordered_.notify_one();
}

Generator::Counts EngineLoop::counts() const {
  const std::scoped_lock lock(mutex_);
  return counts_;
}

}  // namespace kgen
