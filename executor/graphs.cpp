#include "executor/graphs.h"

#include <utility>

#include "support/text.h"

namespace kgen {
namespace {

constexpr size_t kMostShapes = 128;
/// The use of a shape that starts its capture. Decode passes come in long runs, while a prompt's length may come twice
/// by chance.
constexpr int kDecodeUses = 2;
constexpr int kOtherUses = 3;

PassShape key_of(const PassShape& shape) { return shape.is_decode() ? shape : shape.without_rows(); }

}  // namespace

Graphs::Graphs(const Network& network, const ModelOptions& options)
    : network_(network), options_(options), stopped_(!options.graphs) {
  for (const Card& card : network.cards()) streams_.emplace_back(card.device());
}

Graphs::~Graphs() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  if (worker_.joinable()) worker_.join();
  report_failure();
}

Graphs::Entry& Graphs::entry_of(const PassShape& shape) {
  if (entries_.size() >= kMostShapes && !entries_.contains(shape)) {
    // Shapes that come once would otherwise push out the graphs of those that keep coming.
    const auto worth = [](const auto& entry) { return entry.second.last_use + (entry.second.wanted ? 1 << 16 : 0); };
    entries_.erase(std::ranges::min_element(entries_, {}, worth));
  }
  Entry& entry = entries_[shape];
  entry.last_use = ++clock_;
  return entry;
}

void Graphs::want(const PassShape& shape) {
  if (stopped_ || std::exchange(entry_of(shape).wanted, true)) return;
  queue_.push_back(shape);
  if (queue_.size() > 1) return;
  // The thread lives only while there is work, so a process that is idle can fork or exit as if there were none.
  if (worker_.joinable()) worker_.join();
  worker_ = std::thread([this] { work(); });
}

std::shared_ptr<const Graphs::Replay> Graphs::use(const PassShape& shape) {
  report_failure();
  const std::scoped_lock lock(mutex_);
  const PassShape key = key_of(shape);
  Entry& entry = entry_of(key);
  std::shared_ptr<const Replay> replay = entry.replay;
  if (!entry.wanted && ++entry.uses >= (key.is_decode() ? kDecodeUses : kOtherUses)) want(key);
  return replay;
}

void Graphs::expect(const PassShape& shape) {
  const std::scoped_lock lock(mutex_);
  want(key_of(shape));
}

void Graphs::finish() {
  if (worker_.joinable()) worker_.join();
  report_failure();
}

void Graphs::report_failure() {
  std::string failure;
  {
    const std::scoped_lock lock(mutex_);
    failure.swap(failure_);
  }
  if (!failure.empty())
    options_.warn(strf("capturing a graph failed, so kernels are launched one by one: {}", failure));
}

Graphs::Replay Graphs::capture(const PassShape& shape) const {
  Replay replay;
  for (const Card& card : network_.cards()) {
    const Stream& stream = streams_[replay.size()];
    replay.emplace_back(stream, [&] { card.enqueue(shape, Card::Stages::kAll, stream); });
  }
  return replay;
}

void Graphs::work() {
  std::unique_lock lock(mutex_);
  for (; !queue_.empty() && !stopped_; queue_.pop_front()) {
    const PassShape shape = queue_.front();
    lock.unlock();
    std::shared_ptr<const Replay> replay;
    std::string failure;
    try {
      replay = std::make_shared<const Replay>(capture(shape));
    } catch (const Exception& error) {
      // A lost device fails the next pass too, which reports it.
      if (error.status() != KGEN_DEVICE_LOST) failure = error.what();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    if (entries_.contains(shape)) entries_.at(shape).replay = replay;
    failure_ = failure;
    stopped_ |= !replay;
  }
}

}  // namespace kgen
