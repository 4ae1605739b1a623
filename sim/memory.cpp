#include "sim/memory.h"

#include <cstring>

#include "support/text.h"

namespace kgen::sim {

uint64_t Memory::allocate(uint64_t bytes) {
  constexpr uint64_t kLargestPoisoned = 64 << 20;  // Larger ones stay untouched pages until they are used.
  constexpr size_t kQuarantine = 1024;             // Freed addresses rest this long, so that a use after free is seen.
  constexpr size_t kMostSlots = 1 << 16;
  if (bytes > capacity_ - used_ || count() >= kMostSlots - kQuarantine - 1) return 0;
  Allocation fresh{
      decltype(Allocation::data)(static_cast<char*>(std::calloc(bytes, 1))),
      decltype(Allocation::writers)(static_cast<uint32_t*>(std::calloc(bytes / kGranule + 1, sizeof(uint32_t)))),
      bytes};
  if (!fresh.data || !fresh.writers) return 0;
  if (bytes <= kLargestPoisoned) std::memset(fresh.data.get(), 0xff, bytes);
  size_t slot = slots_.size();
  if (vacant_.size() > kQuarantine) {
    slot = vacant_.front();
    vacant_.pop_front();
  } else {
    slots_.emplace_back();
  }
  slots_[slot] = std::move(fresh);
  used_ += bytes;
  return (first_slot_ + slot) << kAddressBits;
}

bool Memory::free(uint64_t address) {
  if (offset_of(address) != 0 || !find(address, 0)) return false;
  const size_t slot = (address >> kAddressBits) - first_slot_;
  used_ -= slots_[slot].bytes;
  slots_[slot] = {};
  vacant_.push_back(slot);
  return true;
}

std::string Memory::locate(uint64_t address) const {
  const uint64_t nearest = (address + (uint64_t{1} << (kAddressBits - 1))) >> kAddressBits << kAddressBits;
  const Allocation* allocation = find(nearest, 0);
  if (!allocation) return strf("address {:#x}, which is in no live allocation", address);
  return strf("offset {} of an allocation of {} bytes", static_cast<int64_t>(address - nearest), allocation->bytes);
}

}  // namespace kgen::sim
