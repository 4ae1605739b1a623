#include "runtime/pools.h"

#include <algorithm>
#include <cstring>

#include "support/arithmetic.h"

namespace kgen::rt {
namespace {

constexpr uint64_t kMostSpareBytes = uint64_t{256} << 20;
constexpr uint64_t kChunkBytes = 4 << 20;
constexpr size_t kMostChunks = 4;

}  // namespace

NativeEvent::NativeEvent(const Context& context, bool timed) : context_(context) {
  context.check(context.driver.event_create(&event_, timed ? 0 : cu::kEventNoTiming), "creating an event");
}

NativeEvent::~NativeEvent() {
  context_.clean_up([&] { context_.driver.event_destroy(event_); });
}

void NativeEvent::record(cu::Stream stream) const {
  context_.check(context_.driver.event_record(event_, stream), "recording an event");
}

bool NativeEvent::done() const {
  const Relaxed relaxed(context_.driver);
  const cu::Result result = context_.driver.event_query(event_);
  if (result != cu::kNotReady) context_.check(result, "querying an event");
  return result == cu::kSuccess;
}

void NativeEvent::wait() const {
  const Relaxed relaxed(context_.driver);
  context_.check(context_.driver.event_synchronize(event_), "waiting for an event");
}

MemoryPool::~MemoryPool() { trim(); }

MemoryPool::Block MemoryPool::take(uint64_t bytes) {
  // Sizes are exact, so that the simulator and compute-sanitizer see an access past the end.
  constexpr uint64_t kLargest = uint64_t{1} << 60;
  Block block{0, std::clamp<uint64_t>(bytes, 1, kLargest)};
  {
    const std::scoped_lock lock(mutex_);
    for (auto [spare, end] = spares_.equal_range(block.bytes); spare != end; ++spare) {
      if (!std::ranges::all_of(spare->second.fences, &NativeEvent::done)) continue;
      block.address = spare->second.address;
      spare_bytes_ -= block.bytes;
      spares_.erase(spare);
      return block;
    }
  }
  const Relaxed relaxed(context_.driver);
  cu::Result result = context_.driver.allocate(&block.address, block.bytes);
  if (result == cu::kOutOfMemory) {
    trim();
    result = context_.driver.allocate(&block.address, block.bytes);
  }
  if (result == cu::kOutOfMemory) {
    const auto [free, total] = context_.memory();
    context_.check(result, strf("allocating {} bytes with {} of {} free", bytes, free, total));
  }
  context_.check(result, "allocating memory");
  return block;
}

void MemoryPool::give(const Block& block, Fences fences) {
  {
    const std::scoped_lock lock(mutex_);
    spares_.emplace(block.bytes, Spare{block.address, std::move(fences)});
    spare_bytes_ += block.bytes;
    if (spare_bytes_ <= kMostSpareBytes) return;
  }
  trim();
}

void MemoryPool::trim() {
  std::multimap<uint64_t, Spare> spares;
  {
    const std::scoped_lock lock(mutex_);
    spares.swap(spares_);
    spare_bytes_ = 0;
  }
  context_.clean_up([&] {
    for (const auto& [bytes, spare] : spares) {
      for (const NativeEvent& fence : spare.fences) context_.driver.event_synchronize(fence.get());
      context_.driver.free(spare.address);
    }
  });
}

Staging::Chunk::Chunk(const Context& context) : context(context), copied(context, false) {
  const Relaxed relaxed(context.driver);
  context.check(context.driver.allocate_pinned(&data, kChunkBytes, 0), "allocating pinned memory");
}

Staging::Chunk::~Chunk() {
  context.clean_up([&] {
    context.driver.event_synchronize(copied.get());
    context.driver.free_pinned(data);
  });
}

void Staging::with_chunk(const std::function<void(Chunk&)>& use) {
  std::list<Chunk> held;
  {
    const std::scoped_lock lock(mutex_);
    if (!chunks_.empty() && (chunks_.size() >= kMostChunks || chunks_.front().copied.done()))
      held.splice(held.end(), chunks_, chunks_.begin());
  }
  if (held.empty()) held.emplace_back(context_);
  held.front().copied.wait();
  use(held.front());
  const std::scoped_lock lock(mutex_);
  chunks_.splice(chunks_.end(), held);
}

void Staging::trim() {
  // The chunks are destroyed after the lock is released, since that waits for their copies.
  std::list<Chunk> unused;
  const std::scoped_lock lock(mutex_);
  unused.swap(chunks_);
}

void Staging::write(cu::Pointer to, const char* from, uint64_t bytes, cu::Stream stream) {
  for (uint64_t done = 0; done < bytes; done += kChunkBytes) {
    with_chunk([&](Chunk& chunk) {
      const uint64_t size = std::min(kChunkBytes, bytes - done);
      std::memcpy(chunk.data, from + done, size);
      context_.check(context_.driver.copy_in(to + done, chunk.data, size, stream), "copying to the device");
      chunk.copied.record(stream);
    });
  }
}

void Staging::read(char* to, cu::Pointer from, uint64_t bytes, cu::Stream stream) {
  for (uint64_t done = 0; done < bytes; done += kChunkBytes) {
    with_chunk([&](Chunk& chunk) {
      const uint64_t size = std::min(kChunkBytes, bytes - done);
      context_.check(context_.driver.copy_out(chunk.data, from + done, size, stream), "copying from the device");
      chunk.copied.record(stream);
      chunk.copied.wait();
      std::memcpy(to + done, chunk.data, size);
    });
  }
}

}  // namespace kgen::rt
