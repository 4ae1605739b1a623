#include "executor/graphs.h"

#include "support/text.h"

namespace kgen {
namespace {

PassShape key_of(const PassShape& shape) { return shape.is_replayed_whole() ? shape : shape.without_rows(); }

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

void Graphs::start_capture(const PassShape& shape) {
  if (stopped_) return;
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
  const RecurringShapes::Change change = chosen_.use(key);
  if (change.dropped) replays_.erase(*change.dropped);
  if (change.chosen) start_capture(key);
  return replays_.contains(key) ? replays_.at(key) : nullptr;
}

void Graphs::expect(const PassShape& shape) {
  const std::scoped_lock lock(mutex_);
  if (chosen_.expect(key_of(shape))) start_capture(key_of(shape));
}

void Graphs::finish() {
  if (worker_.joinable()) worker_.join();
  report_failure();
}

int64_t Graphs::count() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(replays_);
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
    if (chosen_.contains(shape)) replays_[shape] = replay;
    failure_ = failure;
    stopped_ |= !replay;
  }
}

}  // namespace kgen
