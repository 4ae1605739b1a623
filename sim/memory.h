// Global memory. Each allocation has its own terabyte of addresses, so no overrun lands in a neighbour.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <deque>
#include <memory>
#include <vector>

namespace kgen::sim {

class Memory {
 public:
  static constexpr int kAddressBits = 40;
  static constexpr int kGranule = 16;

  struct Allocation {
    struct Free {
      void operator()(void* p) const { std::free(p); }
    };
    std::unique_ptr<char, Free> data;
    std::unique_ptr<uint32_t, Free> writers;  ///< For each granule, the last launch that wrote it.
    uint64_t bytes = 0;
  };

  /// `first_slot` keeps the addresses of different cards apart.
  Memory(uint64_t capacity, uint64_t first_slot) : capacity_(capacity), first_slot_(first_slot) {}

  /// 0 if there is no room. Unless it is large, fresh memory is full of NaNs.
  uint64_t allocate(uint64_t bytes);
  bool free(uint64_t address);

  uint64_t capacity() const { return capacity_; }
  uint64_t used() const { return used_; }
  size_t count() const { return slots_.size() - vacant_.size(); }

  static uint64_t offset_of(uint64_t address) { return address & ((uint64_t{1} << kAddressBits) - 1); }
  /// The allocation that holds the whole range, or null.
  const Allocation* find(uint64_t address, uint64_t bytes) const {
    const uint64_t slot = (address >> kAddressBits) - first_slot_;
    if (slot >= slots_.size()) return nullptr;
    const Allocation& a = slots_[slot];
    return bytes <= a.bytes && offset_of(address) <= a.bytes - bytes && a.data ? &a : nullptr;
  }
  /// Where a bad address lies, in words.
  std::string locate(uint64_t address) const;

 private:
  uint64_t capacity_;
  uint64_t first_slot_;
  uint64_t used_ = 0;
  std::vector<Allocation> slots_;
  std::deque<size_t> vacant_;
};

}  // namespace kgen::sim
