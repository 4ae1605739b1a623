// Device memory and pinned host memory, kept for reuse. All calls need the context to be current.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "runtime/context.h"

namespace kgen::rt {

/// An event of the driver's.
class NativeEvent {
 public:
  NativeEvent(const Context& context, bool timed);
  NativeEvent(const NativeEvent&) = delete;
  NativeEvent& operator=(const NativeEvent&) = delete;
  ~NativeEvent();

  cu::Event get() const { return event_; }
  void record(cu::Stream stream) const;
  bool done() const;
  void wait() const;

 private:
  const Context& context_;
  cu::Event event_ = nullptr;
};

/// Points in streams that must pass before memory is reused.
using Fences = std::list<NativeEvent>;

class MemoryPool {
 public:
  struct Block {
    cu::Pointer address = 0;
    uint64_t bytes = 0;
  };

  explicit MemoryPool(const Context& context) : context_(context) {}
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  Block take(uint64_t bytes);
  void give(const Block& block, Fences fences);
  void trim();

 private:
  struct Spare {
    cu::Pointer address;
    Fences fences;
  };

  const Context& context_;
  std::mutex mutex_;
  std::multimap<uint64_t, Spare> spares_;
  uint64_t spare_bytes_ = 0;
};

/// Moves data between pageable host memory and the device through pinned chunks, so that the copies overlap.
class Staging {
 public:
  explicit Staging(const Context& context) : context_(context) {}

  void write(cu::Pointer to, const char* from, uint64_t bytes, cu::Stream stream);
  void read(char* to, cu::Pointer from, uint64_t bytes, cu::Stream stream);
  /// Frees the chunks that no thread is using, once their copies have ended. There is one for each thread that has
  /// copied at the same moment as others, so how many there are depends on timing.
  void trim();

 private:
  struct Chunk {
    explicit Chunk(const Context& context);
    Chunk(const Chunk&) = delete;
    Chunk& operator=(const Chunk&) = delete;
    ~Chunk();

    const Context& context;
    NativeEvent copied;
    void* data = nullptr;
  };

  void with_chunk(const std::function<void(Chunk&)>& use);

  const Context& context_;
  std::mutex mutex_;
  std::list<Chunk> chunks_;  ///< The one that was used longest ago is first.
};

}  // namespace kgen::rt
